//! A subscription's decisions: what to ask each broker for, when it has ended, and what an acknowledgement saves.

use std::{collections::VecDeque, fmt, sync::Arc, time::Duration};

use veilbus_envelope::{
    Name, Result, error,
    identity::Identity,
    ledger::Ledger,
    request::Strike,
    signature::KeyId,
    statement::ChainId,
    topic::{Source, Topic, denied},
    zone::Address,
};
use veilbus_wire::{self as wire, Delivery, ShareRequest, SubscribeRequest, item::Item, plain};

use crate::{
    cursor::{Cursor, Place},
    event::Event,
    filter::Filter,
    group::GroupMember,
    storage::Storage,
    subscribe_options::{Start, SubscribeOptions},
    time::Moment,
    verify::{
        SEQ_MAX, items_of,
        opening::{Stream, Verifier},
    },
};

/// No further batch is opened while expansion has added this much to the events that the application has not taken.
const EXPANSION_BYTES_MAX: usize = 1 << 20;

/// One subscription, over any number of streams, one at a time.
///
/// To drive it:
///
/// 1. Reach a broker, and catch up with the zone's and the topic's chains.
/// 2. Make the call that [`open_stream`](Self::open_stream) gives, and hand its first delivery to
///    [`handle_start`](Self::handle_start).
/// 3. Hand each further delivery to [`handle_delivery`](Self::handle_delivery), and give the application what
///    [`poll_event`](Self::poll_event) returns. When the application waits for more, stop if the subscription
///    [has ended](Self::is_finished), and otherwise call [`handle_demand`](Self::handle_demand). Then call
///    [`open_backlog`](Self::open_backlog) if there [is one](Self::has_backlog), and otherwise wait for a delivery.
/// 4. If the stream breaks or a step fails, call [`handle_disconnect`](Self::handle_disconnect). Go back to 1 if
///    the failure is `Unavailable`. Events that were queued before a failure are still sound.
///
/// In a group, send what [`poll_request`](Self::poll_request) returns after each call, and run a
/// [`Heartbeat`](crate::group::Heartbeat) beside each stream.
pub struct Subscriber {
    reader: Arc<Identity>,
    topic: Name,
    mode: Mode,
    start: Start,
    /// The log must have reached this number when the first stream begins.
    start_seq_min: u64,
    follows: bool,
    /// Whether the first stream has begun.
    has_started: bool,
    verifier: Verifier,
    attached: Option<Attached>,
}

/// Who remembers what the application has handled.
enum Mode {
    Ephemeral,
    /// A cursor of this name in the member's storage does, and stands at `acknowledged`.
    Durable {
        name: Name,
        acknowledged: u64,
    },
    /// The broker does, for the whole group.
    Group(GroupMember),
}

/// A stream that has begun.
struct Attached {
    broker: KeyId,
    stream: Stream,
    /// The items that have come and are still sealed, because those before them have expanded so much.
    backlog: VecDeque<Item>,
}

/// The call that opens a stream.
#[derive(Debug)]
pub enum Call {
    Subscribe(SubscribeRequest),
    /// The requests of this call come from [`Subscriber::poll_request`].
    Share,
}

/// The broker at the other end of a stream, as its handshake has proved.
#[derive(Clone, Debug)]
pub struct Peer {
    pub broker: KeyId,
    pub address: Address,
    pub is_relay: bool,
}

/// What the beginning of a stream means for the driver.
#[derive(Debug)]
pub struct Started {
    /// Whether this counts as progress, which starts the time limit on retries afresh.
    pub is_progress: bool,
    /// Why the broker's copy of the log has stopped, by its own word. Only the first stream gives this.
    pub trouble: Option<String>,
}

