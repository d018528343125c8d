//! Files that appear whole or not at all, with the right permissions.

use std::{
    fs::{DirBuilder, File, OpenOptions, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;
use veilbus_envelope::{Context, Error, Result, error};

use crate::{CARD, DATABASE, IDENTITY, STORE, WRITE_AHEAD, ZONE};

pub const SECRET_MODE: u32 = 0o600;
/// The mode of a public file, which the user's umask narrows.
pub const PUBLIC_MODE: u32 = 0o666;

/// The error for an input file that the user named. One that is not there is a wrong value.
pub fn unreadable(path: &Path, cause: io::Error) -> Error {
    let failed = format!("cannot read {}: {cause}", path.display());
    match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
            error!(Invalid, "{failed}").with_hint("check the file's name")
        }
        _ => error!(Failed, "{failed}"),
    }
}

/// The text of a file that a user saved: UTF-8, or the UTF-16 that Windows PowerShell writes, which starts with a byte
/// order mark. The mark is dropped, and bytes that are not text become U+FFFD.
pub fn decode_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// A file under a temporary name, beside the place where it will appear. Dropping it removes it.
pub struct Draft {
    file: NamedTempFile,
    folder: PathBuf,
}

impl Draft {
    pub fn new(folder: &Path, mode: u32) -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(".veilbus-").suffix(".part").permissions(Permissions::from_mode(mode));
        let file =
            builder.tempfile_in(folder).context(format_args!("cannot write in {}", folder.display()))?;
        Ok(Self { file, folder: folder.to_owned() })
    }

    pub fn beside(path: &Path, mode: u32) -> Result<Self> {
        Self::new(folder_of(path), mode)
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Makes the file durable and renames it over `path`.
    pub fn replace(self, path: &Path) -> Result<()> {
        let persist = || {
            self.file.as_file().sync_all()?;
            self.file.persist(path)?;
            sync_folder(&self.folder)
        };
        persist().context(format_args!("cannot write {}", path.display()))
    }

    /// Puts a file of `bytes` in the place of `path`.
    fn write_over(mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).context(format_args!("cannot write {}", path.display()))?;
        self.replace(path)
    }

    /// Makes the file durable under the first of `names` that is free, and returns its path.
    pub fn claim(self, names: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<PathBuf> {
        claim_name(self.file, &self.folder, names)
            .context(format_args!("cannot write in {}", self.folder.display()))
    }
}

fn claim_name(
    mut file: NamedTempFile,
    folder: &Path,
    names: impl IntoIterator<Item = impl AsRef<Path>>,
) -> io::Result<PathBuf> {
    file.as_file().sync_all()?;
    for name in names {
        let path = folder.join(name);
        if belongs_to_home(&path) {
            continue;
        }
        match file.persist_noclobber(&path) {
            Ok(_) => {
                sync_folder(folder)?;
                return Ok(path);
            }
            Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => file = taken.file,
            Err(failed) => return Err(failed.error),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub fn write_secret(path: &Path, bytes: &[u8]) -> Result<()> {
    Draft::beside(path, SECRET_MODE)?.write_over(path, bytes)
}

pub fn write_public(path: &Path, text: &str) -> Result<()> {
    Draft::beside(path, PUBLIC_MODE)?.write_over(path, text.as_bytes())
}

/// Makes an empty file that must not exist yet.
pub fn create_secret(path: &Path) -> Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(SECRET_MODE).open(path);
    file.map(drop).context(format_args!("cannot make {}", path.display()))
}

/// Makes a folder for the owner alone, unless it exists.
pub fn create_folder(path: &Path) -> Result<()> {
    create_folders(path, 0o700)
}

/// Makes a folder that the user's umask narrows, unless it exists.
pub fn create_public_folder(path: &Path) -> Result<()> {
    create_folders(path, 0o777)
}

/// Makes the folder and its missing parents durable, since a power cut would otherwise take their files too.
fn create_folders(path: &Path, mode: u32) -> Result<()> {
    let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
    let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
    let create = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(mode).create(path)?;
        for folder in missing {
            sync_folder(folder_of(folder))?;
        }
        Ok(())
    };
    create().context(format_args!("cannot make {}", path.display()))
}

/// Whether a home has, or may come to have, a file of its own at `path`. SQLite would take a stranger there for
/// a database's log or journal. No name that starts with a digit is a home's.
pub fn belongs_to_home(path: &Path) -> bool {
    // Some file systems ignore the case of letters.
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let stem =
        ["-wal", "-shm", "-journal"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(&name);
    let is_own = [IDENTITY, DATABASE, CARD, ZONE, "lock", "key-server.lock", "pushing.lock", "cluster"]
        .contains(&stem);
    let is_consoles = ["outbox", "console-notices.json"].contains(&stem);
    let is_gateways = stem.starts_with("mqtt") && (stem.ends_with(".db") || stem.ends_with(".lock"));
    let home = match stem {
        "working.db" => folder_of(path).join(".."),
        _ if folder_of(path).canonicalize().is_ok_and(|folder| is_brokers_store(&folder)) => return true,
        _ if is_own || is_consoles || is_gateways => folder_of(path).to_owned(),
        _ => return false,
    };
    home.join(IDENTITY).exists()
}

fn is_brokers_store(folder: &Path) -> bool {
    folder.ends_with(STORE) && folder.join(WRITE_AHEAD).exists() && folder.with_file_name(IDENTITY).exists()
}

/// Opens the file whose lock keeps two authorities, or two brokers, out of one home.
pub fn lock_file(home: &Path) -> Result<File> {
    open_lock(&home.join("lock"))
}

/// An empty file that is only there to be locked.
pub fn open_lock(path: &Path) -> Result<File> {
    let file = OpenOptions::new().append(true).create(true).mode(SECRET_MODE).open(path);
    file.context(format_args!("cannot open {}", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the names in a folder durable.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
