//! Compiles the `.proto` file with `protox`, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["veilbus/v1/broker.proto"], ["proto"])?;
    let builder = tonic_prost_build::configure().build_transport(false).bytes(".");
    let builder = builder.codec_path("crate::codec::Counted");
    Ok(builder.skip_debug([".veilbus.v1.IssuedKey"]).compile_fds(files)?)
}