impl Subscriber {
    /// Checks the options, and loads a durable subscription's cursor.
    pub fn new(
        storage: &mut dyn Storage,
        reader: Arc<Identity>,
        topic: Name,
        options: SubscribeOptions,
    ) -> Result<Self> {
        let filters = options.filters.iter().map(|filter| Filter::parse(filter)).collect::<Result<_>>()?;
        let stop_seq = options.stop_seq.map_or(SEQ_MAX, |seq| seq.min(SEQ_MAX));
        let follows = !options.no_follow;
        let mut mode = Mode::of(&options, stop_seq)?;
        let start = options.start.unwrap_or(match mode {
            Mode::Ephemeral if follows => Start::New,
            _ => Start::Beginning,
        });
        let start_seq = match start {
            Start::Seq(seq) => seq,
            Start::Beginning | Start::New => 0,
        };
        // A look-up of one message may find none, which is no mistake of the caller's.
        let is_look_up = !follows
            && !matches!(mode, Mode::Group(_))
            && options.stop_seq == Some(start_seq.saturating_add(1));

        let next_seq = start_seq.min(SEQ_MAX - 1);
        let place = Place { next_seq, lost_before: next_seq, ..Place::default() };
        let mut cursor = Cursor { place, ..Cursor::default() };
        let mut log_end = 0;
        if let Mode::Durable { name, acknowledged } = &mut mode
            && let Some(saved) = storage.cursor(&topic, name)?
        {
            *acknowledged = saved.place.next_seq;
            log_end = saved.place.next_seq;
            cursor = saved;
        }
        let is_durable = matches!(mode, Mode::Durable { .. });
        let mut verifier = Verifier::new(reader.clone(), filters, cursor, stop_seq, is_durable);
        verifier.log_end = log_end;
        Ok(Self {
            reader,
            topic,
            mode,
            start,
            start_seq_min: if is_look_up { 0 } else { start_seq },
            follows,
            has_started: false,
            verifier,
            attached: None,
        })
    }

    pub fn topic(&self) -> &Name {
        &self.topic
    }

    /// Whether the subscription waits for new messages at the end of the log.
    pub fn follows(&self) -> bool {
        self.follows
    }

    /// Whether a relay will not do. Only the zone's main broker keeps groups.
    pub fn needs_main_broker(&self) -> bool {
        matches!(self.mode, Mode::Group(_))
    }

    /// The call for a new stream, which goes on where the last one broke. `ledger` is what the member knows.
    pub fn open_stream(&mut self, ledger: &Ledger) -> Call {
        let mut request = SubscribeRequest {
            topic: self.topic.to_string(),
            statements: ledger.length(&ChainId::Topic(self.topic.clone())),
            from_seq: (!self.is_from_now()).then_some(self.next_seq()),
            end_seq: Some(self.verifier.wanted.end),
            read_seq: self.verifier.last_read.seq,
            read_key: self.verifier.last_read.key.to_vec().into(),
            foreign: Default::default(),
            // What is new, and where the log ends, are settled by the first stream.
            fresh: self.is_from_now() || !self.has_started && (!self.follows || self.start_seq_min > 1),
        };
        if let Some(topic) = ledger.topic(&self.topic) {
            for chain in topic.upstream_chains() {
                request.foreign.insert(chain.to_string(), ledger.length(&chain));
            }
        }
        match &mut self.mode {
            Mode::Group(member) => {
                member.join(request);
                Call::Share
            }
            Mode::Ephemeral | Mode::Durable { .. } => Call::Subscribe(request),
        }
    }

    /// Takes a stream's first delivery. `ledger` is the one that [`Self::open_stream`] was shown.
    pub fn handle_start(
        &mut self,
        storage: &mut dyn Storage,
        peer: Peer,
        ledger: Ledger,
        first: Delivery,
    ) -> Result<Started> {
        let Ok([Item::Start(start)]) = <[Item; 1]>::try_from(items_of(first)?) else {
            return Err(
                error!(Tampered: ProtocolViolation, "the broker did not say where the stream starts"),
            );
        };
        let stream = self.new_stream(&peer, ledger, &start)?;
        self.verifier.handle_start(&stream, &start, self.is_from_now())?;
        let origin = stream.provenance().origin.clone();
        self.attached = Some(Attached { broker: peer.broker, stream, backlog: VecDeque::new() });
        if self.has_started {
            // A follower may have nothing to receive for days, so a stream that begins is its progress.
            let is_progress = self.follows && self.next_seq() >= self.verifier.log_end;
            return Ok(Started { is_progress, trouble: None });
        }
        let trouble = (!start.trouble.is_empty()).then(|| plain(&start.trouble));
        self.check_start_is_in_log(start.end_seq, trouble.as_deref())?;
        self.settle_first_stream(storage, &origin, start)?;
        Ok(Started { is_progress: true, trouble })
    }

