//! What a member sends: texts, files and readings, each stored once or reported.
//!
//! The [`intake`] checks a send and puts it in the [`store`], and then the page has its answer. The [`courier`] gives
//! each send to a [`lane`], which tries until the broker has it. The page only ever shows what the store says.

mod courier;
mod drafts;
mod entry;
mod intake;
mod lane;
mod listing;
mod progress;
mod spool;
mod store;

use std::{convert::Infallible, sync::Arc};

use hyper::body::Incoming;
use veilbus_client::Client;
use veilbus_envelope::{Error, ErrorKind, Result, error};
use veilbus_home::Home;

use self::{entry::Id, listing::Listed, progress::Progress, store::Store};
use crate::http::{self, Response, json, read};

/// The outbox's folder in the home, and the salt of its key.
const FOLDER: &str = "outbox";

pub struct Outbox {
    shared: Arc<Shared>,
}

struct Shared {
    client: Client,
    store: Store,
    progress: Progress,
}

impl Outbox {
    pub fn open(home: &Home, client: Client) -> Result<Self> {
        let folder = home.path.join(FOLDER);
        let store = Store::open(&folder, client.state_key(FOLDER.as_bytes())).map_err(|cause| {
            let hint = match cause.kind() {
                ErrorKind::Tampered => format!(
                    "move {} aside, which gives up its drafts and sends, and restart the console",
                    folder.display()
                ),
                _ => "put that right, and restart the console".into(),
            };
            cause.during("cannot open the outbox").with_hint(hint)
        })?;
        Ok(Self { shared: Arc::new(Shared { client, store, progress: Progress::default() }) })
    }

    /// Answers a call of `/api/outbox/ROUTE`.
    pub async fn answer(&self, route: &str, body: Incoming) -> Result<Response> {
        let shared = &*self.shared;
        Ok(match route {
            "check" => json(&intake::check(shared, read(body).await?).await?),
            "message" => json(&intake::messages(shared, body).await?),
            "reading" => json(&intake::reading(shared, read(body).await?).await?),
            "list" => json(&self.list()?),
            "cancel" => json(&self.cancel(read(body).await?)?),
            "retry" => json(&self.retry(read(body).await?)?),
            "clear" => json(&shared.store.clear(&read::<Vec<Id>>(body).await?)?),
            "payload" => self.payload(read(body).await?).await?,
            "draft" => json(&drafts::load(&shared.store, read(body).await?)?),
            "save-draft" => json(&drafts::save(&shared.store, read(body).await?)?),
            _ => return Err(http::no_such_page()),
        })
    }

    /// Sends what waits, for as long as the console serves.
    pub async fn run(&self) -> Infallible {
        courier::run(self.shared.clone()).await
    }

    fn list(&self) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        for entry in self.shared.store.entries()? {
            let bytes_moved = self.shared.progress.bytes_moved(entry.id);
            listed.push(Listed::new(entry, bytes_moved, now_s()));
        }
        Ok(listed)
    }

    fn cancel(&self, id: Id) -> Result<()> {
        self.shared.store.update(id, |entry| entry.cancel(now_s()))?.ok_or_else(not_listed)
    }

    /// The send goes to the topic that has its name now, as far as the home knows.
    fn retry(&self, id: Id) -> Result<()> {
        let Shared { client, store, .. } = &*self.shared;
        let entry = store.entry(id)?.ok_or_else(not_listed)?;
        let topic = client.known_publishable(&entry.topic.parse()?);
        let first_epoch = topic.map_or(entry.first_epoch, |topic| topic.first_epoch);
        store.update(id, |entry| entry.retry(first_epoch, now_s()))?.ok_or_else(not_listed)
    }

    async fn payload(&self, id: Id) -> Result<Response> {
        let store = &self.shared.store;
        let payload = store.entry(id)?.and_then(|entry| entry.kept_payload()).ok_or_else(not_listed)?;
        Ok(http::streamed("application/octet-stream", store.spool.read(payload).await?))
    }
}

fn not_listed() -> Error {
    error!(Gone, "the send has ended, and the outbox no longer has it")
}

fn now_s() -> u64 {
    veilbus_home::now().as_secs()
}
