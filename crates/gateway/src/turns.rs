//! A queue for each key, which takes memory only while somebody is in it.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use veilbus_home::lock;

/// Lets `width` tasks with the same key go on at once.
pub struct Turns<K> {
    width: usize,
    queues: Mutex<HashMap<K, Weak<Semaphore>>>,
}

impl<K: Hash + Eq> Turns<K> {
    pub fn new(width: usize) -> Self {
        Self { width, queues: Mutex::default() }
    }

    pub async fn wait(&self, key: K) -> OwnedSemaphorePermit {
        self.queue(key).acquire_owned().await.expect("no queue is ever closed")
    }

    fn queue(&self, key: K) -> Arc<Semaphore> {
        let mut queues = lock(&self.queues);
        if let Some(queue) = queues.get(&key).and_then(Weak::upgrade) {
            return queue;
        }
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| queue.strong_count() > 0);
        }
        let queue = Arc::new(Semaphore::new(self.width));
        queues.insert(key, Arc::downgrade(&queue));
        queue
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_turn_holds_up_only_its_own_key_and_idle_keys_are_forgotten() {
        let turns = Turns::new(1);
        let held = turns.wait(0).await;
        for key in 1..10_000 {
            drop(turns.wait(key).await);
        }
        assert!(lock(&turns.queues).len() < 100);
        tokio::task::yield_now().await;
        assert!(turns.wait(0).now_or_never().is_none());
        drop(held);
        assert!(turns.wait(0).now_or_never().is_some());
    }
}
