//! What a state machine wants its user to know, although nothing has failed yet.

use std::{fmt, time::Duration};

use humantime::format_duration;
use veilbus_envelope::{Error, Name};

/// A line for the log. `Display` gives its text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warning {
    /// Attempts have failed often or for long, and go on. The error is the last attempt's.
    Retrying(Error),
    /// The topic's epoch is past half of its expiry, and the authority has not confirmed it.
    EpochExpiring { topic: Name, left: Duration, diagnosis: String },
    /// The first messages of a named run were stored without a digest, so a repeat cannot be compared with them.
    SkippedUncompared { messages: u64 },
    /// The broker was restored, and lacks this many of the messages that it had acknowledged to this publisher.
    LostInRestore { topic: Name, messages: u64 },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retrying(failure) => write!(f, "{failure}; trying again"),
            Self::EpochExpiring { topic, left, diagnosis } => write!(
                f,
                "publishing to {topic} stops in {} unless the authority confirms its epoch; {diagnosis}",
                format_duration(*left)
            ),
            Self::LostInRestore { topic, messages } => write!(
                f,
                "the broker was restored, and has lost the last {messages} of this publisher's messages to {topic}"
            ),
            Self::SkippedUncompared { messages } => write!(
                f,
                "an older Veilbus stored the first {messages} under this id, so they are skipped without being compared"
            ),
        }
    }
}
