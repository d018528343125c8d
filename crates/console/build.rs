//! Builds the crate again when a file of the page changes, since those are embedded.

fn main() {
    println!("cargo::rerun-if-changed=assets");
}
