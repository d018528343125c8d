//! The stager's thread: it moves large bodies to their segments, so that the writer never waits for one.

use std::collections::HashMap;

use bytes::Bytes;
use veilbus_envelope::{Context, Result};
use veilbus_home::lock;

use super::{
    Files,
    queue::{Queue, RecordJob},
};
use crate::{
    body::{PACKED_BYTES_MIN, Staged},
    change::Content,
    files::Stream,
    machine::Outlet,
};

pub fn run<W>(queue: &Queue<W>, files: &Files, outlet: &Outlet) {
    let _guard = queue.abandon_on_panic();
    loop {
        let group = queue.next_for_stager();
        if group.is_empty() {
            return;
        }
        let mut by_topic: HashMap<_, Vec<_>> = HashMap::new();
        for record in group {
            by_topic.entry(record.topic.clone()).or_default().push(record);
        }
        for (topic, mut records) in by_topic {
            let limit_bytes =
                outlet.ledgers.borrow().topic(&topic).and_then(|topic| topic.settings.retain_bytes);
            let Err(cause) = stage(files, limit_bytes, &mut records) else {
                queue.pass_on(records);
                continue;
            };
            queue.finish(&mut records);
            for record in records {
                if let Some((_, written)) = record.staged {
                    written.refuse();
                }
                // A caller that has gone away needs no answer.
                drop(record.job.reply.send(Err(cause.clone())));
            }
        }
    }
}

/// Writes the bodies of one topic's records, with one write and one sync for each stream among them.
fn stage(files: &Files, limit_bytes: Option<u64>, records: &mut [RecordJob]) -> Result<()> {
    files.disk.check_room()?;
    let mut by_stream: HashMap<Stream, (Vec<usize>, Vec<Bytes>)> = HashMap::new();
    for (place, record) in records.iter_mut().enumerate() {
        let (upload, body) = match record.job.change.record().map(|record| record.content) {
            Some(Content::Batch(batch)) if batch.body.len() >= PACKED_BYTES_MIN => (None, &mut batch.body),
            Some(Content::Chunk { upload, body }) => (Some(upload), body),
            _ => continue,
        };
        let (places, bodies) = by_stream.entry(Stream { topic: record.topic.clone(), upload }).or_default();
        places.push(place);
        bodies.push(std::mem::take(body));
    }
    for (stream, (places, bodies)) in by_stream {
        let checksums: Vec<u32> = bodies.iter().map(|body| crc32fast::hash(body)).collect();
        let written = lock(&files.appender).append(&stream, limit_bytes, &bodies);
        let written = written.context("cannot write a segment").map_err(|cause| files.disk.explain(cause))?;
        for ((place, checksum), written) in places.into_iter().zip(checksums).zip(written) {
            records[place].staged = Some((Staged { location: written.location, checksum }, written));
        }
    }
    Ok(())
}
