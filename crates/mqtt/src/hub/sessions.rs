//! All the sessions, and which of them the store must be given.

use std::collections::{HashMap, HashSet};

use crate::session::{Record, Session, SessionId};

#[derive(Default)]
pub struct Sessions {
    by_id: HashMap<SessionId, Session>,
    changed: HashSet<SessionId>,
    /// Sessions that have ended, and that the store still has.
    ended: Vec<SessionId>,
}

impl Sessions {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &Session)> {
        self.by_id.iter().map(|(id, session)| (*id, session))
    }

    pub fn ids(&self) -> Vec<SessionId> {
        self.by_id.keys().copied().collect()
    }

    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.by_id.get(&id)
    }

    /// A session to change, which is saved if it is lasting.
    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        let session = self.by_id.get_mut(&id)?;
        if !session.is_changed && session.is_lasting() {
            session.is_changed = true;
            self.changed.insert(id);
        }
        Some(session)
    }

    /// Has the session saved even if it is not lasting, because its will has changed.
    pub fn note_will(&mut self, id: SessionId) {
        self.changed.insert(id);
    }

    pub fn insert(&mut self, id: SessionId, session: Session) {
        self.by_id.insert(id, session);
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Session> {
        let session = self.by_id.remove(&id)?;
        self.changed.remove(&id);
        if session.is_stored {
            self.ended.push(id);
        }
        Some(session)
    }

    /// The sessions to delete, and those to write after that.
    pub fn take_changes(&mut self) -> (Vec<SessionId>, Vec<(SessionId, Record)>) {
        let mut records = Vec::new();
        for id in self.changed.drain() {
            let Some(session) = self.by_id.get_mut(&id) else { continue };
            session.is_changed = false;
            session.is_stored = true;
            records.push((id, session.record()));
        }
        (std::mem::take(&mut self.ended), records)
    }
}
