//! Requests to the authority, which wait at its broker: for grants, to redeem tokens, and to report strikes.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use veilbus_envelope::{
    Digest, ErrorKind, Result, error,
    grant::Rights,
    identity::Identity,
    invitation::InviteToken,
    request::{AuthorityRequest, GrantRequest, RequestBody, Strike, TEXT_BYTES_MAX, VerifiedRequest},
    topic::Topic,
};
use veilbus_home::now;
use veilbus_transport::{Connection, Wanted, all, from_status};
use veilbus_wire::{LettersRequest, PostReply, PostRequest, Verdict, plain};

use crate::client::Client;

/// A shorter word is not taken for the start of an id, which it could match by chance.
const ID_DIGITS_MIN: usize = 6;

/// What a member asks the authority for.
#[derive(Clone, Debug, Default)]
pub struct RequestOptions {
    rights: Rights,
    policy: Option<String>,
    note: String,
    wait: bool,
}

impl RequestOptions {
    /// Nothing yet: add [`Self::publish`], [`Self::subscribe`] or both.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether to ask for the right to publish.
    #[must_use]
    pub fn publish(self, publish: bool) -> Self {
        Self { rights: Rights { publish, ..self.rights }, ..self }
    }

    /// Sets whether to ask for the right to subscribe.
    #[must_use]
    pub fn subscribe(self, subscribe: bool) -> Self {
        Self { rights: Rights { subscribe, ..self.rights }, ..self }
    }

    /// Says which messages of an attribute topic are wanted.
    #[must_use]
    pub fn policy(self, policy: impl Into<String>) -> Self {
        Self { policy: Some(policy.into()), ..self }
    }

    /// Adds a few words for whoever decides. The broker sees them.
    #[must_use]
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }

    /// With `true`, waits for the answer however long it takes.
    #[must_use]
    pub fn wait(self, wait: bool) -> Self {
        Self { wait, ..self }
    }
}

/// What has become of a request or a token, by the broker's word.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// It waits at the broker.
    Pending,
    /// The authority has approved it.
    Approved,
    /// The authority has refused it, for this reason, which may be empty.
    Refused(String),
}

impl Decision {
    fn new(verdict: Option<Verdict>) -> Self {
        match verdict {
            None => Self::Pending,
            Some(Verdict { approved: true, .. }) => Self::Approved,
            Some(Verdict { reason, .. }) => Self::Refused(plain(&reason)),
        }
    }
}

/// One of a member's own requests.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RequestStatus {
    /// What the authority calls it: 64 hexadecimal digits, of which the first few will do.
    pub id: String,
    /// When it was made.
    pub time: SystemTime,
    /// The topic.
    pub topic: String,
    /// Whether it asks to publish.
    pub publish: bool,
    /// Whether it asks to subscribe.
    pub subscribe: bool,
    /// The policy that it asks for.
    pub policy: Option<String>,
    /// The words that went with it.
    pub note: String,
    /// What has become of it.
    pub decision: Decision,
    digest: Digest,
}

impl Client {
    /// Asks the authority for a grant. A running key server gets a moment to approve it.
    ///
    /// The request stays at the broker until it is answered, and replaces an earlier one for the same rights.
    /// One that no approval could grant, such as one for a topic that does not exist, is
    /// [`Invalid`](ErrorKind::Invalid).
    pub async fn request(&self, topic: &str, options: RequestOptions) -> Result<Decision> {
        let RequestOptions { rights, policy, note, wait } = options;
        if !rights.any() || policy.is_some() && !rights.subscribe {
            return Err(error!(Invalid, "ask to publish or to subscribe; a policy goes with the latter"));
        }
        if note.len() + policy.as_ref().map_or(0, String::len) > TEXT_BYTES_MAX {
            return Err(error!(
                Invalid,
                "a request's note and policy may have {TEXT_BYTES_MAX} bytes together"
            ));
        }
        let request = GrantRequest { topic: topic.parse()?, rights, policy, note };
        let signed = sign(AuthorityRequest::Request(request), &self.identity);
        let mut is_repeat = false;
        loop {
            let attempt = || async { post(&self.connection().await?, &signed, is_repeat).await };
            let PostReply { verdict, attended } = self.retrier(wait && is_repeat).retry(attempt).await?;
            if verdict.is_some() || !wait && (is_repeat || !attended) {
                return Ok(Decision::new(verdict));
            }
            is_repeat = true;
        }
    }

