//! Checking a client's password, within the limits on wrong ones and on slow hashes.

use std::{
    fmt,
    net::IpAddr,
    sync::{Arc, Mutex},
    thread::available_parallelism,
    time::Instant,
};

use tokio::{sync::Semaphore, task::spawn_blocking};
use veilbus_envelope::Context;
use veilbus_home::lock;
use zeroize::Zeroizing;

use crate::{
    login_limit::{LoginLimit, WRONG_PASSWORDS_MAX},
    password::Password,
    turns::Turns,
};

/// Hashes take at most half of the cores, and at most this many. That bounds Argon2's memory too.
const HASHES_AT_ONCE_MAX: usize = 4;

/// The checks of one gateway's passwords.
pub struct Logins {
    limit: Mutex<LoginLimit>,
    /// Tries for one name from one address go one at a time. Devices that share a name and the right password then
    /// cost one hash, and do not use up the limit while they wait for it.
    tries: Turns<(IpAddr, String)>,
    /// One address has only a few places in the queue for `hashing`, so its flood does not starve the others.
    places: Turns<IpAddr>,
    hashing: Arc<Semaphore>,
}

/// What a given password is held against.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    Own(&'a Arc<Password>),
    /// The name is unknown. It is refused in the time that this password takes to check.
    Decoy(Option<&'a Arc<Password>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginError {
    /// The name or the password is wrong. A client is not told which.
    Wrong,
    /// Too many passwords were wrong in this minute, so this one was not looked at.
    TooManyTries,
    /// The client's certificate is no longer trusted, or its name is not a user's.
    Certificate,
    /// The gateway failed to compute the hash, and has logged why. The password may be right.
    Unavailable,
}

impl Logins {
    pub fn new() -> Self {
        let cores = available_parallelism().map_or(1, usize::from);
        let hashes_at_once = (cores / 2).clamp(1, HASHES_AT_ONCE_MAX);
        Self {
            limit: Mutex::new(LoginLimit::new(Instant::now())),
            tries: Turns::new(1),
            places: Turns::new(hashes_at_once),
            hashing: Arc::new(Semaphore::new(hashes_at_once)),
        }
    }

    pub async fn check(
        &self,
        address: IpAddr,
        name: &str,
        given: &[u8],
        wanted: Wanted<'_>,
    ) -> Result<(), LoginError> {
        let _turn = self.tries.wait((address, name.into())).await;
        let charge = lock(&self.limit).charge(address, name, Instant::now());
        let charge = charge.ok_or(LoginError::TooManyTries)?;
        let (password, is_own) = match wanted {
            Wanted::Own(password) => (password, true),
            Wanted::Decoy(password) => (password.ok_or(LoginError::Wrong)?, false),
        };
        // A decoy never ends the check early, or a made-up name would serve for guessing its password.
        let is_known = password.is_known(given) & is_own;
        let is_right = is_known || self.matches_hash(address, password, given).await? && is_own;
        if !is_right {
            return Err(LoginError::Wrong);
        }
        lock(&self.limit).refund(charge);
        Ok(())
    }

    async fn matches_hash(
        &self,
        address: IpAddr,
        password: &Arc<Password>,
        given: &[u8],
    ) -> Result<bool, LoginError> {
        if !password.is_hashed() {
            return Ok(false);
        }
        let place = self.places.wait(address).await;
        let permit = self.hashing.clone().acquire_owned().await.expect("the semaphore is never closed");
        let password = password.clone();
        let given = Zeroizing::new(given.to_vec());
        // The thread holds the permits, since it runs on if the client hangs up.
        let hashed = spawn_blocking(move || {
            let _permits = (place, permit);
            password.matches_hash(&given)
        });
        hashed.await.context("cannot hash a password").flatten().map_err(|failure| {
            tracing::warn!("{failure}");
            LoginError::Unavailable
        })
    }
}

impl fmt::Display for LoginError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Wrong => f.write_str("the user name or the password is wrong"),
            Self::TooManyTries => {
                write!(f, "{WRONG_PASSWORDS_MAX} passwords for this name were wrong; wait a minute")
            }
            Self::Certificate => f.write_str("the certificate is not that of a user"),
            Self::Unavailable => f.write_str("the password could not be checked; try again"),
        }
    }
}

impl std::error::Error for LoginError {}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures_util::{FutureExt, future::join_all};

    use super::*;
    use crate::password_hash::{PasswordHash, tests::HASHES};

    const HERE: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    fn sesame() -> Arc<Password> {
        Arc::new(Password::hashed(PasswordHash::parse(HASHES[1]).unwrap()))
    }

    #[tokio::test]
    async fn only_wrong_tries_count_and_they_cannot_pass_the_limit_together() {
        let logins = Logins::new();
        let password = sesame();
        let check = |given| logins.check(HERE, "lamp", given, Wanted::Own(&password));
        assert!(join_all((0..300).map(|_| check(b"sesame"))).await.iter().all(Result::is_ok));
        let outcomes = join_all((0..300).map(|_| check(b"barley"))).await;
        let checked = outcomes.iter().filter(|it| **it == Err(LoginError::Wrong)).count();
        assert_eq!(checked, WRONG_PASSWORDS_MAX.into());
        assert_eq!(check(b"sesame").await, Err(LoginError::TooManyTries));
    }

    #[tokio::test]
    async fn only_a_password_that_was_right_before_skips_the_hash() {
        let logins = Logins::new();
        let password = sesame();
        let own = Wanted::Own(&password);
        let decoy = Wanted::Decoy(Some(&password));
        assert_eq!(logins.check(HERE, "lamp", b"sesame", own).await, Ok(()));
        assert_eq!(logins.check(HERE, "nobody", b"sesame", decoy).await, Err(LoginError::Wrong));

        logins.hashing.forget_permits(HASHES_AT_ONCE_MAX);
        assert_eq!(logins.check(HERE, "lamp", b"sesame", own).now_or_never(), Some(Ok(())));
        assert_eq!(logins.check(HERE, "lamp", b"barley", own).now_or_never(), None);
        assert_eq!(logins.check(HERE, "nobody", b"sesame", decoy).now_or_never(), None);
    }

    #[test]
    fn a_try_counts_though_its_client_hangs_up() {
        let logins = Logins::new();
        let password = sesame();
        logins.hashing.forget_permits(HASHES_AT_ONCE_MAX);
        let hang_up = || logins.check(HERE, "lamp", b"barley", Wanted::Own(&password)).now_or_never();
        for _ in 0..WRONG_PASSWORDS_MAX {
            assert_eq!(hang_up(), None);
        }
        assert_eq!(hang_up(), Some(Err(LoginError::TooManyTries)));
    }
}