    /// Takes any later delivery of the stream. After an error the stream cannot go on.
    pub fn handle_delivery(
        &mut self,
        storage: &mut dyn Storage,
        delivery: Delivery,
        now: Moment,
    ) -> Result<()> {
        let Some(Attached { backlog, .. }) = &mut self.attached else {
            return Err(
                error!(Tampered: ProtocolViolation, "the broker did not say where the stream starts"),
            );
        };
        if let Some(member) = self.mode.member() {
            member.handle_confirmation(delivery.acknowledged);
        }
        backlog.extend(items_of(delivery)?);
        self.open_backlog(storage, now)
    }

    /// Whether some of what has been delivered waits for [`Self::open_backlog`].
    pub fn has_backlog(&self) -> bool {
        self.attached.as_ref().is_some_and(|attached| !attached.backlog.is_empty())
    }

    /// Turns what has been delivered into events. A small delivery can expand to gigabytes, so it stops at a bound,
    /// and goes on only after the application has taken the events. After an error the stream cannot go on.
    pub fn open_backlog(&mut self, storage: &mut dyn Storage, now: Moment) -> Result<()> {
        let Some(Attached { stream, backlog, .. }) = &mut self.attached else { return Ok(()) };
        let verifier = &mut self.verifier;
        let mut member = self.mode.member();
        if verifier.events.is_empty() {
            verifier.expansion_bytes = 0;
        }
        let mut outcome = Ok(());
        while outcome.is_ok()
            && verifier.expansion_bytes < EXPANSION_BYTES_MAX
            && let Some(item) = backlog.pop_front()
        {
            outcome = match &mut member {
                Some(member) => handle_group_item(storage, verifier, stream, member, item, now),
                None => verifier.handle_item(storage, stream, item),
            };
        }
        verifier.events.extend(stream.keys.unannounced_strikes(verifier.wanted.start));
        if let Some(member) = member
            && !verifier.events.is_empty()
        {
            member.note_events();
        }
        outcome
    }

    /// Notes that the application waits for an event. Only then does a group's member ask for its next lease, so
    /// that it never holds messages which it is too busy to handle. `lag` is the link's round trip.
    pub fn handle_demand(&mut self, now: Moment, lag: Duration) {
        if self.is_between_leases()
            && let Mode::Group(member) = &mut self.mode
        {
            member.ask(self.verifier.wanted.start, now, lag);
        }
    }

    /// Whether a group's member has used up its lease. Otherwise [`Self::handle_demand`] does nothing.
    pub fn is_between_leases(&self) -> bool {
        let Mode::Group(member) = &self.mode else { return false };
        self.attached.is_some()
            && self.verifier.events.is_empty()
            && self.verifier.wanted.is_empty()
            && !member.is_asking()
            && !member.is_finished()
    }

    /// Notes that the stream has ended, or could not be opened.
    pub fn handle_disconnect(&mut self) {
        self.attached = None;
        if let Mode::Group(member) = &mut self.mode {
            member.leave();
            if self.has_started {
                // The rest of the lease goes back to the group.
                self.verifier.wanted.end = self.verifier.wanted.start;
            }
        }
    }

