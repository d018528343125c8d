//! Holding warnings back while the home is locked, since writing one can wait for whoever reads the output.

use std::{
    fmt::Debug,
    sync::{Arc, Mutex},
};

use tracing::{
    Event, Level, Metadata, Subscriber,
    field::Field,
    span::{Attributes, Id, Record},
};
use veilbus_home::lock;

/// Runs `work`, and then logs the warnings that it gave.
pub fn after<T>(work: impl FnOnce() -> T) -> T {
    let held = Arc::new(Held::default());
    let value = tracing::subscriber::with_default(held.clone(), work);
    for warning in lock(&held.0).drain(..) {
        tracing::warn!("{warning}");
    }
    value
}

#[derive(Default)]
struct Held(Mutex<Vec<String>>);

impl Subscriber for Held {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event) {
        event.record(&mut |_: &Field, message: &dyn Debug| lock(&self.0).push(format!("{message:?}")));
    }

    // No span is enabled, so the rest has nothing to do.
    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
