//! The command's wording of next steps. No library names a flag, so all such hints are here, or for
//! the authority's commands in [`wording`].

use veilbus_envelope::{Error, Remedy};

use crate::admin::wording;

/// What went wrong, for a user of the command.
pub fn cause(error: &Error) -> String {
    match error.remedy() {
        Some(remedy @ Remedy::ChooseHops(_)) => with_flags(remedy),
        Some(Remedy::Admin(remedy)) => wording::cause(remedy).unwrap_or_else(|| error.to_string()),
        _ => error.to_string(),
    }
}

/// The next step after `error`, for a user of the command.
pub fn hint(error: &Error) -> Option<String> {
    match error.remedy() {
        // The command's wording of the cause has the limits in it.
        Some(Remedy::ChooseHops(_)) => None,
        Some(Remedy::Admin(remedy)) if wording::cause_has_hint(remedy) => None,
        Some(remedy) => Some(with_flags(remedy)),
        None => error.hint().map(str::to_owned),
    }
}

fn with_flags(remedy: &Remedy) -> String {
    match remedy {
        Remedy::Admin(remedy) => wording::hint(remedy),
        Remedy::SendFewerReadings => {
            "send fewer in each window, or use a topic with a higher `--max-readings`".into()
        }
        Remedy::UseAggregateTopic => "readings need a topic that was created with `--lock aggregate`".into(),
        Remedy::CheckBroker => "check the broker, or allow longer with `--timeout`".into(),
        Remedy::UseAttributeTopic => {
            "use a header, or a topic that was created with `--lock attribute`".into()
        }
        Remedy::SendReadings => "send them to the broker with `veilbus pub --values` or `--csv`".into(),
        Remedy::SyncKeys => {
            "if you have a grant, run `veilbus sync` here while a broker is in reach, or take in the \
                 authority's `veilbus sync --out FILE --for MEMBER` with `veilbus sync --in FILE`"
                .into()
        }
        Remedy::ReportStrike { topic, reader } => format!(
            "tell the authority; once the fault is found, `veilbus topic rotate {topic} --reissue {reader}` \
             gives you new keys"
        ),
        Remedy::UploadStream => {
            "have the publisher upload the stream with `veilbus pub --sealed`, and read it with \
                 `veilbus sub`"
                .into()
        }
        Remedy::AllowGaps => "upload a whole copy, or give those up for good with `--allow-gaps`".into(),
        Remedy::AllowOldEpoch => {
            "`--allow-old-epoch` stores it, marked late; a reader revoked since could open it with \
                 the broker's help"
                .into()
        }
        Remedy::UseNewBroker => {
            "use the zone's new broker; `--broker ADDR` names it if its address has changed".into()
        }
        Remedy::UseNewDurableName => {
            "subscribe under a new durable name, with `--from` if you know where".into()
        }
        Remedy::CheckHomePath => {
            "name yours with `--home DIR`, or make one with `veilbus join` or `veilbus authority \
                 init`"
                .into()
        }
        Remedy::CarryKeysFrom(missing) => {
            let options: Vec<_> =
                missing.iter().map(|(topic, epoch)| format!("--keys-from {topic}:{epoch}")).collect();
            format!(
                "carry another, from `veilbus sync --out FILE {}` in the authority's home",
                options.join(" ")
            )
        }
        Remedy::UseTopicWithPolicies => "policies need a topic with `--lock attribute`".into(),
        Remedy::NamePolicy => "give one with `--policy`, or name a reader with `--member`".into(),
        Remedy::ChooseOtherPort => "choose another port with `--listen`".into(),
        Remedy::ListDevices => {
            "list the devices and their passwords with `--users FILE` or `--passwords FILE`".into()
        }
        Remedy::ServeDevicesOverTls => {
            "add `--tls-cert FILE --tls-key FILE`, or accept that with `--allow-plaintext`".into()
        }
        Remedy::NarrowTotals => "narrow `--range`, or lower `--max-readings`".into(),
        Remedy::KeepWithinRange => "a field's range is set by `veilbus topic create --range`".into(),
        Remedy::CreateWithHops => {
            "an aggregate topic gets its `--hops` when it is created; the others cannot be linked".into()
        }
        Remedy::ChooseHops(max) => {
            format!("no parameter set meets --hops: a capsule takes at least 1 and at most {max}")
        }
        Remedy::UseEmbeddedStore => "leave out `--store`".into(),
        Remedy::UseClusterStore(home) => format!(
            "name that store, as in `--store nats://HOST:PORT`, or bring the zone back with `veilbus store \
             copy nats://HOST:PORT {home}`"
        ),
        Remedy::CopyFromCluster(home) => {
            format!("name that store, as in `veilbus store copy nats://HOST:PORT TO --home {home}`")
        }
        Remedy::CheckStoreAndHome => "check the URL and `--home`".into(),
        Remedy::ReachNatsOverTls => {
            "write tls://HOST:PORT or add `--nats-ca FILE`, or accept that with `--allow-plaintext`".into()
        }
        Remedy::EnableJetStream => "start nats-server with `--jetstream`".into(),
        Remedy::UseFewerReplicas => "leave out `--replicas`, or run a cluster of that many servers".into(),
        Remedy::UseTopicRetention => "remove it, and limit topics with `veilbus topic set --retain`".into(),
        Remedy::OpenOtherHome => "name the right one with `--home DIR`".into(),
        Remedy::GivePassphrase => {
            "give it with `--passphrase-file FILE` or VEILBUS_PASSPHRASE, or run this on a terminal".into()
        }
        Remedy::StartBroker => {
            "start one with `veilbus broker`, or name another address with `--broker ADDR`".into()
        }
    }
}