    /// The next event for the application.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.verifier.events.pop_front()
    }

    /// The next request to send on a group's stream.
    pub fn poll_request(&mut self) -> Option<ShareRequest> {
        self.mode.member()?.poll_request()
    }

    pub fn has_events(&self) -> bool {
        !self.verifier.events.is_empty()
    }

    /// Whether no event will follow those that are queued.
    pub fn is_finished(&self) -> bool {
        match &self.mode {
            Mode::Group(member) => member.is_finished(),
            Mode::Ephemeral | Mode::Durable { .. } => self.has_started && self.verifier.wanted.is_empty(),
        }
    }

    /// The first message that is not accounted for. The events of all before it have been queued.
    pub fn next_seq(&self) -> u64 {
        self.verifier.wanted.start
    }

    /// The sequence number before which the subscription ends, if it ends.
    pub fn stops_before(&self) -> Option<u64> {
        let stop_seq = match &self.mode {
            Mode::Group(member) => member.stop_seq,
            Mode::Ephemeral | Mode::Durable { .. } => self.verifier.wanted.end,
        };
        (stop_seq < SEQ_MAX).then_some(stop_seq)
    }

    /// Records that every event which has been polled is handled: in a durable cursor, or by telling the group.
    ///
    /// With `through`, that ends at this message. With `untaken`, the driver still holds the polled events from the one
    /// whose [first number](Event::first_seq) this is, and they do not count.
    pub fn acknowledge(
        &mut self,
        storage: &mut dyn Storage,
        through: Option<u64>,
        untaken: Option<u64>,
    ) -> Result<()> {
        let position = untaken.unwrap_or_else(|| self.position());
        match (self.mode.member(), through) {
            (Some(member), Some(seq)) => member.acknowledge_through(seq, position),
            (Some(member), None) => member.acknowledge(position),
            (None, _) => {}
        }
        self.save_cursor(storage, through.map_or(position, |seq| position.min(seq.saturating_add(1))))
    }

    /// Whether a group's broker has yet to say that it has stored some acknowledgement.
    pub fn has_unconfirmed(&self) -> bool {
        matches!(&self.mode, Mode::Group(member) if member.has_unconfirmed())
    }

    /// Whether [`Self::strike_reports`] may have any: at the start of each stream, and after each strike.
    pub fn owes_strike_report(&self) -> bool {
        self.attached.as_ref().is_some_and(|attached| attached.stream.keys.owes_report)
    }

    /// The strikes against this reader's keys that the topic's chain does not show yet. The driver sends them to
    /// the authority through the stream's broker.
    pub fn strike_reports(&self, storage: &mut dyn Storage) -> Result<Vec<Strike>> {
        let Some(Attached { broker, stream, .. }) = &self.attached else { return Ok(Vec::new()) };
        let topic = &stream.provenance().topic;
        let reader = self.reader.id();
        let mut reports = Vec::new();
        for (epoch, publisher) in storage.strikes(&topic.name, topic.reader(&reader)?.serial)? {
            if !topic.strikes.contains(&(reader, epoch, publisher)) {
                reports.push(Strike { topic: topic.name.clone(), epoch, publisher, broker: *broker });
            }
        }
        Ok(reports)
    }

    /// Notes that the driver has tried to send the reports. One that failed is made again by the next stream.
    pub fn handle_strikes_reported(&mut self) {
        if let Some(attached) = &mut self.attached {
            attached.stream.keys.owes_report = false;
        }
    }

    /// Whether the broker is still to say where "new messages" begin.
    fn is_from_now(&self) -> bool {
        self.start == Start::New && self.next_seq() == 0
    }

    fn new_stream(&self, peer: &Peer, ledger: Ledger, start: &wire::Start) -> Result<Stream> {
        let name = &self.topic;
        let topic = ledger.topic(name).ok_or_else(|| denied(name, "subscribe to"))?;
        let provenance = ledger.provenance(topic)?;
        let is_replica = peer.is_relay || topic.source() == Source::Link;
        if is_replica && start.end_seq < self.verifier.log_end {
            return Err(error!(
                Unavailable,
                "this broker's copy of {name} ends before what you have seen of it"
            ));
        }
        let broker = ledger.zone().brokers.get(&peer.broker).map_or("", |name| name);
        let others = if is_replica { ", or one that it copies," } else { "" };
        let carrier = format!("the broker {broker} at {}{others}", peer.address);
        // A replica may be behind the statements, and then still takes in records of epochs that have ended.
        let present_seq = if is_replica { SEQ_MAX } else { start.end_seq };
        Ok(Stream::new(self.reader.clone(), ledger, provenance, carrier, present_seq))
    }

    fn check_start_is_in_log(&self, end_seq: u64, trouble: Option<&str>) -> Result<()> {
        if self.start_seq_min <= end_seq {
            return Ok(());
        }
        let cause = error!(
            Invalid,
            "{} is past the end of {}, whose next message will be {end_seq}", self.start_seq_min, self.topic
        );
        Err(match trouble {
            Some(trouble) => cause.with_hint(format!("this broker's copy has stopped: {trouble}")),
            None => cause.with_hint("give a message's number, which is not a date or a time"),
        })
    }

    /// Settles what only the first stream does: the subscription's end, and a new cursor's place.
    fn settle_first_stream(
        &mut self,
        storage: &mut dyn Storage,
        origin: &Topic,
        start: wire::Start,
    ) -> Result<()> {
        self.has_started = true;
        let wanted = &mut self.verifier.wanted;
        if !self.follows {
            wanted.end = wanted.end.min(start.end_seq);
        }
        if let Mode::Group(member) = &mut self.mode {
            // A member wants nothing until it has a lease.
            member.stop_seq = wanted.end;
            wanted.end = wanted.start;
        }
        for wire::Unfinished { publisher, bytes } in start.unfinished {
            if let Some((_, name)) = origin.publishers().find(|(id, _)| id.0 == *publisher) {
                self.verifier.events.push_back(Event::Incomplete { publisher: name.to_string(), bytes });
            }
        }
        self.save_cursor(storage, self.position())
    }

    /// Moves a durable subscription's cursor to `next_seq`, and never past the end of the log.
    fn save_cursor(&mut self, storage: &mut dyn Storage, next_seq: u64) -> Result<()> {
        let Mode::Durable { name, acknowledged } = &mut self.mode else { return Ok(()) };
        let next_seq = next_seq.min(self.verifier.log_end);
        if next_seq <= *acknowledged {
            return Ok(());
        }
        storage.advance_cursor(&self.topic, name, &self.verifier.cursor_at(next_seq))?;
        self.verifier.forget_spans_before(next_seq);
        *acknowledged = next_seq;
        if self.verifier.take_has_forgotten() {
            storage.drop_old_watermarks(&self.topic, name)?;
        }
        Ok(())
    }

    /// The first sequence number that the application has not heard of.
    pub fn position(&self) -> u64 {
        self.verifier.events.iter().find_map(Event::first_seq).unwrap_or(self.next_seq())
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.topic, self.position())
    }
}

