//! Reporting what a reader was not given, and what that makes of the exit status.

use std::ops::Range;

use veilbus_client::Event;
use veilbus_envelope::{Error, ErrorKind, Result, error};

use crate::{
    report::{self, count, say},
    values::show_size,
};

#[derive(Default)]
pub struct Troubles {
    faults: u64,
    /// Payloads of which retention let only the beginning reach standard output.
    cut_short: u64,
    /// Messages of a sealed stream that the home has no key for, and why.
    locked: Option<(u64, Error)>,
}

impl Troubles {
    pub fn note(&mut self, event: Event) {
        match event {
            Event::Rejected { seqs, cause } if cause.kind() == ErrorKind::Denied => {
                self.locked.get_or_insert((0, cause)).0 += seqs.end - seqs.start
            }
            Event::Rejected { seqs, cause } if seqs.is_empty() => self.fault(&cause),
            Event::Rejected { seqs, cause } => {
                self.fault(&cause.during(format_args!("skipped {}", range(&seqs))))
            }
            Event::Expired { seqs } => say(format_args!("warning: retention has removed {}", range(&seqs))),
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
        report::failure(cause);
    }

    /// Tampering outranks however else the reading `ended`.
    pub fn verdict(self, ended: Result<()>) -> Result<()> {
        let locked = self
            .locked
            .map(|(number, cause)| cause.during(format_args!("cannot open {}", count(number, "message"))));
        let ended = ended.and(locked.map_or(Ok(()), Err));
        let ended = ended.and(match self.cut_short {
            0 => Ok(()),
            cut => Err(error!(Gone, "the output holds only part of {}", count(cut, "message"))
                .with_hint("`--out-dir` writes each message whole or not at all")),
        });
        if self.faults == 0 {
            return ended;
        }
        if let Some(cause) = ended.err().filter(|cause| !report::is_closed_output(cause)) {
            report::failure(&cause);
        }
        Err(error!(Tampered, "tampering or damage was detected: {} above", count(self.faults, "fault"))
            .with_hint(
                "every message that got through is genuine; tell the authority, and whoever stored or \
                 carried the records",
            ))
    }
}

fn range(seqs: &Range<u64>) -> String {
    match seqs.end - seqs.start {
        1 => format!("message {}", seqs.start),
        _ => format!("messages {} to {}", seqs.start, seqs.end - 1),
    }
}
