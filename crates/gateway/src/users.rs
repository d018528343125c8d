//! Who may connect: the users file and the passwords file, taken together.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{Arc, LazyLock},
};

use veilbus_envelope::{Result, error};
use veilbus_home::files::unreadable;
use zeroize::Zeroizing;

use crate::{
    access::Access,
    password::Password,
    rights::Rights,
    users_file::{Line, parse_passwords, parse_users},
};

static DECOY_PICKER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub enum Users {
    /// Every client is the user with the empty name.
    Anyone(User),
    /// Every name that a certificate bears is a user.
    AnyCertified(User),
    /// The users in the order of their names.
    Listed(Vec<(String, User)>),
}

#[derive(Default)]
pub struct User {
    /// `None` if the user needs no password.
    pub password: Option<Arc<Password>>,
    pub rights: Arc<Rights>,
}

impl Users {
    pub fn read(access: &Access) -> Result<Self> {
        let passwords = access.passwords.as_deref().map(read_passwords).transpose()?;
        let lines = match (&access.users, passwords) {
            (None, None) if access.requires_certificate() => return Ok(Self::AnyCertified(User::default())),
            (None, None) => return Ok(Self::Anyone(User::default())),
            (None, Some(passwords)) => passwords,
            (Some(path), Some(passwords)) => join(read_users(path)?, passwords, path)?,
            (Some(path), None) => {
                let lines = read_users(path)?;
                if !access.requires_certificate() {
                    require_passwords(&lines, path)?;
                }
                lines
            }
        };
        let mut users = BTreeMap::new();
        for Line { name, password, rights, .. } in lines {
            users.insert(name, User { password: password.map(Arc::new), rights: Arc::new(rights) });
        }
        Ok(Self::Listed(users.into_iter().collect()))
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Listed(users) if users.is_empty())
    }

    pub fn get(&self, name: &str) -> Option<&User> {
        match self {
            Self::Anyone(user) => name.is_empty().then_some(user),
            Self::AnyCertified(user) => (!name.is_empty()).then_some(user),
            Self::Listed(users) => {
                let index = users.binary_search_by_key(&name, |(name, _)| name).ok()?;
                Some(&users[index].1)
            }
        }
    }

    /// The password whose check an unknown name is made to wait for. A name always gets the same user's, so that it
    /// passes for a real one even where the hashes differ in cost.
    pub fn decoy(&self, name: &str) -> Option<&Arc<Password>> {
        let Self::Listed(users) = self else { return None };
        let index = (DECOY_PICKER.hash_one(name) as usize).checked_rem(users.len())?;
        users[index].1.password.as_ref()
    }

    /// Takes over the passwords that have not changed, so that their users need no slow hash at their next login.
    pub fn inherit(&mut self, old: &Self) {
        let Self::Listed(users) = self else { return };
        for (name, user) in users {
            if let Some(old) = old.get(name)
                && old.password == user.password
            {
                user.password = old.password.clone();
            }
        }
    }
}

/// Gives each `-` of the users file its password. A user whom either file lacks is left out, so that deleting a line
/// from one of them is enough to shut a device out.
fn join(users: Vec<Line>, passwords: Vec<Line>, users_path: &Path) -> Result<Vec<Line>> {
    let file = users_path.display();
    let mut passwords: HashMap<_, _> = passwords.into_iter().map(|line| (line.name, line.password)).collect();
    let mut joined = Vec::new();
    for line in users {
        let number = line.number;
        match (&line.password, passwords.remove(&line.name)) {
            (Some(_), None) => joined.push(line),
            (None, Some(password)) => joined.push(Line { password, ..line }),
            (None, None) => {
                tracing::warn!("{file}: line {number} admits nobody: the passwords file lacks its name")
            }
            (Some(_), Some(_)) => {
                return Err(error!(
                    Invalid,
                    "{file}: line {number} has a password, as has the passwords file"
                )
                .with_hint("write `-` for the password on that line"));
            }
        }
    }
    if !passwords.is_empty() {
        tracing::warn!("{file} lacks {} of the passwords file's users, who cannot connect", passwords.len());
    }
    Ok(joined)
}

fn require_passwords(lines: &[Line], path: &Path) -> Result<()> {
    let Some(Line { number, .. }) = lines.iter().find(|line| line.password.is_none()) else { return Ok(()) };
    Err(error!(Invalid, "{}: line {number} has `-` for its password", path.display()).with_hint(
        "give the gateway a passwords file or a CA for client certificates, or write the password",
    ))
}

fn read_users(path: &Path) -> Result<Vec<Line>> {
    read_lines(path, parse_users, "write each line as `NAME PASSWORD publish=FILTER subscribe=FILTER`")
}

fn read_passwords(path: &Path) -> Result<Vec<Line>> {
    read_lines(path, parse_passwords, "write each line as `NAME:HASH`, as `mosquitto_passwd` does")
}

fn read_lines(path: &Path, parse: fn(&[u8]) -> Result<Vec<Line>>, hint: &str) -> Result<Vec<Line>> {
    let file = path.display();
    let bytes = Zeroizing::new(std::fs::read(path).map_err(|cause| unreadable(path, cause))?);
    let lines = parse(&bytes).map_err(|cause| cause.during(&file).with_hint(hint))?;
    let is_shared = path.metadata().is_ok_and(|it| it.permissions().mode() & 0o007 != 0);
    if is_shared && lines.iter().any(|line| line.password.is_some()) {
        tracing::warn!("other accounts can use {file}, which holds passwords; run `chmod 600` on it");
    }
    Ok(lines)
}
