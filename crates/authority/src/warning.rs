//! What needs an operator's attention, and stops nothing.

use std::{fmt, ops::Range, time::Duration};

use veilbus_envelope::{Error, Name};
use veilbus_home::show_roughly;

use crate::{Grantee, Unpushed};

/// Something that needs attention, and has stopped nothing. `Display` gives one line for a person.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// The change is saved, but what follows that has failed, as on a full disk. `zone.pub` may be out of date, and a
    /// deleted topic's secrets may still be in the home's files.
    HomeUnfinished(Error),
    /// A grant without history was given to a reader that has history, and keeps it.
    KeepsHistory {
        /// The reader.
        member: Name,
    },
    /// A reader has another policy besides the new one.
    KeepsPolicy {
        /// The reader.
        member: Name,
        /// The policy that it keeps.
        policy: String,
    },
    /// A reader has other fields besides the new ones.
    KeepsFields {
        /// The reader.
        member: Name,
        /// The fields that it keeps.
        fields: Vec<String>,
    },
    /// A team has another grant besides the new one.
    TeamKeepsGrant {
        /// The team.
        team: Name,
    },
    /// Every message meets a policy that looks like a limit.
    PolicyAllowsAll {
        /// The policy.
        policy: String,
    },
    /// An invitation without history leads into a team, whose grants have their own history.
    InvitedTeamsKeepHistory,
    /// The new topic has the attribute lock.
    ExperimentalLock,
    /// The new aggregate topic gives out windows that have readings of one member.
    SinglePublisherWindows,
    /// The home was restored from a backup and lacks an epoch's secret, so a grant starts after that epoch.
    HistoryUnavailable {
        /// The topic.
        topic: Name,
        /// The last epoch whose secret is missing.
        epoch: u64,
    },
    /// The broker asks for keys of an epoch whose secret the home lacks.
    SecretMissing {
        /// The topic.
        topic: Name,
        /// The epoch.
        epoch: u64,
    },
    /// The home lacks the public key to which a link leads.
    LinkKeyMissing {
        /// The topic.
        topic: Name,
        /// The epoch that the link cannot carry.
        epoch: u64,
        /// The downstream zone.
        zone: Name,
    },
    /// The home lacked statements that a copy of it had signed, and has taken them from the broker.
    CaughtUp {
        /// The chain, such as `topic/vitals`.
        chain: String,
        /// The first statement that was missing.
        from_index: u64,
    },
    /// The broker's copy of another zone's chain cannot be taken in.
    ForeignChainUnreadable {
        /// The chain.
        chain: String,
        /// What is wrong with it.
        cause: Error,
    },
    /// The broker has shown a statement that the home cannot take in, as after a fork.
    Outdated(Error),
    /// A change, perhaps another call's, is saved and not in force.
    HeldUp(Error),
    /// Keys of a topic could not be issued for a new broker's home.
    KeysLeftOut(Error),
    /// The main broker could not be told of a new relay.
    RelayUnannounced(Error),
    /// The relay of this name had not confirmed a change when the main broker answered.
    RelayLate(Name),
    /// A member's sync file holds changes that the broker lacks.
    BrokerBehindMember {
        /// The member whom the file is for.
        member: Name,
        /// Why the broker lacks them.
        cause: Error,
    },
    /// This machine's clock and the broker's disagree.
    ClockSkew {
        /// By how much they disagree.
        skew: Duration,
        /// Whether this clock is `ahead of` the broker's or `behind` it.
        direction: &'static str,
    },
    /// This machine's clock has been set while the key server ran.
    ClockJumped {
        /// By how much it was set.
        jump: Duration,
        /// Whether it was set forward.
        is_forward: bool,
    },
    /// The broker says that its store was restored, and the authority has signed a new generation of a log for that.
    NewGeneration {
        /// The topic.
        topic: Name,
        /// The numbers from the end of the restored log to the generation's first. Any message that had one is lost.
        lost: Range<u64>,
    },
    /// The broker says that its store was restored. A key server signs no loss of messages.
    RestoreWaits,
    /// A topic's last signature is dated in the future.
    SignatureInFuture {
        /// The topic.
        topic: Name,
        /// How far in the future it is dated.
        ahead: Duration,
    },
    /// This machine's clock and the broker's disagree on whether an invitation is open.
    InvitationDisputed {
        /// The invitation's identifier.
        invitation: String,
    },
    /// A reader reports that a capsule did not hold the key that its publisher signed.
    Strike {
        /// The reader who reports it.
        reader: String,
        /// The topic.
        topic: Name,
        /// The epoch of the capsule.
        epoch: u64,
        /// The publisher who signed the capsule.
        publisher: Name,
        /// The broker that delivered it.
        broker: String,
    },
    /// An offer was made for a topic whose name this zone uses already.
    OfferWillBeRefused {
        /// The topic.
        topic: Name,
        /// The zone that the offer is for.
        upstream: String,
    },
    /// An accepted offer has no key for the topic, so the link carries nothing until the next sync.
    OfferLacksKey,
    /// A link without history was asked for, but the link exists.
    LinkKeepsHistory,
    /// A new link carries epochs from before the topic had two layers.
    LinkCarriesOneLayer {
        /// The topic.
        topic: Name,
        /// The first epoch with two layers.
        upgraded_in: u64,
    },
    /// A new link cannot carry the epochs from before the topic had two layers.
    LinkOmitsHistory {
        /// The topic.
        topic: Name,
        /// The first epoch with two layers.
        upgraded_in: u64,
        /// Why the link cannot carry the earlier ones.
        obstacle: LinkObstacle,
    },
    /// The allow-list names a topic that the zone does not have.
    AllowsUnknownTopic(Name),
    /// The allow-list names a member or a team that the zone does not have.
    AllowsUnknownGrantee(Grantee),
    /// The allow-list names a member who chose its own name, and so does not cover it.
    AllowsInvitee(Name),
    /// The key server has lost its broker or failed in a round, and starts again.
    KeyServerRetries(Error),
    /// The key server has stopped with changes that are not in force.
    KeyServerLeftWork(Error),
    /// A listing was made without the broker.
    BrokerAway(Error),
    /// A listing shows changes that may not be in force.
    Unpushed(Unpushed),
    /// The broker did not say which publishers and relays are behind.
    ReachUnknown(Error),
    /// A topic of an earlier release has yet to get its second layer.
    UpgradeDue(Name),
    /// By this machine's clock, a topic's last confirmation has a wrong date.
    Misdated {
        /// The topic.
        topic: Name,
        /// Whether the epoch has expired by the confirmations before that one.
        has_expired: bool,
    },
    /// A topic's epoch has expired.
    Expired(Name),
    /// A topic's epoch has spent most of its delivery budget.
    RotationDue(Name),
}

