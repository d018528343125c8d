//! `veilbus.nev`.

use pyo3::{prelude::*, types::PyBytes};
use veilbus_nev::{self as lib, Nev512, Nev1024, NevPrime512, NevPrime1024, ParameterSet, SharedKey};

use super::{detached, rng, seed_or_random, work};
use crate::errors::invalid;

/// The NEV key encapsulation mechanism. It is not a standard.
///
/// The sets are `nev-512`, `nev-1024`, `nev-prime-512` and `nev-prime-1024`.
#[pymodule(submodule)]
pub mod nev {
    #[pymodule_export]
    use super::{PublicKey, SecretKey};
}

trait Secret: Send + Sync {
    fn seed(&self) -> &[u8; 32];
    fn public(&self) -> Box<dyn Public>;
    fn decapsulate(&self, ciphertext: &[u8]) -> Result<SharedKey, lib::Error>;
}

trait Public: Send + Sync {
    fn bytes(&self) -> &[u8];
    fn encapsulate(&self) -> (Vec<u8>, SharedKey);
}

impl<P: ParameterSet> Secret for lib::DecapsulationKey<P> {
    fn seed(&self) -> &[u8; 32] {
        self.seed()
    }

    fn public(&self) -> Box<dyn Public> {
        Box::new(self.encapsulation_key().clone())
    }

    fn decapsulate(&self, ciphertext: &[u8]) -> Result<SharedKey, lib::Error> {
        self.decapsulate(ciphertext)
    }
}

impl<P: ParameterSet> Public for lib::EncapsulationKey<P> {
    fn bytes(&self) -> &[u8] {
        self.as_bytes().as_ref()
    }

    fn encapsulate(&self) -> (Vec<u8>, SharedKey) {
        let (ciphertext, key) = self.encapsulate(&mut rng());
        (ciphertext.as_ref().to_vec(), key)
    }
}

/// Evaluates `$make` with `$set` standing for the set that is called `$name`.
macro_rules! in_set {
    ($name:expr, $set:ident => $make:expr) => {
        in_set!($name, $set => $make, "nev-512" Nev512 "nev-1024" Nev1024 "nev-prime-512" NevPrime512 "nev-prime-1024" NevPrime1024)
    };
    ($name:expr, $set:ident => $make:expr, $($word:literal $type:ident)+) => {
        match $name {
            $($word => {
                type $set = $type;
                Ok(Self(Box::new($make)))
            })+
            other => Err(invalid(format!("{other:?} is none of the sets {}", [$($word),+].join(", ")))),
        }
    };
}

/// Decapsulates. It is drawn at random unless a 32-byte seed is given.
#[pyclass(frozen, module = "veilbus.nev")]
pub struct SecretKey(Box<dyn Secret>);

#[pymethods]
impl SecretKey {
    #[new]
    #[pyo3(signature = (set, *, seed = None))]
    fn new(py: Python, set: &str, seed: Option<&[u8]>) -> PyResult<Self> {
        let seed = seed_or_random(seed)?;
        in_set!(set, P => detached(py, || lib::DecapsulationKey::<P>::from_seed(&seed)))
    }

    /// The secret from which the key can be made again.
    #[getter]
    fn seed(&self) -> &[u8] {
        self.0.seed()
    }

    /// The key that encapsulates for this one.
    fn public_key(&self) -> PublicKey {
        PublicKey(self.0.public())
    }

    /// The shared key. An altered ciphertext gives an unrelated key, and no error.
    fn decapsulate<'py>(&self, py: Python<'py>, ciphertext: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, work(py, || self.0.decapsulate(ciphertext))?.as_bytes()))
    }
}

/// Encapsulates.
#[pyclass(frozen, module = "veilbus.nev")]
pub struct PublicKey(Box<dyn Public>);

#[pymethods]
impl PublicKey {
    /// Its 615 or 1229 bytes.
    fn to_bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Reads what `to_bytes` wrote.
    #[staticmethod]
    fn from_bytes(py: Python, set: &str, data: &[u8]) -> PyResult<Self> {
        in_set!(set, P => work(py, || lib::EncapsulationKey::<P>::from_bytes(data))?)
    }

    /// A ciphertext, and the new 32-byte shared key that it carries.
    fn encapsulate<'py>(&self, py: Python<'py>) -> (Vec<u8>, Bound<'py, PyBytes>) {
        let (ciphertext, key) = detached(py, || self.0.encapsulate());
        (ciphertext, PyBytes::new(py, key.as_bytes()))
    }
}