impl Mode {
    fn of(options: &SubscribeOptions, stop_seq: u64) -> Result<Self> {
        let durable = options.durable.clone().map(Name::try_from).transpose()?;
        let group = options.group.clone().map(Name::try_from).transpose()?;
        match (durable, group) {
            (None, None) => Ok(Self::Ephemeral),
            (Some(name), None) => Ok(Self::Durable { name, acknowledged: 0 }),
            (Some(_), Some(_)) => {
                Err(error!(Invalid, "a group has a cursor of its own, and takes no durable name"))
            }
            (None, Some(_)) if !options.filters.is_empty() => {
                Err(error!(Invalid, "a group takes no filter: what one reader skips, no other would get")
                    .with_hint("give those subjects a topic of their own"))
            }
            (None, Some(group)) => Ok(Self::Group(GroupMember::new(group, stop_seq))),
        }
    }

    fn member(&mut self) -> Option<&mut GroupMember> {
        match self {
            Self::Group(member) => Some(member),
            Self::Ephemeral | Self::Durable { .. } => None,
        }
    }
}

fn handle_group_item(
    storage: &mut dyn Storage,
    verifier: &mut Verifier,
    stream: &mut Stream,
    member: &mut GroupMember,
    item: Item,
    now: Moment,
) -> Result<()> {
    match item {
        Item::Turn(lease) if member.is_asking() => {
            if let Some(seqs) = member.handle_lease(lease, now) {
                verifier.begin_lease(stream, seqs);
            }
        }
        item => verifier.handle_item(storage, stream, item)?,
    }
    // A member whose key is retired would reject, and so use up, every message that the others could open.
    match stream.keys.retirement.take() {
        Some(retirement) => Err(retirement),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests;
