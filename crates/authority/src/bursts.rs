//! Sparing the keys of epochs that are about to end unused, while members join one after another without history.
//!
//! Each such join needs an epoch of its own, since only the broker could say that nothing was sealed in the last. An
//! epoch has a key for every reader, so issuing them all would cost the square of the number of joins. A key server
//! therefore issues the publishers' and the newcomers' keys at once, and the others when the joins pause, or when the
//! epoch has ended and the broker still needs them.

use veilbus_envelope::{lock::Holder, topic::Topic};

/// An epoch that starts this soon after the last is taken for part of a burst.
const GAP_S_MAX: u64 = 10;
/// A burst is over once its epoch is this old, in whole seconds.
const PAUSE_S: u64 = 2;
/// So few keys are not worth a delay.
const KEYS_MIN: usize = 16;

/// Takes out of `holders` the keys that can wait, and returns whether there were any.
pub fn postpone(topic: &Topic, epoch: u64, holders: &mut Vec<Holder>, now_s: u64) -> bool {
    let is_newcomer = |id| topic.readers.get(&id).is_some_and(|reader| reader.first_epoch() == epoch);
    if !is_in_burst(topic, epoch, now_s)
        || holders.len() < KEYS_MIN
        || !topic.readers.keys().copied().any(is_newcomer)
    {
        return false;
    }
    let before = holders.len();
    holders.retain(|holder| holder.reader.is_none_or(|(id, _)| is_newcomer(id)));
    holders.len() < before
}

fn is_in_burst(topic: &Topic, epoch: u64, now_s: u64) -> bool {
    let started_s = topic.epoch_started_s();
    epoch == topic.epoch()
        && now_s.abs_diff(started_s) < PAUSE_S
        && topic
            .previous_epoch_started_s()
            .is_some_and(|previous_s| started_s.abs_diff(previous_s) <= GAP_S_MAX)
}
