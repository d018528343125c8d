//! One send, and the rules by which its state changes. Nothing here does I/O.

use serde::{Deserialize, Serialize};
use veilbus_client::{Labels, Reading};
use veilbus_envelope::{Digest, Error, Result, Token, error};
use zeroize::Zeroizing;

pub type Text = Zeroizing<String>;

/// The page draws a send's id, so that it can repeat a call whose answer was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Id(pub Token);

/// A send is called failed or cancelled only while it has no [`Departure`], which is on disk before anything leaves
/// that could be stored.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: Id,
    /// The send's place in the order of the outbox, which the store gives it.
    #[serde(skip)]
    pub position: u64,
    pub topic: String,
    /// The epoch in which the topic was made, which tells it from a later one of the same name.
    pub first_epoch: u64,
    pub track: Track,
    /// When the user last asked for it to be sent, in seconds since 1970.
    pub accepted_s: u64,
    pub content: Content,
    pub state: State,
    /// Whether the user has asked to cancel it when that could not be done at once.
    pub wants_cancel: bool,
    pub departure: Option<Departure>,
    /// Why the last attempt did not succeed.
    pub trouble: Option<Trouble>,
}

/// Each topic has two queues, so that a large file holds up no text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Track {
    Main,
    Bulk,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Message(Message),
    /// The values are as they were typed, since JavaScript would round a large number.
    Reading(Vec<(String, Text)>),
    /// The row does not open.
    Damaged,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub subject: Option<Text>,
    pub attributes: Vec<(String, String)>,
    /// A text has no file name.
    pub file_name: Option<Text>,
    /// How a text begins.
    pub preview: Text,
    pub payload: Payload,
}

/// A file in the spool.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    /// The file's name. It is not the send's id, since a hand-over that broke off may be repeated.
    pub file: Id,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// The browser is still handing the payload over.
    Arriving,
    /// The hand-over broke off, so there is nothing to send.
    Broken,
    Waiting,
    /// It is not stored, and is not tried again until the user says so.
    Failed,
    /// It may be stored, and the broker cannot say.
    Unknown,
    Stored {
        seq: Option<u64>,
        at_s: u64,
    },
    Cancelled {
        at_s: u64,
    },
}

/// The note that a send may have reached the broker.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    pub at_s: u64,
    /// A refusal that came after it had left. It is the cause of the failure, if the send proves not to be stored.
    pub refusal: Option<Trouble>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub cause: String,
    pub hint: Option<String>,
}

impl Entry {
    pub fn new(id: Id, topic: &str, first_epoch: u64, content: Content, now_s: u64) -> Self {
        let state = match content {
            Content::Message(_) => State::Arriving,
            Content::Reading(_) => State::Waiting,
            Content::Damaged => State::Unknown,
        };
        Self {
            id,
            position: 0,
            topic: topic.into(),
            first_epoch,
            track: Track::Main,
            accepted_s: now_s,
            content,
            state,
            wants_cancel: false,
            departure: None,
            trouble: None,
        }
    }

    /// Whether the console is still working on it.
    pub fn is_under_way(&self) -> bool {
        matches!(self.state, State::Arriving | State::Waiting)
    }

    /// Whether it goes no further without the user.
    pub fn is_stopped(&self) -> bool {
        matches!(self.state, State::Failed | State::Unknown)
    }

    /// When it ended as the user wished. A send whose cancel came too late did not, and stays until it is dismissed.
    pub fn ended_well_s(&self) -> Option<u64> {
        match self.state {
            State::Stored { at_s, .. } if !self.wants_cancel => Some(at_s),
            State::Cancelled { at_s } => Some(at_s),
            _ => None,
        }
    }

    /// The payload, for as long as the spool must keep it.
    pub fn kept_payload(&self) -> Option<Payload> {
        match &self.content {
            Content::Message(message) if self.is_under_way() || self.is_stopped() => Some(message.payload),
            _ => None,
        }
    }

    /// Ends the hand-over, unless the send was cancelled during it. `start` is how the payload begins.
    pub fn arrive(&mut self, start: Text) {
        if self.state != State::Arriving {
            return;
        }
        self.state = State::Waiting;
        if let Content::Message(Message { file_name: None, preview, .. }) = &mut self.content {
            *preview = start;
        }
    }

