//! The `veilbus` binary.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    let program = env::current_exe().map_or_else(|_| "veilbus".into(), Into::into);
    veilbus::main(vec![program], env::args_os().skip(1)).into()
}
