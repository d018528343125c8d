//! How far the payloads have got that this process is receiving or sending.

use std::{collections::HashMap, sync::Mutex};

use veilbus_home::lock;

use super::entry::Id;

#[derive(Default)]
pub struct Progress(Mutex<HashMap<Id, u64>>);

/// Counts the bytes of one transfer, until it is dropped.
pub struct Meter<'a> {
    progress: &'a Progress,
    id: Id,
}

impl Progress {
    pub fn meter(&self, id: Id) -> Meter<'_> {
        Meter { progress: self, id }
    }

    pub fn bytes_moved(&self, id: Id) -> Option<u64> {
        lock(&self.0).get(&id).copied()
    }
}

impl Meter<'_> {
    pub fn add(&self, bytes: usize) {
        *lock(&self.progress.0).entry(self.id).or_default() += bytes as u64;
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        lock(&self.progress.0).remove(&self.id);
    }
}
