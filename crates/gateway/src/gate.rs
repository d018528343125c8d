//! Admitting clients, under settings that can be read again while the gateway runs.

use std::sync::{Arc, Mutex};

use rustls::pki_types::CertificateDer;
use tokio_rustls::TlsAcceptor;
use veilbus_envelope::{Result, error};
use veilbus_home::lock;

use crate::{
    access::Access,
    client_ca::ClientCa,
    logins::{LoginError, Logins, Wanted},
    origin::Pages,
    password::Password,
    peer::Peer,
    rights::Rights,
    tls::Tls,
    users::Users,
};

/// Decides who may connect to one gateway, and with which rights. All its listeners share it.
///
/// A [`reload`](Self::reload) changes nothing for the clients that are connected. The gateway must then
/// [`recheck`](Self::recheck) each of them, and ask for the [`rights`](Self::rights) of each stored session. It must
/// also recheck a new client as it adds it to those connected, or a reload just after the login would miss it.
pub struct Gate {
    access: Access,
    settings: Mutex<Arc<Settings>>,
    /// Held over a reload, so that an older reading of the files cannot replace a newer one.
    reloading: Mutex<()>,
    logins: Logins,
}

/// A client that has been admitted.
#[derive(Clone)]
pub struct Login {
    /// The user's name, which is empty where anyone may connect.
    pub user: String,
    /// The user's rights at the time of the login.
    pub rights: Arc<Rights>,
    password: Option<Arc<Password>>,
    chain: Arc<[CertificateDer<'static>]>,
    /// The CA that vouched for `chain`.
    client_ca: Option<Arc<ClientCa>>,
}

/// One reading of all the files.
struct Settings {
    users: Users,
    tls: Option<Tls>,
}

impl Gate {
    pub fn open(access: Access) -> Result<Self> {
        let settings = Settings::read(&access)?;
        if let Some(path) = access.users.as_ref().or(access.passwords.as_ref())
            && settings.users.is_empty()
        {
            return Err(error!(Invalid, "{} lists no users who could connect", path.display()));
        }
        Ok(Self {
            access,
            settings: Mutex::new(Arc::new(settings)),
            reloading: Mutex::default(),
            logins: Logins::new(),
        })
    }

    /// Reads every file again, and blocks while it does. After an error, all the old settings stay.
    pub fn reload(&self) -> Result<()> {
        let _reloading = lock(&self.reloading);
        let mut settings = Settings::read(&self.access)?;
        settings.users.inherit(&self.settings().users);
        // An empty list is no error here, or the last user could not be removed.
        if settings.users.is_empty() {
            tracing::warn!("no users are listed now, so nobody can connect");
        }
        *lock(&self.settings) = Arc::new(settings);
        Ok(())
    }

    /// Admits a client. Where certificates are required, the certificate names the user, and `name` is ignored.
    pub async fn log_in(&self, peer: &Peer, name: &str, password: &[u8]) -> Result<Login, LoginError> {
        let settings = self.settings();
        let client_ca = settings.client_ca();
        // The handshake's check is not enough: it may precede a reload, and a resumed TLS session has none.
        let name = match client_ca {
            Some(client_ca) => client_ca.identify(&peer.chain).ok_or(LoginError::Certificate)?,
            None if self.access.lists_users() => name.into(),
            None => String::new(),
        };
        let address = peer.address.ip().to_canonical();
        let Some(user) = settings.users.get(&name) else {
            if client_ca.is_some() {
                tracing::warn!(
                    "the client at {} has a certificate for {name:?}, who is no user",
                    peer.address
                );
                return Err(LoginError::Certificate);
            }
            self.logins.check(address, &name, password, Wanted::Decoy(settings.users.decoy(&name))).await?;
            return Err(LoginError::Wrong);
        };
        if let Some(wanted) = &user.password {
            self.logins.check(address, &name, password, Wanted::Own(wanted)).await?;
        }
        let mut login = Login {
            user: name,
            rights: user.rights.clone(),
            password: user.password.clone(),
            chain: peer.chain.clone(),
            client_ca: client_ca.cloned(),
        };
        // A reload may have come while the password was being hashed.
        login.rights = self.recheck(&login).ok_or(LoginError::Wrong)?;
        peer.admission.grant();
        Ok(login)
    }

    /// The rights that a client has now. It has none if its user is gone, if the user's password has changed, or if
    /// the client CA has changed and does not vouch for its certificate.
    pub fn recheck(&self, login: &Login) -> Option<Arc<Rights>> {
        let settings = self.settings();
        let user = settings.users.get(&login.user)?;
        if user.password != login.password {
            return None;
        }
        if settings.client_ca() != login.client_ca.as_ref() {
            settings.client_ca()?.identify(&login.chain)?;
        }
        Some(user.rights.clone())
    }

    /// The rights that the owner of a stored session has now, or `None` if there is no such user.
    pub fn rights(&self, user: &str) -> Option<Arc<Rights>> {
        Some(self.settings().users.get(user)?.rights.clone())
    }