    /// This member's requests that the broker still has, oldest first.
    pub async fn requests(&self) -> Result<Vec<RequestStatus>> {
        let attempt =
            || async { all(self.connection().await?.rpc().letters(LettersRequest::default()).await).await };
        let mut requests = Vec::new();
        for stored in self.retrier(false).retry(attempt).await? {
            if let VerifiedRequest { id, time_s, body: RequestBody::Request(request), .. } =
                VerifiedRequest::own(&self.identity, &stored.letter)?
            {
                requests.push(RequestStatus {
                    id: id.to_string(),
                    time: SystemTime::UNIX_EPOCH + Duration::from_secs(time_s),
                    topic: request.topic.to_string(),
                    publish: request.rights.publish,
                    subscribe: request.rights.subscribe,
                    policy: request.policy,
                    note: request.note,
                    decision: Decision::new(stored.verdict),
                    digest: id,
                });
            }
        }
        Ok(requests)
    }

    /// Takes back a pending request of this member's. `id` is its id, the first six or more digits of that, or the name
    /// of a topic on which one request is pending.
    ///
    /// It is [`Invalid`](ErrorKind::Invalid) if the authority has answered already.
    pub async fn withdraw_request(&self, id: &str) -> Result<()> {
        let requests = self.requests().await?;
        let signed = sign(AuthorityRequest::Withdrawal(find(&requests, id)?.digest), &self.identity);
        let attempt = || async { post(&self.connection().await?, &signed, false).await };
        self.retrier(false).retry(attempt).await.map(drop)
    }

    /// The topic as its statements describe it now, or `None` if this member has no grant on it.
    #[doc(hidden)]
    pub async fn granted_topic(&self, name: &str) -> Result<Option<Arc<Topic>>> {
        let name = name.parse()?;
        match self.retrier(false).retry(|| self.topic(&name)).await {
            Ok((_, ledger)) => Ok(ledger.topic(&name).cloned()),
            Err(refusal) if refusal.kind() == ErrorKind::Denied => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Asks to become a member, with a token from `veilbus invite`. It may be repeated.
    ///
    /// While a key server is running this waits for its answer, up to the client's timeout. Otherwise the
    /// card waits at the broker for the authority.
    pub async fn redeem(&self, token: &str) -> Result<Decision> {
        let token: InviteToken = token.parse()?;
        let invitee = Arc::new(token.identity(self.identity.name().clone(), self.identity.zone_key())?);
        let signed = sign(AuthorityRequest::Enrol(self.identity.signed_card()), &invitee);
        let mut retrier = self.retrier(false);
        let attempt = || async {
            let connection = self.dial(&invitee, Wanted::Any).await?;
            let reply = post(&connection, &signed, false).await?;
            Ok((connection, reply))
        };
        let (mut connection, mut reply) = retrier.retry(attempt).await?;
        let began = Instant::now();
        while reply.verdict.is_none() && reply.attended && began.elapsed() < self.timeout {
            match retrier.bound(post(&connection, &signed, true)).await {
                Ok(newer) => reply = newer,
                Err(_) if began.elapsed() >= self.timeout => break,
                Err(_) => (connection, reply) = retrier.retry(attempt).await?,
            }
        }
        Ok(Decision::new(reply.verdict))
    }

    /// Leaves a report of each strike for the authority.
    pub(crate) async fn report_strikes(&self, connection: &Connection, strikes: Vec<Strike>) -> Result<()> {
        for strike in strikes {
            post(connection, &sign(AuthorityRequest::Strike(strike), &self.identity), false).await?;
        }
        Ok(())
    }
}

/// The one pending request that has this id or this topic. Failing that it is the newest answered one, of which the
/// broker says that it is too late.
fn find<'a>(requests: &'a [RequestStatus], word: &str) -> Result<&'a RequestStatus> {
    let digits = word.to_ascii_lowercase();
    let has_id = |it: &RequestStatus| digits.len() >= ID_DIGITS_MIN && it.id.starts_with(&digits);
    let meant = requests.iter().filter(|it| has_id(it) || it.topic == word);
    let pending: Vec<_> = meant.clone().filter(|it| it.decision == Decision::Pending).collect();
    if pending.len() > 1 {
        return Err(error!(Invalid, "{word} could mean {} pending requests", pending.len())
            .with_hint("name one by its id; `veilbus requests list` shows them"));
    }
    let found = pending.first().copied().or(meant.clone().next_back());
    found.ok_or_else(|| {
        error!(Invalid, "no request of yours has the id or the topic {word}")
            .with_hint("`veilbus requests list` shows your requests")
    })
}

fn sign(request: AuthorityRequest, sender: &Identity) -> Bytes {
    request.sign(sender, now().as_micros() as u64)
}

/// Leaves a signed request at the broker. With `wait`, the broker waits a few seconds for the authority's answer.
async fn post(connection: &Connection, signed: &Bytes, wait: bool) -> Result<PostReply> {
    let request = PostRequest { letter: signed.clone(), wait, sender: Bytes::new() };
    connection.rpc().post(request).await.map(tonic::Response::into_inner).map_err(from_status)
}
