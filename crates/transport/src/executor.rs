//! Spawning HTTP/2's tasks so that a message wakes no second thread.
//!
//! Hyper's task for a stream wakes itself whenever it sends. Tokio takes that for a task that gives way, and wakes
//! another thread to steal it, which delays the message by as much as signing it does.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex},
    task::{Context, Wake, Waker},
};

use crate::lock;

/// Spawns tasks on Tokio. One that is woken while it runs is polled a second time before Tokio hears of it.
#[derive(Clone, Copy)]
pub struct Executor;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        // The box keeps the future from being held twice, as an argument and as a pinned value.
        tokio::spawn(absorbing_wake(Box::pin(future)));
    }
}

/// What a wake does at the moment.
enum Phase {
    /// The first poll is under way, so a wake is only noted.
    Polling { is_woken: bool },
    /// A wake is passed on.
    Waiting(Waker),
}

struct Gate(Mutex<Phase>);

impl Wake for Gate {
    fn wake(self: Arc<Self>) {
        let waker = match &mut *lock(&self.0) {
            Phase::Polling { is_woken } => return *is_woken = true,
            Phase::Waiting(waker) => waker.clone(),
        };
        waker.wake();
    }
}

/// Runs a future whose parts wake each other. If they do so while it runs, it is polled once more at once.
pub async fn absorbing_wake<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    let gate = Arc::new(Gate(Mutex::new(Phase::Polling { is_woken: false })));
    let waker = Waker::from(gate.clone());
    poll_fn(|task| {
        let mut gated = Context::from_waker(&waker);
        *lock(&gate.0) = Phase::Polling { is_woken: false };
        let first = future.as_mut().poll(&mut gated);
        let phase = std::mem::replace(&mut *lock(&gate.0), Phase::Waiting(task.waker().clone()));
        match phase {
            Phase::Polling { is_woken: true } if first.is_pending() => future.as_mut().poll(&mut gated),
            _ => first,
        }
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::{
        cell::{Cell, RefCell},
        sync::atomic::{AtomicUsize, Ordering},
        task::Poll,
    };

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    #[test]
    fn one_wake_during_a_poll_is_absorbed_and_all_others_are_passed_on() {
        for (self_wakes, expected_polls, expected_wakes) in [(0, 1, 0), (1, 2, 0), (9, 2, 1)] {
            let polls = Cell::new(0);
            let kept = RefCell::new(None);
            let future = poll_fn(|task| {
                if polls.replace(polls.get() + 1) < self_wakes {
                    task.waker().wake_by_ref();
                }
                kept.replace(Some(task.waker().clone()));
                Poll::<()>::Pending
            });
            let wakes = Arc::new(Wakes::default());
            let waker = Waker::from(wakes.clone());
            assert!(pin!(absorbing_wake(future)).poll(&mut Context::from_waker(&waker)).is_pending());
            assert_eq!(polls.get(), expected_polls);
            assert_eq!(wakes.0.load(Ordering::Relaxed), expected_wakes);
            kept.take().unwrap().wake();
            assert_eq!(wakes.0.load(Ordering::Relaxed), expected_wakes + 1);
        }
    }
}
