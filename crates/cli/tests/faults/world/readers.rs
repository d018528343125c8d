//! The readers, each of which follows the topic with a durable cursor.

use super::World;
use crate::{history::number_of, job::Job, site::READERS};

impl World {
    pub(super) fn tend_readers(&mut self) {
        for reader in READERS {
            if self.followers.get_mut(reader).is_some_and(Job::has_ended) {
                self.dismiss(reader);
            }
            if !self.followers.contains_key(reader) && !self.revoked.contains(reader) {
                self.followers.insert(reader, self.spawn(reader, "sub t --durable d"));
            }
        }
        let lines = self.followers.get_mut("bob").unwrap().new_lines();
        self.witnessed.extend(lines.iter().filter_map(|line| number_of(line)));
    }

    pub(super) fn dismiss(&mut self, reader: &'static str) {
        let Some(mut job) = self.followers.remove(reader) else { return };
        if !job.has_ended() {
            job.kill();
        }
        let (exit, lines) = job.finish();
        if reader == "bob" {
            self.witnessed.extend(lines.iter().filter_map(|line| number_of(line)));
        }
        self.history.readings.push(self.grants[reader].reading(reader, true, lines, exit.status));
        self.record(exit);
    }
}
