//! Compiles the `.proto` file with `protox`, so that building needs no `protoc`.

use std::{env, fs, path::Path};

use protox::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["veilbus/v1/broker.proto"], ["proto"])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), files.encode_to_vec())?;
    let mut config = prost_build::Config::new();
    config.bytes(["."]);
    config.skip_debug([".veilbus.v1.IssuedKey"]);
    // Prost derives this only for messages that hold no list of other messages.
    config.message_attribute(".veilbus.v1.LinkStatus", "#[derive(Eq)]");
    Ok(config.compile_fds(files)?)
}
