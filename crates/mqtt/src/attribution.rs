//! Finding the publishers of the retained values from a database of format 1, which did not keep them.
//!
//! Without its publisher, a value would outlive that member's removal. The log is searched once for each topic.

use std::{collections::HashMap, convert::Infallible, future::pending, sync::Arc, time::Duration};

use tokio::{task::coop::consume_budget, time::sleep};
use veilbus_client::Result;
use veilbus_gateway::LogReader;

use crate::{
    message::Message,
    shared::Shared,
    sink::{Converter, Reading},
};

const RETRY_PAUSE: Duration = Duration::from_secs(10);

pub async fn attribute_all(shared: &Arc<Shared>) -> Infallible {
    loop {
        let mut positions = shared.hub().positions();
        positions.retain(|(topic, _)| shared.hub().retained.of_topic(topic).any(|value| value.seq == 0));
        if positions.is_empty() {
            return pending().await;
        }
        for (topic, position) in positions.into_iter().filter(|(_, position)| position.is_open) {
            // The topic's feed reports whatever keeps it from being read.
            drop(attribute(shared, &topic, position.next_seq).await);
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn attribute(shared: &Arc<Shared>, topic: &str, end_seq: u64) -> Result<()> {
    let mut reader = LogReader::of_range(&shared.client, topic, 1..end_seq).await?;
    let mut converter = Converter::new(shared.clone(), topic.into(), Reading::Replay);
    let mut newest = HashMap::new();
    let mut next_seq = 1;
    while next_seq < end_seq {
        let slice = reader.next(&mut converter).await?;
        next_seq = slice.seqs.end;
        for message in slice.messages.into_iter().filter(|message| message.is_retained()) {
            if shared
                .hub()
                .retained
                .get(topic, &message.name)
                .is_some_and(|value| value.payload == message.payload)
            {
                newest.insert(message.name.clone(), (message.seq, message.publisher.clone()));
            }
        }
        consume_budget().await;
    }
    let mut hub = shared.hub();
    for value in Vec::from_iter(hub.retained.of_topic(topic).filter(|value| value.seq == 0).cloned()) {
        // Any number marks a value that the log no longer has as searched for.
        let (seq, publisher) = newest.remove(&value.name).unwrap_or((1, None));
        hub.retained.set(&Arc::new(Message { seq, publisher, ..Message::clone(&value) }));
    }
    hub.doubt_values(topic);
    shared.refresh_wanted.notify_one();
    Ok(())
}
