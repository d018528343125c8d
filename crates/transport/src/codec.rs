//! Protocol buffers, with the fields counted before any is decoded. An empty entry of a list has two bytes on the
//! wire and dozens in memory, so the limit on bytes alone would let one message take gigabytes.

use std::{any::TypeId, marker::PhantomData};

use bytes::Buf;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use hyper::body::Frame;
use prost::Message;
use tonic::{
    Status,
    body::Body,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

use crate::wire::{Delivery, PublishReply, ShareRequest};

const FIELDS_MAX: usize = 500_000;
const LENGTH_DELIMITED: usize = 2;
/// What gRPC puts before a message: a flag, and the length.
const PREFIX_BYTES: usize = 5;
/// A second copy of a smaller frame costs less than splitting it.
const SPLIT_BYTES_MIN: usize = 16 << 10;

/// Sends a `T`, and receives a `U`.
pub struct Counted<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for Counted<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + 'static, U: Message + Default + 'static> Codec for Counted<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T: Message, U> Encoder for Counted<T, U> {
    type Item = T;
    type Error = Status;

    fn encode(&mut self, message: T, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        // A buffer that grew field by field would be copied each time.
        buffer.reserve(message.encoded_len());
        message.encode(buffer).map_err(|cause| Status::internal(cause.to_string()))
    }
}

impl<T, U: Message + Default + 'static> Decoder for Counted<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        decode(buffer.copy_to_bytes(buffer.remaining())).map(Some)
    }
}

/// Passes the first bytes of each large frame on by themselves. Tonic makes room for a whole message on top of what it
/// has gathered when it learns the length, so a message that came with its prefix would be copied twice, into a buffer
/// of twice its size.
pub fn prefixes_first(body: Body) -> Body {
    let frames = BodyStream::new(body).flat_map(|mut frame| {
        let data = frame.as_mut().ok().and_then(Frame::data_mut).filter(|data| data.len() >= SPLIT_BYTES_MIN);
        let prefix = data.map(|data| Ok(Frame::data(data.split_to(PREFIX_BYTES))));
        stream::iter(prefix.into_iter().chain([frame]))
    });
    Body::new(StreamBody::new(frames))
}

fn decode<U: Message + Default + 'static>(bytes: bytes::Bytes) -> Result<U, Status> {
    match count_fields(&bytes, way_to_lists::<U>()) {
        None => Err(Status::internal("a message is not in protocol buffers' encoding")),
        Some(..=FIELDS_MAX) => U::decode(bytes).map_err(|cause| Status::internal(cause.to_string())),
        Some(_) => Err(Status::out_of_range(format!("it has more than {FIELDS_MAX} fields"))),
    }
}

/// The numbers of the fields that lead to the lists inside a message's parts.
fn way_to_lists<U: 'static>() -> &'static [usize] {
    match TypeId::of::<U>() {
        it if it == TypeId::of::<Delivery>() => &[1, 1],
        it if it == TypeId::of::<PublishReply>() => &[1],
        it if it == TypeId::of::<ShareRequest>() => &[1, 2],
        _ => &[],
    }
}

/// Counts a message's fields, and those of the parts along `way`. It stops counting past the limit.
fn count_fields(mut message: &[u8], way: &[usize]) -> Option<usize> {
    let varint = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).ok();
    let mut count = 0;
    while !message.is_empty() && count <= FIELDS_MAX {
        let key = varint(&mut message)?;
        let length = match key & 7 {
            0 => varint(&mut message).map(|_| 0)?,
            1 => 8,
            LENGTH_DELIMITED => varint(&mut message)?,
            5 => 4,
            _ => return None,
        };
        let value = message.split_off(..length)?;
        count += match way {
            [number, rest @ ..] if key == number << 3 | LENGTH_DELIMITED => 1 + count_fields(value, rest)?,
            _ => 1,
        };
    }
    Some(count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{self, item::Item, publish_reply::Reply, share_request::Request};

    /// `message` puts so many entries in a list, which `around` other fields go with.
    fn is_limited<U: Message + Default + PartialEq + 'static>(around: usize, message: fn(usize) -> U) {
        let fullest = message(FIELDS_MAX - around);
        assert!(decode::<U>(fullest.encode_to_vec().into()).unwrap() == fullest);
        let refusal = decode::<U>(message(FIELDS_MAX - around + 1).encode_to_vec().into()).err().unwrap();
        assert_eq!(refusal.message(), "it has more than 500000 fields");
    }

    #[test]
    fn lists_are_limited_at_every_depth() {
        is_limited(0, |count| Delivery { items: vec![wire::Item::default(); count], acknowledged: 0 });
        is_limited(2, |count| {
            let start = wire::Start { unfinished: vec![Default::default(); count], ..Default::default() };
            Delivery { items: vec![wire::Item { item: Some(Item::Start(start)) }], acknowledged: 0 }
        });
        is_limited(2, |count| {
            let placements = vec![Default::default(); count];
            let opened = wire::Opened { placements, next: u64::MAX, ..Default::default() };
            PublishReply { reply: Some(Reply::Opened(opened)) }
        });
        is_limited(2, |count| {
            let foreign = (0..count).map(|number| (number.to_string(), 0)).collect();
            let subscribe = Some(wire::SubscribeRequest { foreign, ..Default::default() });
            ShareRequest { request: Some(Request::Join(wire::Join { subscribe, group: String::new() })) }
        });
    }

    #[test]
    fn a_publishers_bytes_are_not_counted_and_a_cut_message_is_refused() {
        let batch = wire::Batch { batch: [8, 0].repeat(2 * FIELDS_MAX).into(), ..Default::default() };
        let delivery =
            Delivery { items: vec![wire::Item { item: Some(Item::Batch(batch)) }], acknowledged: 0 };
        let bytes = bytes::Bytes::from(delivery.encode_to_vec());
        assert!(decode::<Delivery>(bytes.clone()).unwrap() == delivery);
        assert!((1..20).all(|length| decode::<Delivery>(bytes.slice(..length)).is_err()));
    }
}
