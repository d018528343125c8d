//! `veilbus kem`: NEV on hex, for checking another implementation.

use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value, json};
use veilbus_envelope::{Result, error};
use veilbus_nev::{
    DecapsulationKey, EncapsulationKey, Nev512, Nev1024, NevPrime512, NevPrime1024, ParameterSet,
};

use crate::report::print;

#[derive(Subcommand)]
pub enum Command {
    /// Print the public key `pk` that a seed gives
    Keygen {
        #[command(flatten)]
        choice: Choice,
        /// 32 bytes. Other users of this machine can see arguments, so pass no real secret
        #[arg(long, value_name = "HEX", value_parser = block)]
        seed: [u8; 32],
    },
    /// Print the ciphertext `ct` and shared `key` that a public key and a message give
    Encaps {
        #[command(flatten)]
        choice: Choice,
        /// The public key
        #[arg(long, value_name = "HEX", value_parser = bytes)]
        pk: Box<[u8]>,
        /// 32 bytes, in place of fresh randomness
        #[arg(long, value_name = "HEX", value_parser = block)]
        message: [u8; 32],
    },
    /// Print the shared `key` in a ciphertext; a changed ciphertext gives the rejection key
    Decaps {
        #[command(flatten)]
        choice: Choice,
        /// The 32 bytes that `keygen` was given
        #[arg(long, value_name = "HEX", value_parser = block)]
        seed: [u8; 32],
        /// The ciphertext
        #[arg(long, value_name = "HEX", value_parser = bytes)]
        ct: Box<[u8]>,
    },
}

#[derive(Args)]
pub struct Choice {
    /// The parameter set
    #[arg(long, ignore_case = true)]
    set: Set,
}

#[derive(Clone, Copy, ValueEnum)]
enum Set {
    #[value(name = "nev-512")]
    Nev512,
    #[value(name = "nev-1024")]
    Nev1024,
    #[value(name = "nev-prime-512")]
    NevPrime512,
    #[value(name = "nev-prime-1024")]
    NevPrime1024,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let (Self::Keygen { choice, .. } | Self::Encaps { choice, .. } | Self::Decaps { choice, .. }) = &self;
        print(match choice.set {
            Set::Nev512 => self.answer::<Nev512>(),
            Set::Nev1024 => self.answer::<Nev1024>(),
            Set::NevPrime512 => self.answer::<NevPrime512>(),
            Set::NevPrime1024 => self.answer::<NevPrime1024>(),
        }?)
    }

    fn answer<P: ParameterSet>(&self) -> Result<Value> {
        Ok(match self {
            Self::Keygen { seed, .. } => {
                json!({ "pk": hex::encode(DecapsulationKey::<P>::from_seed(seed).encapsulation_key().as_bytes()) })
            }
            Self::Encaps { pk, message, .. } => {
                let pk = EncapsulationKey::<P>::from_bytes(pk)
                    .map_err(|cause| error!(Invalid, "--pk: {cause}"))?;
                let (ct, key) = pk.encapsulate_deterministic(message);
                json!({ "ct": hex::encode(ct), "key": hex::encode(key.as_bytes()) })
            }
            Self::Decaps { seed, ct, .. } => {
                let key = DecapsulationKey::<P>::from_seed(seed)
                    .decapsulate(ct)
                    .map_err(|cause| error!(Invalid, "--ct: {cause}"))?;
                json!({ "key": hex::encode(key.as_bytes()) })
            }
        })
    }
}

/// Hex in either case, as tools print it: with or without `0x`, spaces, line breaks or colons.
fn bytes(text: &str) -> Result<Box<[u8]>, String> {
    let digits = text.to_ascii_lowercase().replace(|c: char| c.is_whitespace() || c == ':', "");
    hex::decode(digits.strip_prefix("0x").unwrap_or(&digits))
        .map(Into::into)
        .map_err(|cause| format!("not hex: {cause}"))
}

fn block(text: &str) -> Result<[u8; 32], String> {
    let bytes = bytes(text)?;
    (*bytes).try_into().map_err(|_| format!("expected 32 bytes (64 hex digits), found {}", bytes.len()))
}
