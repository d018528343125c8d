//! A cache of parameter sets, whose tables are slow to build.

use std::{
    collections::VecDeque,
    sync::{Mutex, PoisonError},
};

/// So many recently built sets keep their tables while nobody holds them.
const CACHED_SETS: usize = 16;

pub(crate) struct Recent<T>(Mutex<VecDeque<T>>);

impl<T: Clone> Recent<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(VecDeque::new()))
    }

    pub(crate) fn find(&self, wanted: impl Fn(&T) -> bool) -> Option<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().find(|set| wanted(set)).cloned()
    }

    pub(crate) fn keep(&self, set: T) -> T {
        let mut sets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        sets.truncate(CACHED_SETS - 1);
        sets.push_front(set.clone());
        set
    }
}
