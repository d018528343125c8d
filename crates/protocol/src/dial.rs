//! The calling end of a connection.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use hyper_util::rt::TokioIo;
use prost::Message;
use rustls::pki_types::ServerName;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tokio_stream::Stream;
use tonic::{
    Response, Status, Streaming,
    transport::{Channel, Endpoint},
};
use veilbus_envelope::{
    Context, Error, ErrorKind, Name, Result, error,
    identity::Identity,
    ledger::{Accepted, Ledger},
    signature::{KeyId, Unverified},
    statement::{ChainId, Statement},
    zone::Address,
};

use crate::{
    CONNECTION_WINDOW_BYTES, FRAME_BYTES_MAX, MESSAGE_BYTES_MAX, STREAM_WINDOW_BYTES, from_status, tls,
    wire::{Head, HeadsRequest, ReadyRequest, StatementsRequest, Update, broker_client::BrokerClient},
};

const DIAL_TIME_MAX: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIME_MAX: Duration = Duration::from_secs(15);
/// The limit on a list that is held whole. A full mailbox of the longest letters takes half of it.
const LIST_BYTES_MAX: usize = 512 << 20;
/// What an entry counts for at least, so that a list of empty ones ends too.
const ENTRY_BYTES_MIN: usize = 1 << 10;

/// One connection to one broker. It never reconnects by itself, so `broker` stays true.
#[derive(Clone, Debug)]
pub struct Connection {
    rpc: BrokerClient<Channel>,
    pub broker: KeyId,
    pub address: Address,
    /// By its appointment, which the authority signed.
    pub is_relay: bool,
}

/// Which of a zone's brokers will do.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Any,
    /// One that is no relay.
    Root,
}

