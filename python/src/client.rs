//! A member's home.

use std::{path::PathBuf, time::Duration};

use pyo3::{prelude::*, types::PyType};
use veilbus_client::{
    self as sdk, Decision, Imported, PublishOptions, RequestOptions, Start, SubscribeOptions,
};

use crate::{
    engine::{Engine, Owned},
    errors::{invalid, raise},
    fork::detached,
    job::Job,
    keeper::Kept,
    message::{AsyncMessage, Message},
    publish::{Contributor, Publisher},
    signals,
    subscribe::{Kind, Subscription},
};

#[pyclass(frozen, module = "veilbus._native")]
pub struct Client(Owned<sdk::Client>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct SubscribeArguments {
    start: Option<Place>,
    filters: Vec<String>,
    durable: Option<String>,
    group: Option<String>,
    follow: bool,
}

#[derive(FromPyObject)]
enum Place {
    Seq(u64),
    Word(String),
}

#[pymethods]
impl Client {
    #[new]
    fn open(
        py: Python,
        home: PathBuf,
        broker: Option<&str>,
        timeout: f64,
        passphrase: Option<&str>,
    ) -> PyResult<Self> {
        let timeout = Duration::try_from_secs_f64(timeout)
            .map_err(|_| invalid("the timeout must be a finite number of seconds, and not negative"))?;
        let open = || {
            let client = match passphrase {
                Some(passphrase) => sdk::Client::open_locked(home, passphrase)?,
                None => sdk::Client::open(home)?,
            };
            let client = client.with_timeout(timeout);
            match broker {
                Some(address) => client.with_broker(address),
                None => Ok(client),
            }
        };
        let client = detached(py, open).map_err(raise)?;
        Ok(Self(Engine::current(py)?.own(client)))
    }

    #[staticmethod]
    fn join(py: Python, home: PathBuf, zone: &str, name: &str, passphrase: Option<&str>) -> PyResult<()> {
        let join = || match passphrase {
            Some(passphrase) => sdk::Client::join_locked(home, zone, name, passphrase),
            None => sdk::Client::join(home, zone, name),
        };
        detached(py, join).map(drop).map_err(raise)
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    fn publisher(
        &self,
        py: Python,
        topic: String,
        id: Option<String>,
        key_per_message: bool,
    ) -> PyResult<Job> {
        let engine = self.0.engine;
        let client = self.0.clone();
        let options = publish_options(id).key_per_message(key_per_message);
        signals::watch(py, engine)?;
        engine.spawn(async move {
            let publisher = client.publisher(&topic, options).await?;
            Ok(Publisher::new(engine.own(Kept::new(engine, topic, publisher))))
        })
    }

    fn contributor(&self, py: Python, topic: String, id: Option<String>) -> PyResult<Job> {
        let engine = self.0.engine;
        let client = self.0.clone();
        signals::watch(py, engine)?;
        engine.spawn(async move {
            let contributor = client.contributor(&topic, publish_options(id)).await?;
            Ok(Contributor(engine.own(Kept::new(engine, topic, contributor.into()))))
        })
    }

    fn subscribe(
        &self,
        topic: String,
        item_class: &Bound<PyType>,
        reading: SubscribeArguments,
    ) -> PyResult<Job> {
        let engine = self.0.engine;
        let client = self.0.clone();
        let kind = if item_class.is_subclass_of::<Message>()? {
            Kind::Message
        } else if item_class.is_subclass_of::<AsyncMessage>()? {
            Kind::AsyncMessage
        } else {
            Kind::Window
        };
        let is_group = reading.group.is_some();
        let options = reading.options()?;
        engine.spawn(async move {
            let subscription = client.subscribe(&topic, options).await?;
            Ok(Subscription::new(engine, subscription, kind, is_group))
        })
    }

    fn topics(&self) -> PyResult<Job> {
        let client = self.0.clone();
        let row = |it: sdk::TopicStatus| {
            (it.name, it.may_publish, it.may_subscribe, it.seqs.start, it.seqs.end, it.bytes)
        };
        self.0.engine.spawn(async move { Ok(Vec::from_iter(client.topics().await?.into_iter().map(row))) })
    }

    fn request(
        &self,
        topic: String,
        publish: bool,
        subscribe: bool,
        policy: Option<String>,
        note: String,
        wait: bool,
    ) -> PyResult<Job> {
        let client = self.0.clone();
        let mut options = RequestOptions::new().publish(publish).subscribe(subscribe).note(note).wait(wait);
        if let Some(policy) = policy {
            options = options.policy(policy);
        }
        self.0.engine.spawn(async move { is_approved(client.request(&topic, options).await?) })
    }

    fn withdraw_request(&self, id: String) -> PyResult<Job> {
        let client = self.0.clone();
        self.0.engine.spawn(async move { client.withdraw_request(&id).await })
    }

    fn redeem(&self, token: String) -> PyResult<Job> {
        let client = self.0.clone();
        self.0.engine.spawn(async move { is_approved(client.redeem(&token).await?) })
    }

    fn import_sync_file(&self, path: PathBuf) -> PyResult<Job> {
        let client = self.0.clone();
        self.0.engine.spawn(async move {
            match client.import(path).await? {
                Imported::IntoBroker(missing) => missing.check_none(),
                _ => Ok(()),
            }
        })
    }

    fn update_zone(&self, zone: String) -> PyResult<Job> {
        let client = self.0.clone();
        self.0.engine.spawn(async move { client.update_zone(&zone) })
    }
}

impl SubscribeArguments {
    fn options(self) -> PyResult<SubscribeOptions> {
        let mut options = SubscribeOptions::new().follow(self.follow);
        if let Some(place) = self.start {
            options = options.start(place.start()?);
        }
        for filter in self.filters {
            options = options.filter(filter);
        }
        if let Some(name) = self.durable {
            options = options.durable(name);
        }
        if let Some(name) = self.group {
            options = options.group(name);
        }
        Ok(options)
    }
}

impl Place {
    fn start(self) -> PyResult<Start> {
        match self {
            Self::Seq(seq) => Ok(Start::Seq(seq)),
            Self::Word(word) if word == "start" => Ok(Start::Beginning),
            Self::Word(word) if word == "new" => Ok(Start::New),
            Self::Word(word) => Err(invalid(format!("{word:?} is not 'start', 'new' or a sequence number"))),
        }
    }
}

fn publish_options(id: Option<String>) -> PublishOptions {
    match id {
        Some(id) => PublishOptions::new().id(id),
        None => PublishOptions::new(),
    }
}

fn is_approved(decision: Decision) -> sdk::Result<bool> {
    match decision {
        Decision::Refused(reason) => {
            Err(sdk::Error::new(sdk::ErrorKind::Denied, format!("the authority refused: {reason}")))
        }
        decision => Ok(decision == Decision::Approved),
    }
}