impl Warning {
    /// The next step, where the warning's own line does not give it.
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::UpgradeDue(_) => "the authority runs `veilbus sync`".into(),
            Self::Misdated { .. } => {
                "check this clock and the authority's; once that is right, the authority runs `veilbus sync`"
                    .into()
            }
            Self::Expired(topic) => {
                format!("the authority runs `veilbus sync`, or `veilbus topic rotate {topic}`")
            }
            Self::RotationDue(topic) => format!("the authority runs `veilbus topic rotate {topic}`"),
            _ => return None,
        })
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HomeUnfinished(cause) => write!(
                f,
                "the change is saved, but the home's files are not up to date with it: {cause}; run `veilbus sync` once that is mended"
            ),
            Self::KeepsHistory { member } => write!(
                f,
                "{member} keeps the history that it was granted; only `veilbus revoke` takes it away"
            ),
            Self::KeepsPolicy { member, policy } => {
                write!(f, "{member} also keeps the policy `{policy}`; only `veilbus revoke` takes it away")
            }
            Self::KeepsFields { member, fields } => write!(
                f,
                "{member} also keeps {}; only `veilbus revoke` takes fields away",
                fields.join(", ")
            ),
            Self::TeamKeepsGrant { team } => {
                write!(f, "@{team} keeps its earlier grant too; only `veilbus revoke` takes it away")
            }
            Self::PolicyAllowsAll { policy } => write!(f, "every message meets the policy `{policy}`"),
            Self::InvitedTeamsKeepHistory => write!(
                f,
                "an invitation's choice of no history applies to its grants, and not to what a team is \
                 granted"
            ),
            Self::ExperimentalLock => {
                write!(f, "the attribute lock is experimental, and has no security proof")
            }
            Self::SinglePublisherWindows => {
                write!(f, "with a minimum of one publisher, a window's totals may be one member's readings")
            }
            Self::HistoryUnavailable { topic, epoch } => write!(
                f,
                "this home is older than epoch {epoch} of {topic} and lacks its secret, so new keys \
                 cover only later epochs"
            ),
            Self::SecretMissing { topic, epoch } => write!(
                f,
                "the broker lacks keys of epoch {epoch} of {topic}, and this home lacks its secret; \
                 reissuing a reader's keys moves it past that epoch"
            ),
            Self::LinkKeyMissing { topic, epoch, zone } => write!(
                f,
                "this home lacks the key of the zone {zone} for epoch {epoch} of {topic}; accept a new \
                 offer from it"
            ),
            Self::CaughtUp { chain, from_index } => write!(
                f,
                "this home was behind on `{chain}`, and has caught up from the broker with the \
                 statements from number {from_index} on that a copy of this home signed"
            ),
            Self::ForeignChainUnreadable { chain, cause } => write!(f, "cannot follow `{chain}`: {cause}"),
            Self::Outdated(cause) => write!(f, "{cause}"),
            Self::HeldUp(cause) => write!(f, "{cause}"),
            Self::KeysLeftOut(cause) => write!(f, "{cause}"),
            Self::RelayLate(relay) => veilbus_transport::LateRelay(relay.clone()).fmt(f),
            Self::RelayUnannounced(cause) => write!(
                f,
                "the relay serves nobody until `veilbus sync` has told the main broker of it: {cause}"
            ),
            Self::BrokerBehindMember { member, cause } => {
                write!(f, "{cause}; the broker needs `veilbus sync` before {member} connects to it")
            }
            Self::ClockSkew { skew, direction } => write!(
                f,
                "this machine's clock is {} {direction} the broker's; if it is the wrong one, put it \
                 right and run `veilbus sync`",
                show_roughly(*skew)
            ),
            Self::ClockJumped { jump, is_forward } => write!(
                f,
                "this machine's clock has jumped {} by {}",
                if *is_forward { "forward" } else { "back" },
                show_roughly(*jump)
            ),
            Self::NewGeneration { topic, lost } => write!(
                f,
                "the broker says that it was restored: signed that any messages of {topic} from {} on are lost, and \
                 that its numbers go on at {}",
                lost.start, lost.end
            ),
            Self::RestoreWaits => f.write_str(
                "the broker says that it was restored, and takes no messages; if that is true, run `veilbus sync`, \
                 which signs that the messages after the backup are lost",
            ),
            Self::SignatureInFuture { topic, ahead } => write!(
                f,
                "the last signature for {topic} is dated {} from now, so this machine's clock is wrong \
                 now, or was then",
                show_roughly(*ahead)
            ),
            Self::InvitationDisputed { invitation } => write!(
                f,
                "invitation {invitation} is closed by this machine's clock and open by the broker's, so \
                 its invitees wait until the clocks agree"
            ),
            Self::Strike { reader, topic, epoch, publisher, broker } => write!(
                f,
                "{reader} reports a strike in epoch {epoch} of {topic}, against the publisher \
                 {publisher} or the broker {broker}; that epoch has ended"
            ),
            Self::OfferWillBeRefused { topic, upstream } => {
                write!(f, "this zone has a topic {topic} already, so {upstream} will refuse the offer")
            }
            Self::OfferLacksKey => write!(
                f,
                "the offer was made from an older zone.pub and has no key for this topic, so run `veilbus \
                 sync` here once the file is imported"
            ),
            Self::LinkKeepsHistory => write!(f, "the link exists, and keeps the history that it has"),
            Self::LinkCarriesOneLayer { topic, upgraded_in } => write!(
                f,
                "the epochs of {topic} before {upgraded_in} have one layer, so a broker of the other \
                 zone that tampers could read them; a link without history leaves them out"
            ),
            Self::LinkOmitsHistory { topic, upgraded_in, obstacle } => {
                write!(f, "the link leaves out the epochs of {topic} before {upgraded_in}, since {obstacle}")
            }
            Self::AllowsUnknownTopic(topic) => write!(f, "on the allow-list: there is no topic {topic}"),
            Self::AllowsUnknownGrantee(grantee) => write!(
                f,
                "on the allow-list: there is no {} {grantee}",
                if matches!(grantee, Grantee::Team(_)) { "team" } else { "member" }
            ),
            Self::AllowsInvitee(member) => write!(
                f,
                "on the allow-list: {member} came by invitation and chose that name, so only a team can \
                 stand for it"
            ),
            Self::KeyServerRetries(cause) => write!(f, "{cause}; trying again"),
            Self::KeyServerLeftWork(cause) => {
                write!(f, "the key server has left work for `veilbus sync`: {cause}")
            }
            Self::BrokerAway(cause) => {
                write!(f, "this is what this home knows, and the broker may know more: {cause}")
            }
            Self::Unpushed(unpushed) => write!(f, "{unpushed}"),
            Self::ReachUnknown(cause) => {
                write!(f, "which publishers and relays are behind is unknown: {cause}")
            }
            Self::UpgradeDue(topic) => {
                write!(f, "{topic} has yet to be upgraded, so nothing new can be published to it")
            }
            Self::Misdated { topic, has_expired } => write!(
                f,
                "by this machine's clock the last confirmation of {topic} has a wrong date, so its \
                 publishers {}",
                if *has_expired { "have stopped" } else { "go by an earlier one" }
            ),
            Self::Expired(topic) => {
                write!(f, "the epoch of {topic} has expired, so its publishers have stopped")
            }
            Self::RotationDue(topic) => {
                write!(f, "a rotation of {topic} is due: its epoch has spent most of its deliveries")
            }
        }
    }
}

/// Why a link cannot carry a topic's epochs with one layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkObstacle {
    /// Their re-encryption adds no flooding noise.
    NoFlooding,
    /// They have no hop to spare.
    NoHop,
    /// The offer has no key for their parameter set.
    NoKey,
    /// An earlier link for the same offer left them out.
    LeftOutBefore,
}

impl fmt::Display for LinkObstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoFlooding => "their mode does not flood",
            Self::NoHop => "they have no hop to spare",
            Self::NoKey => "the offer has no key for their parameter set",
            Self::LeftOutBefore => "the first link for this offer left them out",
        })
    }
}