impl Connection {
    /// Connects to the first of `addresses` at which a broker of `ledger`'s zone answers and is ready,
    /// or failing that, answers. A broker that calls shows its `appointment`.
    pub async fn dial(
        addresses: &[Address],
        identity: &Arc<Identity>,
        appointment: Option<Bytes>,
        ledger: &Ledger,
        wanted: Wanted,
    ) -> Result<Self> {
        let connector = TlsConnector::from(Arc::new(tls::client(identity, appointment.clone(), ledger)));
        let (mut silent, mut refused, mut unready) = (Vec::new(), None, None);
        for address in addresses {
            let attempt = timeout(DIAL_TIME_MAX, Self::dial_one(address, &connector)).await;
            match attempt.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                Ok(connection) if appointment.is_some() && connection.broker == identity.id() => {
                    refused = Some(error!(Invalid, "the broker at {address} is this one"))
                }
                Ok(connection) if connection.is_relay && wanted == Wanted::Root => {
                    let cause =
                        error!(Denied, "the broker at {address} is a relay, which only serves readers");
                    refused = Some(cause.with_hint("use the address of the zone's main broker"))
                }
                Ok(connection) if Some(address) == addresses.last() || connection.is_ready().await => {
                    return Ok(connection);
                }
                Ok(connection) => unready = Some(connection),
                Err(failure) => match tls::refusal(&failure) {
                    Some(refusal) => refused = Some(refusal.during(format_args!("cannot use {address}"))),
                    None => silent.push(format!("{address} ({failure})")),
                },
            }
        }
        match (unready, refused) {
            // Its first call says what is wrong.
            (Some(connection), _) => Ok(connection),
            (_, Some(refusal)) if silent.is_empty() => Err(refusal),
            _ => Err(Error::new(
                ErrorKind::Unavailable,
                format!("no broker answers at {}", silent.join(" or ")),
            )
            .with_hint("start one with `veilbus broker`, or name another address with `--broker ADDR`")),
        }
    }

    async fn dial_one(address: &Address, connector: &TlsConnector) -> io::Result<Self> {
        let socket = TcpStream::connect(address.as_str()).await?;
        socket.set_nodelay(true)?;
        let stream = connector.connect(ServerName::from(socket.peer_addr()?.ip()), socket).await?;
        let credential = tls::peer(stream.get_ref().1).ok_or(io::ErrorKind::InvalidData)?;
        let (broker, is_relay) = (credential.key.id(), credential.is_relay());
        let mut stream = Some(TokioIo::new(stream));
        let once = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::ConnectionReset)))
        });
        let channel = Endpoint::from_static("http://broker")
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES_MAX)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIME_MAX)
            .connect_with_connector(once)
            .await
            .map_err(io::Error::other)?;
        let rpc = BrokerClient::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX);
        Ok(Self { rpc, broker, address: address.clone(), is_relay })
    }

    /// Any other refusal is left for the call that follows to report.
    async fn is_ready(&self) -> bool {
        let answer = timeout(DIAL_TIME_MAX, self.rpc().ready(ReadyRequest {})).await;
        answer.is_ok_and(|answer| {
            answer.err().is_none_or(|it| from_status(it).kind() != ErrorKind::Unavailable)
        })
    }

    pub fn rpc(&self) -> BrokerClient<Channel> {
        self.rpc.clone()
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
        let confirmation_s = match chain {
            ChainId::Topic(name) => Some(ledger.topic(name).map_or(0, |topic| topic.confirmation_s())),
            _ => None,
        };
        let request = StatementsRequest {
            chain: chain.to_string(),
            newest: newest.unwrap_or_default(),
            confirmation_s,
        };
        let mut pages = self.rpc().statements(request).await.map_err(from_status)?.into_inner();
        while let Some(page) = pages.message().await.map_err(from_status)? {
            for statement in page.statements {
                match ledger.accept_in(chain, statement)? {
                    Some(entry) => entries.push(entry),
                    None => {
                        return Err(error!(
                            Tampered,
                            "the broker sent a statement that does not continue `{chain}`"
                        ));
                    }
                }
            }
            if !page.confirmation.is_empty() {
                entries.extend(ledger.accept_confirmation(page.confirmation)?);
            }
        }
        Ok(())
    }

    /// The last statement of each of the broker's chains, other zones' too, by the chain's name; or `None` if it
    /// is `ledger`'s last. Nothing is verified.
    pub async fn heads(&self, ledger: &Ledger) -> Result<BTreeMap<ChainId, Option<Bytes>>> {
        let chains = ledger.chains().chain(ledger.foreign_chains());
        let known = chains.filter_map(|chain| Some(ledger.last_hash(chain)?.0.to_vec().into())).collect();
        let heads = self.rpc().heads(HeadsRequest { foreign: true, known }).await;
        let named = |Head { newest, foreign, known }| match (&*foreign, &*known) {
            ("", "") => Ok((Unverified::<Statement>::parse(&newest)?.claim.change.chain(), Some(newest))),
            (name, "") => Ok((name.parse()?, Some(newest))),
            (_, name) => Ok((name.parse()?, None)),
        };
        all(heads).await?.into_iter().map(named).collect()
    }

    /// Returns once the broker has stored every update and put it in force.
    pub async fn push(&self, updates: impl Stream<Item = Update> + Send + 'static) -> Result<()> {
        for relay in self.rpc().push(updates).await.map_err(from_status)?.into_inner().late_relays {
            let relay: Name = relay.parse()?;
            tracing::warn!(
                "the relay {relay} has not confirmed the change; it holds there once the relay catches up"
            );
        }
        Ok(())
    }
}

/// Every message of a call's answer, which a broker cannot make endless.
pub async fn all<T: Message + Default>(answer: Result<Response<Streaming<T>>, Status>) -> Result<Vec<T>> {
    let (mut entries, mut list, mut bytes) = (answer.map_err(from_status)?.into_inner(), Vec::new(), 0);
    while let Some(entry) = entries.message().await.map_err(from_status)? {
        bytes += entry.encoded_len().max(ENTRY_BYTES_MIN);
        if bytes > LIST_BYTES_MAX {
            return Err(error!(Tampered, "the broker's list is over {} MiB", LIST_BYTES_MAX >> 20));
        }
        // A copy, since the entry shares its buffer with any unknown fields, which were not counted.
        list.push(T::decode(Bytes::from(entry.encode_to_vec())).context("cannot keep the broker's list")?);
    }
    Ok(list)
}
