//! Temporary databases. They may hold keys, so those that a killed process left are removed by the next.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use veilbus_envelope::{Context, Result};
use veilbus_home::{DATABASE, STORE, files};

use crate::files::KeyFile;

const PREFIX: &str = ".scratch-";

/// An empty file in a private folder, which takes SQLite's side files with it when it goes.
pub struct Scratch {
    pub file: PathBuf,
    folder: TempDir,
    /// A lock on the folder, which shows that it is in use.
    _lock: File,
}

impl Scratch {
    pub fn beside(file: &Path) -> Result<Self> {
        Self::within(file.parent().unwrap_or(file))
    }

    pub fn within(parent: &Path) -> Result<Self> {
        let make = || -> io::Result<_> {
            let folder = TempDir::with_prefix_in(PREFIX, parent)?;
            let lock = File::open(&folder)?;
            lock.lock()?;
            Ok((folder, lock))
        };
        let (folder, lock) = make().context(format_args!("cannot write in {}", parent.display()))?;
        let file = folder.path().join(DATABASE);
        files::create_secret(&file)?;
        Ok(Self { file, folder, _lock: lock })
    }

    /// The folder, in which a store may be opened as in a home.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Removes the temporary databases in `parent` that are not in use.
    pub fn clear(parent: &Path) -> Result<()> {
        let clear = || -> io::Result<()> {
            for entry in fs::read_dir(parent)? {
                let entry = entry?;
                if entry.file_name().to_string_lossy().starts_with(PREFIX)
                    && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
                {
                    KeyFile::destroy(&entry.path().join(STORE))?;
                    fs::remove_dir_all(entry.path())?;
                }
            }
            Ok(())
        };
        clear().context(format_args!("cannot clear {}", parent.display()))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(cause) = KeyFile::destroy(&self.folder().join(STORE)) {
            tracing::warn!("cannot overwrite the keys in {}: {cause}", self.folder().display());
        }
    }
}