    pub(crate) fn acceptor(&self) -> Option<TlsAcceptor> {
        Some(self.settings().tls.as_ref()?.acceptor.clone())
    }

    pub(crate) fn pages(&self) -> Pages<'_> {
        // A browser shows its certificate on behalf of any page, so only a password keeps pages out.
        let needs_password = self.access.lists_users() && !self.access.requires_certificate();
        if needs_password && self.access.origins.is_empty() {
            Pages::Any
        } else {
            Pages::Only(&self.access.origins)
        }
    }

    fn settings(&self) -> Arc<Settings> {
        lock(&self.settings).clone()
    }
}

impl Settings {
    fn read(access: &Access) -> Result<Self> {
        Ok(Self { users: Users::read(access)?, tls: access.tls.as_ref().map(Tls::read).transpose()? })
    }

    fn client_ca(&self) -> Option<&Arc<ClientCa>> {
        self.tls.as_ref()?.client_ca.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, path::PathBuf};

    use tempfile::{TempDir, tempdir};

    use super::*;
    use crate::password_hash::tests::HASHES;

    fn write(folder: &TempDir, name: &str, text: &str) -> Option<PathBuf> {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        Some(path)
    }

    async fn log_in(gate: &Gate, name: &str, password: &str) -> Result<Login, LoginError> {
        gate.log_in(&Peer::new(([127, 0, 0, 1], 1).into()), name, password.as_bytes()).await
    }

    #[tokio::test]
    async fn without_files_every_client_is_the_nameless_user() {
        let gate = Gate::open(Access::default()).unwrap();
        let login = log_in(&gate, "lamp", "any").await.unwrap();
        assert!(login.user.is_empty() && login.rights.may_publish("a"));
        assert!(gate.rights("").is_some() && gate.rights("lamp").is_none());
    }

    #[tokio::test]
    async fn a_reload_touches_only_the_users_that_changed() {
        let folder = tempdir().unwrap();
        let hashed = format!("kept:{} publish=a\n", HASHES[1]);
        let others = "narrowed sesame publish=#\nchanged sesame publish=a\nremoved sesame publish=a";
        let users = write(&folder, "users", &format!("{hashed}{others}"));
        let gate = Gate::open(Access { users, ..Access::default() }).unwrap();
        let kept = log_in(&gate, "kept", "sesame").await.unwrap();
        let narrowed = log_in(&gate, "narrowed", "sesame").await.unwrap();
        let changed = log_in(&gate, "changed", "sesame").await.unwrap();
        let removed = log_in(&gate, "removed", "sesame").await.unwrap();

        write(&folder, "users", &format!("{hashed}broken"));
        assert!(gate.reload().is_err());
        assert!(gate.recheck(&removed).is_some());

        write(&folder, "users", &format!("{hashed}narrowed sesame publish=a\nchanged barley publish=a"));
        gate.reload().unwrap();
        assert_eq!(gate.recheck(&kept), Some(kept.rights));
        assert!(gate.settings().users.get("kept").unwrap().password.as_ref().unwrap().is_known(b"sesame"));
        assert!(!gate.recheck(&narrowed).unwrap().may_publish("b"));
        assert!(gate.recheck(&changed).is_none() && gate.rights("changed").is_some());
        assert!(gate.recheck(&removed).is_none() && gate.rights("removed").is_none());

        write(&folder, "users", "# nobody");
        gate.reload().unwrap();
        assert_eq!(log_in(&gate, "kept", "sesame").await.err(), Some(LoginError::Wrong));
    }

    #[tokio::test]
    async fn a_user_needs_a_line_in_both_files() {
        let folder = tempdir().unwrap();
        let passwords = write(&folder, "passwords", &format!("both:{0}\nunlimited:{0}\n", HASHES[0]));
        let users = write(&folder, "users", "both - publish=a\nunproven - publish=a");
        let gate = Gate::open(Access { users, passwords, ..Access::default() }).unwrap();
        assert!(!log_in(&gate, "both", "sesame").await.unwrap().rights.may_publish("b"));
        for (name, password) in [("both", "-"), ("unlimited", "sesame"), ("unproven", ""), ("", "sesame")] {
            assert_eq!(log_in(&gate, name, password).await.err(), Some(LoginError::Wrong), "{name}");
        }
        write(&folder, "users", "both own publish=a");
        assert!(gate.reload().unwrap_err().to_string().contains("line 1 has a password"));
    }

    #[test]
    fn a_gateway_does_not_start_with_no_users_or_with_one_who_proves_nothing() {
        let folder = tempdir().unwrap();
        for (text, expected) in [("# nobody", "lists no users"), ("lamp - publish=#", "line 1 has `-`")] {
            let access = Access { users: write(&folder, "users", text), ..Access::default() };
            assert!(Gate::open(access).err().unwrap().to_string().contains(expected));
        }
    }
}
