//! The operator's choice of who may reach a gateway, and how.

use std::{net::SocketAddr, path::PathBuf};

use veilbus_envelope::{Remedy, Result, error};

use crate::{origin::Origin, tls::TlsFiles};

/// The files that protect a gateway. Call [`check_exposure`](Self::check_exposure) before listening.
///
/// With no users, no passwords and no client CA, anyone who can connect has all the member's rights.
#[derive(Default)]
pub struct Access {
    /// The users and their limits. Without this file, whoever is admitted has all the member's rights.
    pub users: Option<PathBuf>,
    /// Names and password hashes, as `mosquitto_passwd` keeps them.
    pub passwords: Option<PathBuf>,
    pub tls: Option<TlsFiles>,
    /// Whether the gateway may listen beyond loopback without TLS.
    pub allows_plaintext: bool,
    /// The web pages that may open a WebSocket. If there are none, any page may where every client needs a password,
    /// and no page may otherwise.
    pub origins: Vec<Origin>,
}

impl Access {
    /// Refuses an address at which the network would get the member's rights, or see passwords.
    pub fn check_exposure(&self, address: SocketAddr) -> Result<()> {
        if address.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        if !self.lists_users() && !self.requires_certificate() {
            return Err(error!(Invalid, "anyone who reaches {address} would have this member's rights")
                .with_remedy(Remedy::ListDevices));
        }
        if self.tls.is_none() && !self.allows_plaintext {
            return Err(error!(Invalid, "passwords and messages would reach {address} unencrypted")
                .with_remedy(Remedy::ServeDevicesOverTls));
        }
        Ok(())
    }

    pub(crate) fn requires_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some())
    }

    pub(crate) fn lists_users(&self) -> bool {
        self.users.is_some() || self.passwords.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_loopback_a_gateway_needs_users_and_either_tls_or_consent() {
        let remedy = |access: &Access, address: &str| {
            access.check_exposure(address.parse().unwrap()).err()?.remedy().cloned()
        };
        let mut access = Access { allows_plaintext: true, ..Access::default() };
        assert_eq!(remedy(&access, "127.0.0.1:1"), None);
        assert_eq!(remedy(&access, "[::ffff:127.0.0.1]:1"), None);
        assert_eq!(remedy(&access, "[::]:1"), Some(Remedy::ListDevices));
        access.users = Some("users".into());
        assert_eq!(remedy(&access, "0.0.0.0:1"), None);
        access.allows_plaintext = false;
        assert_eq!(remedy(&access, "0.0.0.0:1"), Some(Remedy::ServeDevicesOverTls));
        access.tls = Some(TlsFiles { chain: "chain".into(), key: "key".into(), client_ca: None });
        assert_eq!(remedy(&access, "0.0.0.0:1"), None);
        access.passwords = access.users.take();
        assert_eq!(remedy(&access, "0.0.0.0:1"), None);
        access.passwords = None;
        assert_eq!(remedy(&access, "0.0.0.0:1"), Some(Remedy::ListDevices));
        access.tls.as_mut().unwrap().client_ca = Some("ca".into());
        assert_eq!(remedy(&access, "0.0.0.0:1"), None);
    }
}
