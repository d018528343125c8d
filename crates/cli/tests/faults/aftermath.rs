//! The homes as a world left them, and the closing audit, which runs on a copy that may have been damaged.

use std::{collections::BTreeMap, ops::Range};

use crate::{
    history::{History, Message, Reading},
    job::Job,
    site::{AUDITOR, Image, Site},
};

pub struct Aftermath {
    pub image: Image,
    pub history: History,
    pub grants: BTreeMap<&'static str, Grant>,
    /// Alice's, which has an `--id`.
    pub last_run: usize,
    /// Kept so that a failing audit prints the world's journal too.
    pub _site: Site,
}

/// What a reader may and must be given, by the messages' numbers.
#[derive(Default)]
pub struct Grant {
    barred_before: usize,
    /// Set while it is revoked.
    barred_from: Option<usize>,
    owed_from: usize,
    /// A cursor does not go back for what an earlier grant left out.
    cursor_owed_from: usize,
}

impl Grant {
    pub fn end(&mut self, sent: usize) {
        self.barred_from = Some(sent);
    }

    /// The `concurrent` messages may be on either side of a new epoch.
    pub fn renew(&mut self, with_history: bool, concurrent: Range<usize>) {
        let Range { start: barred_before, end: owed_from } = if with_history { 0..0 } else { concurrent };
        let cursor_owed_from = self.cursor_owed_from.max(owed_from);
        *self = Self { barred_before, barred_from: None, owed_from, cursor_owed_from };
    }

    pub fn reading(
        &self,
        reader: &'static str,
        is_durable: bool,
        lines: Vec<Vec<u8>>,
        status: i32,
    ) -> Reading {
        let may_read = self.barred_before..self.barred_from.unwrap_or(usize::MAX);
        Reading { reader, is_durable, lines, status, may_read, owed_from: None }
    }
}

struct Audit {
    site: Site,
    history: History,
    is_damaged: bool,
}

impl Aftermath {
    /// Everything must succeed.
    #[track_caller]
    pub fn audit(&self) {
        self.run(Audit { site: Site::new(&self.image), history: self.history.clone(), is_damaged: false });
    }

    /// Anything may fail, and whatever succeeds must be right. Returns what the programs that failed said.
    #[track_caller]
    pub fn audit_after(&self, what: &str, damage: impl FnOnce(&Site)) -> String {
        let site = Site::new(&self.image);
        site.note(format!("== damage: {what}"));
        damage(&site);
        self.run(Audit { site, history: self.history.clone(), is_damaged: true })
    }

    #[track_caller]
    fn run(&self, mut audit: Audit) -> String {
        audit.site.start_broker();
        if audit.site.await_broker() {
            audit.extend_run(self.last_run);
            // The auditor's keys are issued only now, so the authority must have kept every epoch's secret.
            audit.finish(audit.site.spawn("hq", &format!("grant t {AUDITOR} --subscribe")));
            audit.read(AUDITOR, &Grant::default(), false);
            for (reader, grant) in &self.grants {
                audit.read(reader, grant, true);
                if grant.barred_from.is_none() && grant.owed_from > 0 {
                    audit.read(reader, grant, false);
                }
            }
        }
        audit.site.kill_broker();
        let broker = audit.site.broker.take().unwrap();
        audit.finish(broker);
        assert_eq!(audit.history.check(), Ok(()));
        let exits = audit.history.exits[self.history.exits.len()..].iter();
        exits.filter(|exit| (1..=4).contains(&exit.status)).map(|exit| exit.stderr.as_str()).collect()
    }
}

impl Audit {
    /// Some damage makes a client wait in vain, and giving up early is no violation.
    fn spawn(&self, home: &str, words: &str) -> Job {
        self.site.spawn(home, &format!("{words} --timeout {}", if self.is_damaged { "2s" } else { "1h" }))
    }

    fn finish(&mut self, mut job: Job) -> (i32, Vec<Vec<u8>>) {
        job.excuse(if self.is_damaged { &[1, 2, 3, 4] } else { &[] });
        let (exit, lines) = job.finish();
        self.site.note(format!("   {} ended with {}", exit.name, exit.status));
        self.history.exits.push(exit);
        (self.history.exits.last().unwrap().status, lines)
    }

    /// Publishes the run again, with more at its end.
    fn extend_run(&mut self, run: usize) {
        let job = self.spawn("alice", &format!("pub t --lines --id run-{run}"));
        let known = self.history.messages.len();
        self.history.messages.extend(vec![Message { run, bytes: 20, ..Message::default() }; 2]);
        for (number, _) in self.history.messages.iter().enumerate().filter(|(_, message)| message.run == run)
        {
            job.feed_line(self.history.text(number));
        }
        let (status, _) = self.finish(job);
        self.history.messages[known..].iter_mut().for_each(|message| message.is_acknowledged = status == 0);
    }

    fn read(&mut self, reader: &'static str, grant: &Grant, is_durable: bool) {
        let mut job = self
            .spawn(reader, if is_durable { "sub t --no-follow --durable d" } else { "sub t --no-follow" });
        let is_revoked = grant.barred_from.is_some();
        job.excuse(if is_revoked { &[3] } else { &[] });
        let (status, lines) = self.finish(job);
        let reading = grant.reading(reader, is_durable, lines, status);
        self.history.readings.push(match is_revoked {
            true => Reading { may_read: 0..0, ..reading },
            false if is_durable => Reading { owed_from: Some(grant.cursor_owed_from), ..reading },
            false => Reading { owed_from: Some(grant.owed_from), ..reading },
        });
    }
}
