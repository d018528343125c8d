//! The crate as firmware sees it: without its default features, the standard library or a heap.

use std::fs;
use std::path::Path;
use std::process::Command;

/// The compiler refuses this library if anything in it needs `std`, which brings a second panic handler,
/// or `alloc`, for which it has no allocator.
const FIRMWARE: &str = r#"
#![no_std]
use veilbus_nev::{DecapsulationKey, NevPrime512};

#[panic_handler]
fn halt(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(no_mangle)]
pub extern "C" fn round_trip(seed: &[u8; 32], message: &[u8; 32]) -> bool {
    let secret = DecapsulationKey::<NevPrime512>::from_seed(seed);
    let (ciphertext, key) = secret.encapsulation_key().encapsulate_deterministic(message);
    secret.decapsulate(&ciphertext) == Ok(key)
}
"#;

/// It is a workspace of its own, so that no other crate can switch on a feature of a dependency.
const MANIFEST: &str = concat!(
    r#"
workspace = {}
package = { name = "firmware", edition = "2024" }
lib = { path = "lib.rs", crate-type = ["staticlib"] }
profile.dev.panic = "abort"
dependencies.veilbus-nev = { default-features = false, path = '"#,
    env!("CARGO_MANIFEST_DIR"),
    "' }"
);

#[test]
fn firmware_with_no_std_and_no_allocator_compiles() {
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nev-firmware");
    fs::create_dir_all(&project).unwrap();
    fs::write(project.join("Cargo.toml"), MANIFEST).unwrap();
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/../../Cargo.lock"), project.join("Cargo.lock")).unwrap();
    let check = |extra: &str| {
        fs::write(project.join("lib.rs"), [FIRMWARE, extra].concat()).unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        let output =
            cargo.args(["check", "--offline", "--target-dir", "target"]).current_dir(&project).output();
        let output = output.unwrap();
        output.status.success().then_some(()).ok_or_else(|| String::from_utf8(output.stderr).unwrap())
    };

    assert_eq!(check(""), Ok(()));
    assert!(check("extern crate alloc;").unwrap_err().contains("no global memory allocator"));
    assert!(check("extern crate std;").unwrap_err().contains("panic_impl"));
}
