//! Requests to the authority: what members, invitees and downstream zones ask of it. They wait at its broker,
//! which can drop or repeat one and forge none.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Digest, Name, Result, ZoneId,
    codec::{self, Kind, Object},
    error,
    grant::Rights,
    identity::{Card, Identity},
    ledger::Ledger,
    link::LinkTarget,
    lock::EpochKey,
    signature::{KeyId, Unverified, VerifyingKey},
};

/// The limit on a request's note and policy together.
pub const TEXT_BYTES_MAX: usize = 8 << 10;
/// The limit on a signed request, which has room for that text or for a card.
const SIGNED_BYTES_MAX: usize = 16 << 10;

/// What the sender of a request signs.
#[derive(Serialize, Deserialize)]
struct SignedRequest {
    zone: ZoneId,
    sender: KeyId,
    time_us: u64,
    request: AuthorityRequest,
}

impl Object for SignedRequest {
    const KIND: Kind = Kind::AuthorityRequest;
    const NOUN: &'static str = "letter";
}

/// What a member or an invitee sends to the authority.
#[derive(Serialize, Deserialize)]
pub enum AuthorityRequest {
    Request(GrantRequest),
    Strike(Strike),
    /// An invitee's card, signed by its owner. The request is signed with the token.
    Enrol(Bytes),
    /// Takes back the sender's request with this id. The broker acts on it, and does not keep it.
    Withdrawal(Digest),
}

/// A member's request for a grant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantRequest {
    pub topic: Name,
    pub rights: Rights,
    pub policy: Option<String>,
    pub note: String,
}

/// A reader's word that a capsule did not hold the key that its publisher signed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Strike {
    pub topic: Name,
    pub epoch: u64,
    pub publisher: KeyId,
    pub broker: KeyId,
}

impl AuthorityRequest {
    pub fn sign(self, sender: &Identity, time_us: u64) -> Bytes {
        let signed = SignedRequest { zone: sender.zone_id(), sender: sender.id(), time_us, request: self };
        sender.signing_key().sign(&signed)
    }
}

/// A request whose sender may write it, and did.
pub struct VerifiedRequest {
    pub id: Digest,
    /// The id of the member, invitation or downstream zone that sent the request.
    pub sender: KeyId,
    /// When the request was made, by the sender's clock; 0 for a link's key.
    pub time_s: u64,
    pub body: RequestBody,
}

/// What a verified request asks for or reports.
pub enum RequestBody {
    Request(GrantRequest),
    Strike(Strike),
    Enrol(Card),
    /// The key to which the link of this topic should lead from now on.
    LinkKey(Name, LinkTarget),
    /// The id of the request that its sender takes back.
    Withdrawal(Digest),
}

impl VerifiedRequest {
    /// Checks that `sender` signed the request, and may send one of its kind.
    pub fn verify(ledger: &Ledger, sender: KeyId, bytes: &[u8]) -> Result<Self> {
        if Kind::EpochKey.marks(bytes) {
            return Self::verify_link_key(ledger, sender, bytes);
        }
        if bytes.len() > SIGNED_BYTES_MAX {
            return Err(error!(Invalid, "the letter is over {SIGNED_BYTES_MAX} bytes"));
        }
        let signed = Unverified::<SignedRequest>::parse(bytes)?;
        let roster = ledger.roster();
        let key = match signed.claim.request {
            AuthorityRequest::Enrol(_) => roster.invitations.get(&sender).map(|invited| &invited.terms.key),
            _ if sender == ledger.id().key_id() => Some(ledger.key()),
            _ => roster.card(&sender).map(|card| &card.verifying),
        };
        let key = key.filter(|_| signed.claim.zone == ledger.id() && signed.claim.sender == sender);
        Self::open(signed, key.ok_or_else(|| error!(Denied, "its sender may not write this letter"))?)
    }

    /// A downstream zone's request is the signed key of its new epoch, which names the zone that it follows.
    fn verify_link_key(ledger: &Ledger, sender: KeyId, bytes: &[u8]) -> Result<Self> {
        let signed = Unverified::<EpochKey>::parse(bytes)?;
        let id = signed.digest;
        let claimed = &signed.claim.label;
        let no_link = || error!(Denied, "that zone has no link to {}", claimed.topic);
        if claimed.holder.publisher != Some(ledger.id().key_id()) {
            return Err(no_link());
        }
        let topic = ledger.topic(&claimed.topic).ok_or_else(no_link)?;
        let link = topic.link_of(&sender).ok_or_else(no_link)?;
        let EpochKey { label, public_key } = signed.verify(&link.key)?;
        let target = LinkTarget { epoch: label.epoch, public_key };
        topic.check_next_key(link, &target)?;
        Ok(Self { id, sender, time_s: 0, body: RequestBody::LinkKey(label.topic, target) })
    }

    /// Reads a request that `sender` wrote itself.
    pub fn own(sender: &Identity, bytes: &[u8]) -> Result<Self> {
        Self::open(Unverified::parse(bytes)?, sender.signing_key().public())
    }

    fn open(signed: Unverified<SignedRequest>, key: &VerifyingKey) -> Result<Self> {
        let id = signed.digest;
        let SignedRequest { time_us, request, .. } = signed.verify(key)?;
        let body = match request {
            AuthorityRequest::Request(request) if request.rights.any() => RequestBody::Request(request),
            AuthorityRequest::Request(_) => return Err(error!(Invalid, "the request asks for nothing")),
            AuthorityRequest::Strike(strike) => RequestBody::Strike(strike),
            AuthorityRequest::Enrol(card) => RequestBody::Enrol(Card::from_signed(&card)?),
            AuthorityRequest::Withdrawal(request) => RequestBody::Withdrawal(request),
        };
        Ok(Self { id, sender: key.id(), time_s: time_us / 1_000_000, body })
    }

    /// A sender's requests with the same slot are about the same thing, and the later replaces the earlier.
    pub fn slot(&self) -> Digest {
        match &self.body {
            RequestBody::Request(request) => slot(&(0_u8, &request.topic, request.rights)),
            RequestBody::Strike(strike) => slot(&(1_u8, strike)),
            RequestBody::Enrol(card) => slot(&(2_u8, card.id())),
            RequestBody::LinkKey(topic, _) => link_key_slot(topic),
            RequestBody::Withdrawal(request) => slot(&(4_u8, request)),
        }
    }
}

/// The [slot](VerifiedRequest::slot) of a downstream zone's key for its link of this topic.
pub fn link_key_slot(topic: &Name) -> Digest {
    slot(&(3_u8, topic))
}

fn slot(subject: &impl Serialize) -> Digest {
    let mut what = Vec::new();
    codec::append(subject, &mut what);
    Digest::of("veilbus 1 letter slot", &[&what])
}
