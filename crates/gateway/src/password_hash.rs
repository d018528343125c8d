//! Password hashes, in the three forms that `mosquitto_passwd` writes.

use std::num::NonZeroU32;

use argon2::{Algorithm, Argon2, Block, Params, Version};
use aws_lc_rs::{constant_time::verify_slices_are_equal, digest, pbkdf2};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use veilbus_envelope::{
    Context, Result, error,
    random::{self, SystemRng},
};
use zeroize::Zeroizing;

/// The cost of a new hash, which is that of Mosquitto's Argon2id.
const MEMORY_KIB: u32 = 47_104;
const PASSES: u32 = 1;
const LANES: u32 = 1;
/// A hash names its own cost. These limits bound the memory and the time of one check.
const MEMORY_KIB_MAX: u32 = 256 << 10;
const PASSES_MAX: u32 = 16;
const ITERATIONS_MAX: u32 = 10_000_000;

#[derive(PartialEq, Eq)]
pub struct PasswordHash {
    scheme: Scheme,
    salt: Vec<u8>,
    digest: Zeroizing<Vec<u8>>,
}

#[derive(PartialEq, Eq)]
enum Scheme {
    /// `$6$SALT$DIGEST` is one SHA-512 of the password and the salt. It is not crypt(3)'s `$6$`.
    Sha512,
    /// `$7$ITERATIONS$SALT$DIGEST`.
    Pbkdf2(NonZeroU32),
    /// `$argon2id$v=19$m=KIB,t=PASSES,p=LANES$SALT$DIGEST`.
    Argon2id(Params),
}

/// A salted Argon2id hash of the password, as a users file or a passwords file takes it.
pub fn hash_password(password: &[u8]) -> Result<String> {
    if password.is_empty() {
        return Err(error!(Invalid, "the password is empty"));
    }
    let salt: [u8; 16] = random::bytes(&mut SystemRng);
    let params = Params::new(MEMORY_KIB, PASSES, LANES, None).expect("the cost is within Argon2's limits");
    let mut digest = [0; 32];
    argon2id(&params, password, &salt, &mut digest)?;
    let salt = STANDARD_NO_PAD.encode(salt);
    let digest = STANDARD_NO_PAD.encode(digest);
    Ok(format!("$argon2id$v=19$m={MEMORY_KIB},t={PASSES},p={LANES}${salt}${digest}"))
}

impl PasswordHash {
    /// Whether the text begins as a hash does.
    pub fn is_meant(text: &str) -> bool {
        ["$6$", "$7$", "$argon2"].iter().any(|prefix| text.starts_with(prefix))
    }

    /// Returns `None` if the text is malformed, or if a check would cost too much.
    pub fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.splitn(7, '$').collect();
        let ["", kind @ .., salt, digest] = &fields[..] else { return None };
        let (scheme, base64, digest_bytes) = match kind {
            ["6"] => (Scheme::Sha512, STANDARD, 64..=64),
            ["7", iterations] => (Scheme::Pbkdf2(parse_iterations(iterations)?), STANDARD, 64..=64),
            ["argon2id", "v=19", cost] => (Scheme::Argon2id(parse_cost(cost)?), STANDARD_NO_PAD, 16..=64),
            _ => return None,
        };
        let salt = base64.decode(salt).ok()?;
        let digest = Zeroizing::new(base64.decode(digest).ok()?);
        let is_sound = (8..=64).contains(&salt.len()) && digest_bytes.contains(&digest.len());
        is_sound.then_some(Self { scheme, salt, digest })
    }

    /// Whether this is the password's hash. It can take seconds, so an async thread must not call it.
    pub fn matches(&self, password: &[u8]) -> Result<bool> {
        let mut found = Zeroizing::new(vec![0; self.digest.len()]);
        match &self.scheme {
            Scheme::Sha512 => {
                let mut context = digest::Context::new(&digest::SHA512);
                context.update(password);
                context.update(&self.salt);
                found.copy_from_slice(context.finish().as_ref());
            }
            Scheme::Pbkdf2(iterations) => {
                pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, *iterations, &self.salt, password, &mut found);
            }
            Scheme::Argon2id(params) => argon2id(params, password, &self.salt, &mut found)?,
        }
        Ok(verify_slices_are_equal(&found, &self.digest).is_ok())
    }
}

