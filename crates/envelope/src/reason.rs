//! What exactly went wrong, for a program to act on.

/// The particular cause of an [`Error`](crate::Error), within its [`ErrorKind`](crate::ErrorKind).
///
/// Every error of the kind `Tampered` has one. Where the broker reports a fault of its own, such as
/// [`Damaged`](Self::Damaged), the reason is the broker's word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Genuine messages came again, out of order, or from an epoch that had ended.
    Replay,
    /// Messages, or chunks of one, are missing, and neither retention nor the grant explains that.
    Gap,
    /// A capsule did not hold the key that was signed, or is not tried because an earlier one did not.
    Strike,
    /// The reader's key has had all its strikes, and opens nothing until the authority reissues it.
    KeyRetired,
    /// A signature, seal or encoding is wrong, or a signed object turned up where it does not belong.
    Altered,
    /// A disk or a file no longer holds what was stored in it.
    Damaged,
    /// A log or a chain is shorter than it was, or differs from what was read before.
    Rollback,
    /// The authority has signed two different statements for one place in a chain.
    Fork,
    /// The broker sent something that the protocol does not allow at that point.
    ProtocolViolation,
    /// No readings within an aggregate topic's ranges have the totals of this window.
    ImpossibleTotals,
    /// The open window of an aggregate topic has no room for these readings.
    WindowFull,
    /// Another process has written under the same id, so this publisher is stopped.
    Fenced,
    /// The messages that are stored under this id are not the start of this input.
    OtherInput,
    /// The authority has not confirmed the topic's epoch within its expiry, by this machine's clock.
    EpochExpired,
    /// A file belongs to another zone than the home.
    OtherZone,
    /// The broker's disk is down to its reserve, so it takes no messages.
    DiskFull,
    /// The program that was reading the command's standard output has closed it.
    OutputClosed,
}

impl Reason {
    /// The name under which Python and JSON show the reason, such as `key_retired`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Replay => "replay",
            Self::Gap => "gap",
            Self::Strike => "strike",
            Self::KeyRetired => "key_retired",
            Self::Altered => "altered",
            Self::Damaged => "damaged",
            Self::Rollback => "rollback",
            Self::Fork => "fork",
            Self::ProtocolViolation => "protocol_violation",
            Self::ImpossibleTotals => "impossible_totals",
            Self::WindowFull => "window_full",
            Self::Fenced => "fenced",
            Self::OtherInput => "other_input",
            Self::EpochExpired => "epoch_expired",
            Self::OtherZone => "other_zone",
            Self::DiskFull => "disk_full",
            Self::OutputClosed => "output_closed",
        }
    }
}
