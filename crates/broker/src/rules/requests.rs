//! Requests to the authority, which wait in the main broker's store until it answers them.

use std::sync::Arc;

use bytes::Bytes;
use veilbus_envelope::{
    Digest, Name, Result, error,
    link::Link,
    lock::EpochKey,
    request::{RequestBody, VerifiedRequest, link_key_slot},
    signature::{KeyId, Unverified},
};
use veilbus_store::{Answer, Posted, Store, Withdrawal};
use veilbus_wire::{AnswerRequest, Letter, Verdict};

use super::caller::{Caller, CallerKind};
use crate::compute::Compute;

/// How many unanswered requests one sender may have. An invitation may have this many more than its uses.
const QUOTA: u64 = 64;

/// The part of the broker that keeps requests to the authority.
pub struct AuthorityRequests {
    store: Arc<Store>,
    compute: Compute,
    /// A policy can take a large part of a second to compile, which must delay no delivery.
    policies: Compute,
}

/// What became of a request that was posted.
pub enum Posting {
    /// The statements in force answer it, or it was a withdrawal.
    Decided(Verdict),
    /// It is in the store under this identifier.
    Stored(Digest),
}

impl AuthorityRequests {
    pub(super) fn new(store: &Arc<Store>, compute: &Compute) -> Self {
        Self { store: store.clone(), compute: compute.clone(), policies: compute.aside() }
    }

    /// The sender that a caller speaks for. A relay names one of its own callers, and a request's signature shows
    /// whether it speaks truly.
    pub fn sender(caller: &Caller, named: &[u8]) -> KeyId {
        if caller.kind == CallerKind::Relay {
            Digest(named.try_into().unwrap_or_default())
        } else {
            caller.id
        }
    }

    /// Checks a signed request and stores it, unless the statements in force answer it. A withdrawal is carried out.
    pub async fn post(&self, sender: KeyId, signed: Bytes) -> Result<Posting> {
        let request = self.verify(sender, signed.clone()).await?;
        if let RequestBody::Withdrawal(id) = request.body {
            self.withdraw(request.sender, id).await?;
            return Ok(Posting::Decided(Verdict { approved: true, reason: String::new() }));
        }
        let ledger = self.store.ledger();
        let mut quota = QUOTA;
        if let RequestBody::Enrol(card) = &request.body
            && let Some(invited) = ledger.roster().invitations.get(&request.sender)
        {
            if ledger.roster().card(&card.id()).is_some() {
                return Ok(Posting::Decided(Verdict { approved: true, reason: String::new() }));
            }
            // The authority checks this again, so the broker refuses only what has expired for certain.
            if let Some(closure) = invited.closure(self.store.clock().reached().as_secs()) {
                let reason = format!("the invitation is {closure}");
                return Ok(Posting::Decided(Verdict { approved: false, reason }));
            }
            quota = quota.saturating_add(invited.terms.uses - invited.used);
        }
        // A zone has a request for each of its links at most, and posts one only while it is needed.
        let is_link = matches!(request.body, RequestBody::LinkKey(..));
        if is_link {
            quota = u64::MAX;
        }
        match self.store.post(&request, signed, quota, is_link).await? {
            Posted::New | Posted::Known => Ok(Posting::Stored(request.id)),
            Posted::OverQuota => Err(error!(Denied, "{quota} such letters already wait for the authority")
                .with_hint("ask it to answer those first")),
        }
    }

    /// The authority's answer to a stored request, if it has given one.
    pub async fn verdict_on(&self, id: Digest) -> Result<Option<Verdict>> {
        Ok(self.store.answer_to(id).await?.map(verdict))
    }

    /// Whether a key that is newer than the link's waits for the authority. One may stay after a re-key by hand.
    pub async fn is_rekey_due(&self, topic: &Name, link: &Link) -> Result<bool> {
        let Some(signed) = self.store.unanswered(link.key.id(), link_key_slot(topic)).await? else {
            return Ok(false);
        };
        // The key was verified when it was posted.
        let key = Unverified::<EpochKey>::parse(&signed);
        Ok(key.is_ok_and(|key| key.claim.label.epoch > link.newest_epoch()))
    }

    /// The requests of `sender`. The authority gets those of everyone.
    pub async fn list(&self, caller: &Caller, sender: KeyId) -> Result<Vec<Letter>> {
        let only_of = (caller.kind != CallerKind::Authority).then_some(sender);
        let mut requests = Vec::new();
        for stored in self.store.requests(only_of).await? {
            requests.push(Letter {
                id: stored.id,
                sender: stored.sender.0.to_vec().into(),
                letter: stored.body,
                verdict: stored.answer.map(verdict),
            });
        }
        Ok(requests)
    }

    pub async fn answer(&self, answer: AnswerRequest) -> Result<()> {
        let Verdict { approved, reason } = answer.verdict.unwrap_or_default();
        self.store.answer(answer.ids, Answer { is_approved: approved, reason }).await
    }

    async fn withdraw(&self, sender: KeyId, id: Digest) -> Result<()> {
        match self.store.withdraw(sender, id).await? {
            Withdrawal::Done => Ok(()),
            Withdrawal::TooLate { is_approved } => {
                let answer = if is_approved { "approved" } else { "denied" };
                Err(error!(Invalid, "it is too late to withdraw the request: the authority has {answer} it"))
            }
            Withdrawal::Unknown => Err(error!(Invalid, "the broker has no such request of yours")),
        }
    }

    /// Checks the signature, and that a request for a grant could be approved.
    async fn verify(&self, sender: KeyId, signed: Bytes) -> Result<VerifiedRequest> {
        let ledger = self.store.ledger();
        let request = self.compute.run(move || VerifiedRequest::verify(&ledger, sender, &signed)).await?;
        if let RequestBody::Request(asked) = &request.body {
            let pool = if asked.policy.is_some() { &self.policies } else { &self.compute };
            let asked = asked.clone();
            let ledger = self.store.ledger();
            pool.run(move || asked.check_grantable(&ledger, &sender)).await?;
        }
        Ok(request)
    }
}

fn verdict(answer: Answer) -> Verdict {
    Verdict { approved: answer.is_approved, reason: answer.reason }
}
