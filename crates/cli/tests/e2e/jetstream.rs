//! The conformance suite: the modules that say what a store must do run again, with each zone in JetStream.

use std::{env, process::Command};

use veilbus_testkit::nats::JETSTREAM_VARIABLE;

/// Runs the tests of `module` in another process of this test program, one at a time.
fn run_on_jetstream(module: &str) {
    let this_program = || Command::new(env::current_exe().unwrap());
    let list = this_program().args(["--list", "--format=terse"]).output().unwrap();
    let list = String::from_utf8(list.stdout).unwrap();
    let prefix = format!("{module}::");
    let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
    let tests: Vec<&str> = names.filter(|name| name.starts_with(&prefix)).collect();
    assert!(!tests.is_empty(), "`{module}` has no tests");

    let mut command = this_program();
    command.env(JETSTREAM_VARIABLE, "1").args(["--test-threads=1", "--exact"]).args(tests);
    let run = command.output().unwrap();
    let report = [run.stdout, run.stderr].concat();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&report));
}

macro_rules! conformance {
    ($($module:ident),*) => {$(
        #[test]
        fn $module() {
            run_on_jetstream(stringify!($module));
        }
    )*};
}

conformance!(
    access,
    aggregate,
    compression,
    crashes,
    groups,
    invitations,
    messages,
    named_runs,
    retention,
    stores
);
