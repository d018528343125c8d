//! Putting another store in a home, so that after a crash the home has one of the two, whole.
//!
//! The new files wait beside the old ones, and the commit of the new database decides between them.

use std::{fs, io, path::Path};

use veilbus_envelope::{Context, Result, Token};
use veilbus_home::{DATABASE, Home, STORE, files::sync_folder};

use super::{entry::Tail, store_id};
use crate::{files::KeyFile, machine::Machine};

const INCOMING: &str = "store.incoming";

/// Moves the closed store that has been made in the folder `made` to `home`, in place of the one there.
pub fn replace_files(home: &Home, made: &Path) -> Result<()> {
    let incoming = home.path.join(INCOMING);
    let stage = || {
        remove(&incoming)?;
        fs::rename(made.join(STORE), &incoming)?;
        sync_folder(&home.path)
    };
    stage().context(format_args!("cannot write {}", incoming.display()))?;
    let mut machine = Machine::open(&home.path.join(DATABASE), &home.identity)?;
    machine.load(&made.join(DATABASE))?;
    settle(&home.path, machine.database.read(store_id)?)
}

/// If files are waiting, keeps those that belong to the database, whose files have the id `store`.
pub fn settle(home: &Path, store: Option<Token>) -> Result<()> {
    let incoming = home.join(INCOMING);
    if !incoming.exists() {
        return Ok(());
    }
    let is_committed = match store {
        Some(store) => Tail::read(&incoming, &store)?.is_some(),
        None => false,
    };
    let folder = home.join(STORE);
    let settle = || {
        if !is_committed {
            return remove(&incoming);
        }
        remove(&folder)?;
        fs::rename(&incoming, &folder)?;
        sync_folder(home)
    };
    settle().context(format_args!("cannot replace {}", folder.display()))
}

fn remove(folder: &Path) -> io::Result<()> {
    if !folder.exists() {
        return Ok(());
    }
    KeyFile::destroy(folder)?;
    fs::remove_dir_all(folder)
}
