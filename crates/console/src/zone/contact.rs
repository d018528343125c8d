//! Whether the broker answers, by asking it every second on a connection that carries nothing else.

use std::{convert::Infallible, pin::pin, time::Duration};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use veilbus_authority::{Timestamp, Viewer};
use veilbus_envelope::{Error, ErrorKind, error};
use veilbus_home::now;
use veilbus_transport::skew_from;

const PROBE_PAUSE: Duration = Duration::from_secs(1);
/// An answer that takes longer may still come, but until it does the broker is not known to work.
const SILENCE_MAX: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq)]
pub enum Contact {
    /// The first question has had no answer yet.
    Untried,
    Up {
        /// Whether the broker's clock differs from this machine's.
        is_skewed: bool,
        is_disk_full: bool,
    },
    Away {
        since: Timestamp,
        cause: Error,
    },
}

impl Contact {
    /// Why a look at the zone would only wait, if it would. A broker that refuses is worth asking: a relay refuses the
    /// authority, and yet shows it the logs.
    pub fn absence(&self) -> Option<&Error> {
        match self {
            Self::Away { cause, .. } if cause.kind() == ErrorKind::Unavailable => Some(cause),
            _ => None,
        }
    }

    fn lost(&self, cause: Error) -> Self {
        match self {
            Self::Away { since, .. } => Self::Away { since: *since, cause },
            _ => Self::Away { since: Timestamp(now().as_secs()), cause },
        }
    }
}

/// Keeps `contact` true, for ever.
pub async fn probe(viewer: &Viewer, contact: &watch::Sender<Contact>) -> Infallible {
    let lose = |cause| {
        let lost = contact.borrow().lost(cause);
        set(contact, lost);
    };
    loop {
        let asked = now();
        let mut question = pin!(viewer.broker_health());
        let answer = match timeout(SILENCE_MAX, &mut question).await {
            Ok(answer) => answer,
            Err(_) => {
                lose(error!(Unavailable, "the broker does not answer"));
                question.await
            }
        };
        match answer {
            Ok(health) => {
                let theirs = Duration::from_millis(health.time_ms);
                let is_skewed = skew_from(theirs, asked..now()).is_some();
                set(contact, Contact::Up { is_skewed, is_disk_full: health.is_disk_full });
            }
            Err(cause) => lose(cause),
        }
        sleep(PROBE_PAUSE).await;
    }
}

fn set(contact: &watch::Sender<Contact>, new: Contact) {
    contact.send_if_modified(|old| std::mem::replace(old, new) != *old);
}
