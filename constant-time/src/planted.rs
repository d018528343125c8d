//! Two leaks of a secret key's coefficient, which the check must report.

use std::hint::black_box;

use veilbus_ring::{Backend, Sampler};

use crate::Secrets;

pub fn branch(secrets: &mut Secrets) {
    if coefficient(secrets) == 0 {
        println!("zero");
    }
}

pub fn address(secrets: &mut Secrets) {
    let table = black_box([0_u8; 256]);
    black_box(table[usize::from(coefficient(secrets) as u8)]);
}

fn coefficient(secrets: &mut Secrets) -> i32 {
    Sampler::new(Backend::PORTABLE, &secrets.bytes(), 0).ternary(32).values()[0]
}
