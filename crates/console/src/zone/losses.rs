//! Telling a member of the access that it has lost, until it has dismissed the notice.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Mutex};

use serde::{Deserialize, Serialize};
use veilbus_authority::{Loss, Overview, ReadSpan, Rights, Timestamp};
use veilbus_envelope::{Name, Result, statement::ChainId};
use veilbus_home::{Home, files, lock};

const FILE: &str = "console-notices.json";

/// What the console remembers of losses, in a file of the home. Without that file a notice is shown once more.
pub struct Losses {
    path: PathBuf,
    record: Mutex<Record>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    /// The topics that the broker last left out of the member's list. The home's statements do not show that.
    unlisted: BTreeMap<Name, Unlisted>,
    /// For each topic, the notice that was dismissed last.
    dismissed: BTreeMap<Name, NoticeId>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Unlisted {
    index: u64,
    ended: Rights,
}

/// A [`Loss`], which may be remembered from an earlier look.
#[derive(Serialize)]
pub struct Notice {
    #[serde(flatten)]
    pub id: NoticeId,
    time: Option<Timestamp>,
    ended: Rights,
    narrowed_to: Option<Vec<ReadSpan>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NoticeId {
    topic: Name,
    index: u64,
    /// A member who is granted less after a revocation is then shown its statement, and told again.
    is_signed: bool,
}

impl Losses {
    pub fn open(home: &Home) -> Self {
        let path = home.path.join(FILE);
        let record = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { path, record: Mutex::new(record.unwrap_or_default()) }
    }

    /// Returns every loss. While the broker is away, it takes the topics that are known to be lost off the list.
    pub fn reconcile(&self, overview: &mut Overview) -> Vec<Notice> {
        let mut record = lock(&self.record);
        let before = record.clone();
        if overview.standing.away.is_none() {
            let unlisted = overview.losses.iter().filter(|loss| loss.time.is_none());
            let remember =
                |loss: &Loss| (loss.topic.clone(), Unlisted { index: loss.index, ended: loss.ended });
            record.unlisted = unlisted.map(remember).collect();
        }
        // A member is shown newer statements only if it has been granted something again.
        record
            .unlisted
            .retain(|topic, it| overview.ledger.length(&ChainId::Topic(topic.clone())) == it.index);
        if *record != before {
            // On a full disk the loss is still shown, and the broker tells it again after a restart.
            drop(self.save(&record));
        }
        overview.topics.retain(|topic| !record.unlisted.contains_key(&topic.name));

        let mut notices = Vec::new();
        for (topic, &Unlisted { index, ended }) in &record.unlisted {
            notices.push(Notice {
                id: NoticeId { topic: topic.clone(), index, is_signed: false },
                time: None,
                ended,
                narrowed_to: None,
            });
        }
        for Loss { topic, index, time, ended, narrowed_to, .. } in overview.losses.iter().cloned() {
            if !record.unlisted.contains_key(&topic) {
                notices.push(Notice {
                    id: NoticeId { topic, index, is_signed: true },
                    time,
                    ended,
                    narrowed_to,
                });
            }
        }
        notices
    }

    pub fn is_dismissed(&self, id: &NoticeId) -> bool {
        lock(&self.record).dismissed.get(&id.topic) == Some(id)
    }

    pub fn dismiss(&self, notices: Vec<NoticeId>) -> Result<()> {
        let mut record = lock(&self.record);
        record.dismissed.extend(notices.into_iter().map(|id| (id.topic.clone(), id)));
        self.save(&record)
    }

    fn save(&self, record: &Record) -> Result<()> {
        files::write_secret(&self.path, &crate::http::line(record))
    }
}
