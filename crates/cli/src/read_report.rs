//! Reporting what a reader was not given, and what that makes of the exit status.

use std::ops::Range;

use veilbus_client::Event;
use veilbus_envelope::{Error, ErrorKind, Reason, Result, error};

use crate::{
    report::{self, count, say},
    values::show_size,
};

/// The report of one read. Give it every event that is no message or window, and end with [`Self::verdict`].
#[derive(Default)]
pub struct ReadReport {
    /// How many faults have been reported.
    faults: u64,
    first_reason: Option<Reason>,
    /// How many payloads reached standard output only in part.
    cut_short: u64,
    unopened: Option<Unopened>,
}

/// The messages of a sealed stream for which the home has no key.
struct Unopened {
    messages: u64,
    first_cause: Error,
}

impl ReadReport {
    pub fn note(&mut self, event: Event) {
        match event {
            Event::Rejected { seqs, cause } if cause.kind() == ErrorKind::Denied => {
                let unopened = self.unopened.get_or_insert(Unopened { messages: 0, first_cause: cause });
                unopened.messages += seqs.end - seqs.start;
            }
            Event::Rejected { seqs, cause } if seqs.is_empty() => self.fault(&cause),
            Event::Rejected { seqs, cause } => {
                self.fault(&cause.during(format_args!("skipped {}", range(&seqs))))
            }
            Event::Expired { seqs } => say(format_args!("warning: retention has removed {}", range(&seqs))),
            Event::Lost { seqs } => say(format_args!(
                "warning: the broker was restored: any messages from {} on are lost, and the numbers go on at {}",
                seqs.start, seqs.end
            )),
            Event::Repeated { seqs } => {
                say(format_args!("warning: left out {}, published again after a restore", range(&seqs)))
            }
            Event::NotGranted { seqs } => say(format_args!(
                "warning: your grant does not cover {}, or the topic was deleted since",
                range(&seqs)
            )),
            Event::Incomplete { publisher, bytes } => say(format_args!(
                "warning: a large message of {publisher} is incomplete, at {}; it is delivered if it is \
                 finished",
                show_size(bytes)
            )),
            _ => {}
        }
    }

    /// Reports a large payload that cannot be had. Any other failure is given back.
    pub fn note_incomplete(&mut self, cause: Error, was_streamed: bool) -> Result<()> {
        self.cut_short += u64::from(was_streamed);
        match cause.kind() {
            ErrorKind::Tampered => self.fault(&cause),
            ErrorKind::Gone => say(format_args!("warning: {cause}")),
            _ => return Err(cause),
        }
        Ok(())
    }

    pub fn fault(&mut self, cause: &Error) {
        self.faults += 1;
        self.first_reason = self.first_reason.or(cause.reason());
        report::failure(cause);
    }

    /// Tampering outranks however else the reading `ended`.
    pub fn verdict(self, ended: Result<()>) -> Result<()> {
        let ended = ended.and(self.check_complete());
        if self.faults == 0 {
            return ended;
        }
        if let Err(cause) = ended
            && !report::is_closed_output(&cause)
        {
            report::failure(&cause);
        }
        Err(error!(Tampered, "tampering or damage was detected: {} above", count(self.faults, "fault"))
            .with_reason(self.first_reason.unwrap_or(Reason::Altered))
            .with_hint(
                "every message that got through is genuine; tell the authority, and whoever stored or \
                 carried the records",
            ))
    }

    fn check_complete(&self) -> Result<()> {
        if let Some(Unopened { messages, first_cause }) = &self.unopened {
            return Err(first_cause
                .clone()
                .during(format_args!("cannot open {}", count(*messages, "message"))));
        }
        if self.cut_short > 0 {
            return Err(error!(Gone, "the output holds only part of {}", count(self.cut_short, "message"))
                .with_hint("`--out-dir` writes each message whole or not at all"));
        }
        Ok(())
    }
}

fn range(seqs: &Range<u64>) -> String {
    match seqs.end - seqs.start {
        1 => format!("message {}", seqs.start),
        _ => format!("messages {} to {}", seqs.start, seqs.end - 1),
    }
}
