//! The calling end of a connection.

use std::{collections::BTreeMap, fmt, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;
use tokio_stream::Stream;
use tonic::{Response, Status, Streaming};
use veilbus_envelope::{
    CLOCK_SKEW_MAX, Context, Name, Result, error,
    identity::Identity,
    ledger::{Accepted, Ledger},
    signature::{KeyId, Unverified},
    statement::{ChainId, Statement},
    zone::Address,
};

use crate::{
    Channel, Dialer, MESSAGE_BYTES_MAX, Traffic, Wanted, from_status,
    grpc::broker_client::BrokerClient,
    wire::{Head, HeadsRequest, ReadyReply, ReadyRequest, StatementsRequest, Update, Want},
};

/// The limit on a list that is held whole. A full mailbox of the longest requests takes half of it.
const LIST_BYTES_MAX: usize = 512 << 20;
/// What an entry counts for at least, so that a list of empty ones ends too.
const ENTRY_BYTES_MIN: usize = 1 << 10;

/// One connection to one broker. It never reconnects by itself, so `broker` stays true.
#[derive(Clone, Debug)]
pub struct Connection {
    pub(crate) channel: Channel,
    pub broker: KeyId,
    pub address: Address,
    /// Whether the broker is a relay, by the appointment that the authority signed.
    pub is_relay: bool,
}

impl Connection {
    /// [`Dialer::dial`], for a caller whose connection has its [`Traffic`] to itself.
    pub async fn dial(
        addresses: &[Address],
        identity: &Arc<Identity>,
        appointment: Option<Bytes>,
        ledger: &Ledger,
        wanted: Wanted,
    ) -> Result<Self> {
        Dialer::new(identity, appointment, ledger, Traffic::default()).dial(addresses, wanted).await
    }

    pub fn rpc(&self) -> BrokerClient<Channel> {
        BrokerClient::new(self.channel.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX)
    }

    pub fn traffic(&self) -> &Traffic {
        &self.channel.traffic
    }

    /// The time since 1970 by the broker's clock, which is only its word.
    pub async fn time(&self) -> Result<Duration> {
        Ok(Duration::from_millis(self.health().await?.time_ms))
    }

    /// The broker's word on its clock and its disk.
    pub async fn health(&self) -> Result<ReadyReply> {
        Ok(self.rpc().ready(ReadyRequest {}).await.map_err(from_status)?.into_inner())
    }

    /// How far the clock `now` is from the broker's at least, in whole seconds, and whether it is "ahead of" that or
    /// "behind" it. It is `None` if they agree, and also if the broker does not answer, which other calls report.
    pub async fn clock_skew(&self, now: fn() -> Duration) -> Option<(Duration, &'static str)> {
        let asked = now();
        let theirs = self.time().await.ok()?;
        skew_from(theirs, asked..now())
    }

    /// Brings one chain of `ledger` up to the broker's, and adds what was new to `entries` as it comes.
    /// `newest` is the last statement of that chain that the caller holds.
    pub async fn catch_up(
        &self,
        ledger: &mut Ledger,
        chain: &ChainId,
        newest: Option<Bytes>,
        entries: &mut Vec<Accepted>,
    ) -> Result<()> {
        let request = StatementsRequest::after(ledger, chain, newest);
        let mut pages = self.rpc().statements(request).await.map_err(from_status)?.into_inner();
        while let Some(page) = pages.message().await.map_err(from_status)? {
            page.accept_into(ledger, chain, entries)?;
        }
        Ok(())
    }

    /// The last statement of each of the broker's chains, other zones' too, by the chain's name; or `None` if it
    /// is `ledger`'s last. With `only`, other chains are left out. Nothing is verified.
    pub async fn heads(
        &self,
        ledger: &Ledger,
        only: Option<&[ChainId]>,
    ) -> Result<BTreeMap<ChainId, Option<Bytes>>> {
        let chains = ledger.chains().chain(ledger.foreign_chains());
        let known = chains.filter_map(|chain| Some(ledger.last_hash(chain)?.0.to_vec().into())).collect();
        let chains = only.into_iter().flatten().map(ChainId::to_string).collect();
        let heads = self.rpc().heads(HeadsRequest { foreign: true, known, chains }).await;
        let named = |Head { newest, foreign, known }| match (&*foreign, &*known) {
            ("", "") => Ok((Unverified::<Statement>::parse(&newest)?.claim.change.chain(), Some(newest))),
            (name, "") => match name.parse()? {
                chain @ ChainId::Foreign(..) => Ok((chain, Some(newest))),
                // Any statement that the zone has signed would otherwise pass for proof of a fork in this chain.
                own => Err(
                    error!(Tampered: ProtocolViolation, "the broker calls `{own}` a chain of another zone"),
                ),
            },
            (_, name) => Ok((name.parse()?, None)),
        };
        let mut heads = all(heads).await?.into_iter().map(named).collect::<Result<BTreeMap<_, _>>>()?;
        heads.retain(|chain, _| only.is_none_or(|only| only.contains(chain)));
        Ok(heads)
    }

    /// Returns once the broker has stored every update and put it in force.
    pub async fn push(&self, updates: impl Stream<Item = Update> + Send + 'static) -> Result<()> {
        self.push_and_ask(updates, |late| tracing::warn!("{late}")).await.map(drop)
    }

    /// Does [`Self::push`], and returns the first epoch of each topic that got keys and still lacks some. Each relay
    /// that has not confirmed the updates goes to `on_late`.
    pub async fn push_and_ask(
        &self,
        updates: impl Stream<Item = Update> + Send + 'static,
        on_late: impl Fn(LateRelay),
    ) -> Result<Vec<Want>> {
        let reply = self.rpc().push(updates).await.map_err(from_status)?.into_inner();
        for relay in reply.late_relays {
            on_late(LateRelay(relay.parse()?));
        }
        Ok(reply.lacking)
    }
}

/// [`Connection::clock_skew`], for a broker that said `theirs` while this machine's clock ran through `call`.
pub fn skew_from(theirs: Duration, call: Range<Duration>) -> Option<(Duration, &'static str)> {
    let nearest = theirs.max(call.start).min(call.end);
    let skew = Duration::from_secs(nearest.abs_diff(theirs).as_secs());
    (skew > CLOCK_SKEW_MAX).then_some((skew, if nearest > theirs { "ahead of" } else { "behind" }))
}

/// A relay that had not confirmed a push when the main broker answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LateRelay(pub Name);

impl fmt::Display for LateRelay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the relay {} has not confirmed the change; it holds there once the relay catches up",
            self.0
        )
    }
}

/// Every message of a call's answer, which a broker cannot make endless.
pub async fn all<T: Message + Default>(answer: Result<Response<Streaming<T>>, Status>) -> Result<Vec<T>> {
    let mut entries = answer.map_err(from_status)?.into_inner();
    let mut list = Vec::new();
    let mut bytes = 0;
    while let Some(entry) = entries.message().await.map_err(from_status)? {
        bytes += entry.encoded_len().max(ENTRY_BYTES_MIN);
        if bytes > LIST_BYTES_MAX {
            return Err(
                error!(Tampered: ProtocolViolation, "the broker's list is over {} MiB", LIST_BYTES_MAX >> 20),
            );
        }
        // A copy, since the entry shares its buffer with any unknown fields, which were not counted.
        list.push(T::decode(Bytes::from(entry.encode_to_vec())).context("cannot keep the broker's list")?);
    }
    Ok(list)
}