    pub fn break_off(&mut self, cause: &Error) {
        if self.state == State::Arriving {
            self.state = State::Broken;
            self.trouble = Some(cause.into());
        }
    }

    /// Notes that the send is about to leave, and tells whether it may.
    pub fn depart(&mut self, now_s: u64) -> bool {
        if self.state != State::Waiting || self.wants_cancel {
            return false;
        }
        self.departure.get_or_insert(Departure { at_s: now_s, refusal: None });
        self.trouble = None;
        true
    }

    /// Notes that another copy of the outbox has had the send, and may have sent it.
    pub fn doubt(&mut self) {
        if matches!(self.state, State::Waiting | State::Failed) {
            self.departure.get_or_insert(Departure { at_s: self.accepted_s, refusal: None });
        }
        if self.state == State::Failed {
            self.state = State::Unknown;
        }
    }

    /// The token of a message's counted run.
    pub fn run_token(&self) -> Token {
        let digest = Digest::of("veilbus 1 console run", &[&self.id.0, &self.first_epoch.to_le_bytes()]);
        *digest.0.first_chunk().expect("a digest is longer than a token")
    }

    pub fn store(&mut self, seq: Option<u64>, now_s: u64) {
        self.state = State::Stored { seq, at_s: now_s };
        self.departure = None;
        self.trouble = None;
    }

    /// Takes the broker's word that what has left is not stored, and never will be.
    pub fn come_back(&mut self, now_s: u64) {
        self.trouble = self.departure.take().and_then(|departure| departure.refusal);
        if self.wants_cancel {
            self.cancel(now_s);
        } else if self.trouble.is_some() {
            self.state = State::Failed;
        }
    }

    /// Notes a failure that may pass.
    pub fn delay(&mut self, cause: &Error) {
        if self.state == State::Waiting {
            self.trouble = Some(cause.into());
        }
    }

    /// Notes a failure that will not pass. If the send has left, the broker is first asked once more whether it has it.
    pub fn refuse(&mut self, cause: &Error) {
        match &mut self.departure {
            Some(Departure { refusal: refusal @ None, .. }) => *refusal = Some(cause.into()),
            _ => self.stop(cause.into()),
        }
    }

    /// Leaves the send to the user.
    pub fn stop(&mut self, trouble: Trouble) {
        if self.state == State::Waiting {
            self.state = if self.departure.is_some() { State::Unknown } else { State::Failed };
            self.trouble = Some(trouble);
        }
    }

    pub fn cancel(&mut self, now_s: u64) {
        match self.state {
            State::Arriving | State::Waiting | State::Failed if self.departure.is_none() => {
                self.state = State::Cancelled { at_s: now_s };
                self.trouble = None;
            }
            State::Broken | State::Cancelled { .. } => {}
            _ => self.wants_cancel = true,
        }
    }

    /// Takes a stopped send up again, for the topic that was made in `first_epoch`. A wish to cancel it still holds.
    pub fn retry(&mut self, first_epoch: u64, now_s: u64) {
        if !self.is_stopped() || self.content == Content::Damaged {
            return;
        }
        self.state = State::Waiting;
        self.accepted_s = now_s;
        self.trouble = None;
        if let Some(departure) = &mut self.departure {
            departure.refusal = None;
        }
        // Readers of the deleted topic may have had the send, so one that was to be cancelled stays in doubt.
        if first_epoch != self.first_epoch && !self.wants_cancel {
            self.first_epoch = first_epoch;
            self.departure = None;
        }
    }
}

impl Message {
    pub fn labels(&self) -> Labels {
        let mut labels = Labels::new();
        if let Some(subject) = &self.subject {
            labels = labels.subject(subject.as_str());
        }
        if let Some(name) = &self.file_name {
            labels = labels.file_name(name.as_str());
        }
        for (name, value) in &self.attributes {
            labels = labels.attribute(name, value);
        }
        labels
    }
}

/// The numbers that a reading's fields were given as text.
pub fn parse_values(typed: &[(String, Text)]) -> Result<Vec<(&str, Zeroizing<i64>)>> {
    let mut values = Vec::with_capacity(typed.len());
    for (field, text) in typed {
        let Ok(value) = text.trim().parse() else {
            return Err(error!(Invalid, "{field}: {:?} is not a whole number of up to 64 bits", **text));
        };
        values.push((field.as_str(), Zeroizing::new(value)));
    }
    Ok(values)
}

