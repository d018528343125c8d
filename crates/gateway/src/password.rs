//! What a gateway keeps of a user's password.

use std::sync::{LazyLock, OnceLock};

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};
use veilbus_envelope::{
    Result,
    random::{self, SystemRng},
};

use crate::password_hash::PasswordHash;

static TAG_KEY: LazyLock<hmac::Key> =
    LazyLock::new(|| hmac::Key::new(hmac::HMAC_SHA256, &*random::secret(&mut SystemRng)));

/// A password from a file. Two are equal if the files say the same, so a new hash of an old password differs.
pub struct Password {
    hash: Option<PasswordHash>,
    /// The password's tag under a key of this process, so that all compare in the same time. For a hashed password
    /// it is set by the first login, which spares later ones the hash.
    tag: OnceLock<hmac::Tag>,
}

impl Password {
    pub(crate) fn plain(password: &str) -> Self {
        Self { hash: None, tag: hmac::sign(&TAG_KEY, password.as_bytes()).into() }
    }

    pub(crate) fn hashed(hash: PasswordHash) -> Self {
        Self { hash: Some(hash), tag: OnceLock::new() }
    }

    pub(crate) fn is_hashed(&self) -> bool {
        self.hash.is_some()
    }

    /// Whether `given` is known to be right, without any slow hash.
    pub(crate) fn is_known(&self, given: &[u8]) -> bool {
        let given = hmac::sign(&TAG_KEY, given);
        self.tag.get().is_some_and(|tag| are_equal(tag, &given))
    }

    /// Whether `given` matches the hash. It takes the hash's full time, whatever is known.
    pub(crate) fn matches_hash(&self, given: &[u8]) -> Result<bool> {
        let Some(hash) = &self.hash else { return Ok(false) };
        let is_right = hash.matches(given)?;
        if is_right {
            self.tag.get_or_init(|| hmac::sign(&TAG_KEY, given));
        }
        Ok(is_right)
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        if self.is_hashed() || other.is_hashed() {
            return self.hash == other.hash;
        }
        self.tag.get().zip(other.tag.get()).is_some_and(|(one, other)| are_equal(one, other))
    }
}

fn are_equal(one: &hmac::Tag, other: &hmac::Tag) -> bool {
    verify_slices_are_equal(one.as_ref(), other.as_ref()).is_ok()
}
