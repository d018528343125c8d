//! The paper's scheme: policies as arithmetic circuits, on all cores or on a GPU.
//!
//! A key for the circuit `f` opens a ciphertext with the attributes `x` when `f(x)` is **zero**.
//!
//! ```
//! use veilbus_abe::circuit::{Circuit, Device, Digits, Engine, Gate, MasterKey, Modulus, Params, Spec, Wire};
//!
//! let mut rng = rand::rng();
//! // 1 − x0·x1 is zero when both attributes are set.
//! let circuit = Circuit::new(2, vec![Gate::Nand(Wire::Attribute(0), Wire::Attribute(1))])?;
//! let params = Params::new(Spec::generate(&circuit, Modulus::Composite, Digits::Balanced(4))?)?;
//! let master = MasterKey::from_seed(&params, &rand::random());
//! let engine = Engine::new(master.public_key(), Device::Auto)?;
//!
//! let message = vec![7; params.message_bytes()];
//! let ciphertext = engine.encrypt(&[true, true], &message, &mut rng)?;
//!
//! let policy = engine.eval_pk(&circuit)?;
//! let key = master.issue(&policy, &mut rng)?;
//! assert_eq!(*key.decrypt(&policy.eval_ct(&ciphertext)?)?, message);
//! # Ok::<(), veilbus_abe::Error>(())
//! ```

mod ciphertext;
mod cpu;
#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
mod cuda;
mod engine;
mod errors;
mod gates;
mod keys;
mod lanes;
mod machine;
mod noise;
mod params;
mod product;
mod published;
#[cfg(test)]
mod tests;

pub use ciphertext::{Ciphertext, Evaluated};
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use cuda::compile_kernels;
pub use engine::{Device, Engine, FixedPolicy};
pub use gates::{Circuit, Gate, Wire};
pub use keys::{MasterKey, PolicyKey, PublicKey};
pub use params::{Modulus, Params, Spec};
pub use published::{PaperRow, Times};

pub use crate::wide::Digits;

/// `m` polynomials: `A`, or the public key or ciphertext of one wire.
type Row = std::sync::Arc<[crate::wide::Element]>;
