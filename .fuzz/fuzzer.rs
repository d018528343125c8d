//! The fuzzer of the target that `VEILBUS_FUZZ_TARGET` names. An input's first byte picks one of its parsers.
//!
//! It starts by writing their samples into the folder `VEILBUS_FUZZ_CORPUS`, if that is set. Some are sealed
//! with keys that only this process has.

#![no_main]

use std::{env, fs, path::Path, process};

use veilbus_fuzz::{Parser, TARGETS};

thread_local! {
    static PARSERS: Vec<Parser> = parsers();
}

libfuzzer_sys::fuzz_target!(init: PARSERS.with(|parsers| write_samples(parsers)), |input: &[u8]| {
    if let [choice, bytes @ ..] = input {
        PARSERS.with(|parsers| parsers[usize::from(*choice) % parsers.len()].check(bytes));
    }
});

/// With no target named, it lists them and ends.
fn parsers() -> Vec<Parser> {
    let Ok(wanted) = env::var("VEILBUS_FUZZ_TARGET") else {
        TARGETS.iter().for_each(|(name, _)| println!("{name}"));
        process::exit(0);
    };
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("there is no such target").1()
}

fn write_samples(parsers: &[Parser]) {
    let Some(corpus) = env::var_os("VEILBUS_FUZZ_CORPUS") else { return };
    for (index, parser) in parsers.iter().enumerate() {
        for (number, sample) in parser.samples.iter().enumerate() {
            let file = Path::new(&corpus).join(format!("sample-{index}-{number}"));
            fs::write(file, [&[index as u8], &sample[..]].concat()).expect("the corpus cannot be written");
        }
    }
}
