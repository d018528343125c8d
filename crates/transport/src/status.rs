//! Errors across the wire.
//!
//! A status's code gives the kind, and its message has the cause and the hint. The reason and the remedy go in its
//! metadata, where a peer that does not know them passes over them.

use tonic::{Code, Status, metadata::MetadataValue};
use veilbus_envelope::{Error, ErrorKind, Reason, Remedy};
use veilbus_wire::plain;

const HINT: &str = "\nhint: ";
const REASON_KEY: &str = "veilbus-reason";
const REMEDY_KEY: &str = "veilbus-remedy";

/// The reasons for which a broker's word is taken: those about the broker itself, or about the request. What only a
/// reader can find, such as a replay or a strike, is not among them.
const REASONS: [Reason; 4] = [Reason::Altered, Reason::Damaged, Reason::ProtocolViolation, Reason::Rollback];

/// The remedies that a broker gives with an answer. Any other reaches the caller as the text of its hint.
const REMEDIES: [(&str, Remedy); 2] =
    [("start_broker", Remedy::StartBroker), ("use_new_broker", Remedy::UseNewBroker)];

/// The status with which a broker answers. A failure of its own, such as a full disk, asks the client to try again.
pub fn to_status(error: Error) -> Status {
    let code = match error.kind() {
        ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::Denied => Code::PermissionDenied,
        ErrorKind::Tampered => Code::DataLoss,
        ErrorKind::Gone => Code::NotFound,
        _ => Code::Unavailable,
    };
    let mut status = match error.hint() {
        Some(hint) => Status::new(code, format!("{error}{HINT}{hint}")),
        None => Status::new(code, error.to_string()),
    };
    let reason = match error.reason() {
        // A status proves nothing against the authority. It can only say that the broker's chain differs.
        Some(Reason::Fork) => Some(Reason::Rollback),
        other => other,
    };
    if let Some(reason) = reason {
        status.metadata_mut().insert(REASON_KEY, MetadataValue::from_static(reason.name()));
    }
    if let Some((name, _)) = REMEDIES.iter().find(|(_, remedy)| Some(remedy) == error.remedy()) {
        status.metadata_mut().insert(REMEDY_KEY, MetadataValue::from_static(name));
    }
    status
}

/// The error that a broker's status stands for. One of the kind `Tampered` always has a reason, which is
/// [`Reason::Damaged`] unless the broker gives another that it is entitled to.
pub fn from_status(status: Status) -> Error {
    let kind = match status.code() {
        Code::InvalidArgument => ErrorKind::Invalid,
        Code::PermissionDenied => ErrorKind::Denied,
        Code::DataLoss => ErrorKind::Tampered,
        Code::NotFound => ErrorKind::Gone,
        // This is how a message is refused for its size, and another attempt would fare no better.
        Code::OutOfRange => {
            let cause = Error::new(ErrorKind::Invalid, plain(status.message()));
            return cause.during("a message between client and broker is over its limit");
        }
        Code::Unimplemented => {
            return Error::new(ErrorKind::Failed, "the broker does not know this call")
                .with_hint("upgrade the broker");
        }
        _ => ErrorKind::Unavailable,
    };
    let mut error = match status.message().split_once(HINT) {
        Some((cause, hint)) => Error::new(kind, plain(cause)).with_hint(plain(hint)),
        None if std::error::Error::source(&status).is_some() => {
            Error::new(kind, "the connection to the broker broke")
        }
        None => Error::new(kind, plain(status.message())),
    };
    if kind == ErrorKind::Tampered {
        let stated = REASONS.into_iter().find(|reason| has_entry(&status, REASON_KEY, reason.name()));
        error = error.with_reason(stated.unwrap_or(Reason::Damaged));
    } else if kind == ErrorKind::Unavailable && has_entry(&status, REASON_KEY, Reason::Rollback.name()) {
        // A restored broker waits for its authority, and the caller reports a rollback if it gives up first.
        error = error.with_reason(Reason::Rollback);
    }
    if kind == ErrorKind::Unavailable && has_entry(&status, REASON_KEY, Reason::DiskFull.name()) {
        error = error.with_reason(Reason::DiskFull);
    }
    if let Some((_, remedy)) = REMEDIES.iter().find(|(name, _)| has_entry(&status, REMEDY_KEY, name)) {
        error = error.with_remedy(remedy.clone());
    }
    error
}

fn has_entry(status: &Status, key: &str, value: &str) -> bool {
    status.metadata().get(key).is_some_and(|stated| stated == value)
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::error;

    use super::*;

    /// The error that a caller makes of `status`, after it has been through HTTP's headers.
    fn received(status: Status) -> Error {
        let response = status.into_http::<()>();
        from_status(Status::from_header_map(response.headers()).unwrap())
    }

    fn claiming(code: Code, key: &'static str, name: &'static str) -> Status {
        let mut status = Status::new(code, "cause\nhint: step");
        status.metadata_mut().insert(key, MetadataValue::from_static(name));
        status
    }

    #[test]
    fn a_brokers_own_reasons_and_remedies_arrive_whole() {
        for reason in REASONS {
            let sent = error!(Tampered, "cause").with_reason(reason).with_hint("step");
            assert_eq!(received(to_status(sent.clone())), sent);
        }
        for (_, remedy) in REMEDIES {
            let sent = error!(Denied, "cause").with_remedy(remedy);
            assert_eq!(received(to_status(sent.clone())), sent);
        }
    }

    #[test]
    fn a_full_disk_keeps_its_reason_and_is_worth_another_attempt() {
        let sent = to_status(error!(Failed: DiskFull, "cause"));
        assert_eq!(received(sent), error!(Unavailable: DiskFull, "cause"));
    }

    #[test]
    fn a_broker_cannot_claim_what_only_a_reader_can_find() {
        for reason in
            [Reason::Strike, Reason::KeyRetired, Reason::Replay, Reason::Gap, Reason::ImpossibleTotals]
        {
            let sent = to_status(error!(Tampered, "cause").with_reason(reason));
            assert_eq!(received(sent).reason(), Some(Reason::Damaged));
        }
        for name in ["strike", "fork", "window_full", "unheard_of", ""] {
            assert_eq!(received(claiming(Code::DataLoss, REASON_KEY, name)).reason(), Some(Reason::Damaged));
        }
        assert_eq!(received(to_status(error!(Tampered: Fork, "cause"))).reason(), Some(Reason::Rollback));
    }

    #[test]
    fn a_reason_of_another_kind_and_an_unknown_remedy_are_ignored() {
        let plain = error!(Denied, "cause").with_hint("step");
        assert_eq!(received(claiming(Code::PermissionDenied, REASON_KEY, "rollback")), plain);
        assert_eq!(received(claiming(Code::PermissionDenied, REMEDY_KEY, "allow_gaps")), plain);
    }

    #[test]
    fn a_peer_that_knows_no_metadata_has_the_kind_the_cause_and_the_hint() {
        let sent = to_status(error!(Tampered: Rollback, "cause").with_remedy(Remedy::UseNewBroker));
        assert_eq!(sent.code(), Code::DataLoss);
        assert_eq!(sent.message(), format!("cause\nhint: {}", Remedy::UseNewBroker.hint()));
        let without_metadata = received(Status::data_loss("cause\nhint: step"));
        assert_eq!(without_metadata, error!(Tampered: Damaged, "cause").with_hint("step"));
    }
}