fn parse_iterations(text: &str) -> Option<NonZeroU32> {
    let iterations: NonZeroU32 = text.parse().ok()?;
    (iterations.get() <= ITERATIONS_MAX).then_some(iterations)
}

fn parse_cost(text: &str) -> Option<Params> {
    let (memory_kib, rest) = text.strip_prefix("m=")?.split_once(",t=")?;
    let (passes, lanes) = rest.split_once(",p=")?;
    let memory_kib = memory_kib.parse().ok().filter(|&it| it <= MEMORY_KIB_MAX)?;
    let passes = passes.parse().ok().filter(|&it| it <= PASSES_MAX)?;
    let lanes: u8 = lanes.parse().ok()?;
    Params::new(memory_kib, passes, lanes.into(), None).ok()
}

/// The working memory is wiped.
fn argon2id(params: &Params, password: &[u8], salt: &[u8], digest: &mut [u8]) -> Result<()> {
    let mut memory = Zeroizing::new(Vec::new());
    memory.try_reserve_exact(params.block_count()).context("cannot hash a password")?;
    memory.resize(params.block_count(), Block::new());
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params.clone())
        .hash_password_into_with_memory(password, salt, digest, &mut *memory)
        .map_err(|cause| error!(Failed, "cannot hash a password: {cause}"))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Hashes of `sesame`. The first two are from `mosquitto_passwd` 2.0.11. The last is from the reference library
    /// of Argon2, with the cost and the lengths that Mosquitto 2.1 gives it.
    pub const HASHES: [&str; 3] = [
        "$6$tWcVBUW+QONM7OZA$VPJchrFRh8HjWbyTM/OkaKs3yxyxsfKgY//vfdPjoIDwGfvseWl4w9ZGWe00Jm4snuGe374IfpoR\
         KeRKt6GrUA==",
        "$7$101$b8QcBoknZNuDgSPE$bhxWDBIPf81tLl9Xd7vk3rdhyHpM3g07jRdIFLdAZr+MpHbSNZYARYD9Xh61nSQA7zQchIl1\
         YrA9YtJB6g8SkQ==",
        "$argon2id$v=19$m=47104,t=1,p=1$jNYpPqQcfv+oOQeL6INtEXOR0XXYUshMeOJMEpzjvobPDCjpWHyfcNgd73P4qKxao\
         QqGTD1Qz3Ki812iLbA4eg$W2lKP56tj10HJRtqGB7zuYXM9T9ySrvc6obKtu8EyqHXDTfqelUTSDSlTKjF3cNK7S5m3ruXMf\
         9u0p9kBzs8QA",
    ];

    #[test]
    fn a_hash_matches_only_its_password() {
        let own = hash_password(b"sesame").unwrap();
        assert_ne!(own, hash_password(b"sesame").unwrap());
        for text in HASHES.into_iter().chain([&*own]) {
            let hash = PasswordHash::parse(text).unwrap();
            assert!(hash.matches(b"sesame").unwrap(), "{text}");
            assert!(!hash.matches(b"sesam").unwrap(), "{text}");
            assert!(!hash.matches(b"").unwrap(), "{text}");
        }
    }

    #[test]
    fn a_hash_that_is_cut_short_or_too_costly_is_refused() {
        let [sha512, pbkdf2, argon2id] = HASHES;
        for text in [
            sha512[..sha512.len() - 4].into(),
            pbkdf2.replace("$101$", "$0$"),
            pbkdf2.replace("$101$", "$10000001$"),
            argon2id.replace("m=47104", "m=262145"),
            argon2id.replace("t=1,", "t=17,"),
            argon2id.replace("p=1$", "p=0$"),
            argon2id.replace("argon2id", "argon2i"),
        ] {
            assert!(PasswordHash::is_meant(&text) && PasswordHash::parse(&text).is_none(), "{text}");
        }
    }
}
