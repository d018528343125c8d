//! The crate as its users see it.

/// Turns each function that is generic over the set into four tests.
macro_rules! test_every_set {
    ($($check:ident),+ $(,)?) => {$(
        mod $check {
            test_every_set!(@one $check, nev_512, Nev512);
            test_every_set!(@one $check, nev_1024, Nev1024);
            test_every_set!(@one $check, nev_prime_512, NevPrime512);
            test_every_set!(@one $check, nev_prime_1024, NevPrime1024);
        }
    )+};
    (@one $check:ident, $name:ident, $set:ident) => {
        #[test]
        fn $name() {
            use rand::SeedableRng;
            super::$check::<veilbus_nev::$set>(&mut rand::rngs::StdRng::seed_from_u64(769));
        }
    };
}

mod bare;
mod encoding;
mod format;
mod keys;
mod model;
mod traits;
mod vectors;
