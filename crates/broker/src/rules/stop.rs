//! How a stream ends early.

use veilbus_envelope::{Error, error};
use veilbus_store::Refusal;

#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    /// Nothing is wrong, and the client should open the stream again at once.
    Reopen(&'static str),
    Failed(Error),
}

impl Stop {
    pub const EPOCH_ENDED: Self = Self::Reopen("the epoch has ended");
    pub const GRANT_CHANGED: Self = Self::Reopen("the grant has changed");
}

impl From<Error> for Stop {
    fn from(cause: Error) -> Self {
        Self::Failed(cause)
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::EpochEnded => Self::EPOCH_ENDED,
            Refusal::OutOfTurn => Self::Reopen("the record does not start at the run's next message"),
            Refusal::KeyMissing => Self::Reopen("the broker does not have the batch's key record"),
            Refusal::WindowFull => Self::Reopen("the window has no room for the readings"),
            Refusal::UploadMissing => Self::Failed(
                error!(Gone, "the broker no longer has the earlier chunks of a large message").with_hint(
                    "publish it again; the broker drops an upload whose publisher has been away for too long",
                ),
            ),
        }
    }
}