pub fn parse_reading(typed: &[(String, Text)]) -> Result<Reading> {
    let mut reading = Reading::new();
    for (field, value) in parse_values(typed)? {
        reading = reading.value(field, *value);
    }
    Ok(reading)
}

impl From<&Error> for Trouble {
    /// The client gives up after its time-out and the outbox does not, so those words are left out.
    fn from(error: &Error) -> Self {
        let whole = error.to_string();
        let last_failure = whole.split_once("gave up after ").and_then(|(_, rest)| rest.split_once(": "));
        let cause = last_failure.map_or(whole.as_str(), |(_, cause)| cause);
        Self { cause: cause.into(), hint: error.hint().map(str::to_owned) }
    }
}

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "an id has 32 hexadecimal digits")
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        hex::encode(id.0)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::time::Duration;

    use veilbus_core::{
        Moment,
        retry::{Activity, Retry},
    };
    use veilbus_envelope::random::SystemRng;

    use super::*;

    pub fn arriving(number: u8) -> Entry {
        let message = Message {
            subject: None,
            attributes: Vec::new(),
            file_name: None,
            preview: Text::default(),
            payload: Payload { file: Id([number; 16]), bytes: 8 },
        };
        Entry::new(Id([number; 16]), "vitals", 1, Content::Message(message), 0)
    }

    pub fn waiting(number: u8) -> Entry {
        let mut entry = arriving(number);
        entry.arrive("pulse 72".to_owned().into());
        entry
    }

    fn departed() -> Entry {
        let mut entry = waiting(1);
        assert!(entry.depart(0));
        entry
    }

    #[test]
    fn a_send_that_never_left_is_cancelled_at_once_and_cannot_leave() {
        for mut entry in [arriving(1), waiting(1)] {
            entry.cancel(5);
            entry.arrive(Text::default());
            assert!(!entry.depart(6));
            assert_eq!(entry.state, State::Cancelled { at_s: 5 });
            assert!(entry.kept_payload().is_none());
        }
    }

    #[test]
    fn the_cancel_of_a_send_that_has_left_waits_for_the_broker() {
        let mut entry = departed();
        entry.cancel(5);
        assert_eq!(entry.state, State::Waiting);
        assert!(!entry.depart(6));

        let mut too_late = entry.clone();
        too_late.store(Some(3), 7);
        assert!(too_late.wants_cancel && too_late.ended_well_s().is_none());
        entry.come_back(7);
        assert_eq!(entry.state, State::Cancelled { at_s: 7 });
    }

    #[test]
    fn a_refusal_is_a_failure_only_of_what_is_known_not_to_be_stored() {
        let refusal = error!(Denied, "revoked");
        let mut entry = departed();
        entry.refuse(&refusal);
        entry.delay(&error!(Unavailable, "away"));
        assert_eq!(entry.state, State::Waiting);

        let mut absent = entry.clone();
        absent.come_back(5);
        assert_eq!((absent.state, absent.trouble), (State::Failed, Some((&refusal).into())));
        entry.refuse(&refusal);
        assert_eq!(entry.state, State::Unknown);
    }

    #[test]
    fn a_retry_keeps_the_doubt_unless_it_goes_to_a_new_topic() {
        let mut unknown = departed();
        unknown.stop((&error!(Denied, "revoked")).into());
        for (first_epoch, wants_cancel, stays_in_doubt) in
            [(1, false, true), (9, false, false), (9, true, true)]
        {
            let mut entry = Entry { wants_cancel, ..unknown.clone() };
            entry.retry(first_epoch, 5);
            assert_eq!((entry.state, entry.departure.is_some()), (State::Waiting, stays_in_doubt));
        }
    }

    #[test]
    fn a_time_out_of_the_client_is_not_shown_as_giving_up() {
        let mut retry = Retry::new(Some(Duration::from_secs(1)));
        let mut fail_at = |seconds| {
            let now = Moment(Duration::from_secs(seconds));
            retry.after(
                error!(Unavailable, "cannot reach srv: refused"),
                now,
                Activity::default(),
                &mut SystemRng,
            )
        };
        fail_at(0).unwrap();
        assert_eq!(Trouble::from(&fail_at(2).unwrap_err()).cause, "cannot reach srv: refused");
    }
}
