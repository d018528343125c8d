//! Reading JSON from requests, and making responses.

use std::io;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http_body_util::{BodyExt, Full, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    StatusCode,
    body::{Frame, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::ser::{Formatter, Serializer};
use veilbus_envelope::{Error, ErrorKind, Reason, Result, error};

/// Room for a message's 64 KiB of labels, however they are escaped.
pub const JSON_BYTES_MAX: usize = 512 << 10;

pub type Response = hyper::Response<Body>;
type Body = UnsyncBoxBody<Bytes, Error>;

pub async fn read<T: DeserializeOwned>(body: Incoming) -> Result<T> {
    let whole = Limited::new(body, JSON_BYTES_MAX).collect().await;
    parse(&whole.map_err(|cause| error!(Invalid, "cannot read the request: {cause}"))?.to_bytes())
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|cause| error!(Invalid, "the request is malformed: {cause}"))
}

pub fn whole(kind: &'static str, bytes: impl Into<Bytes>) -> Response {
    typed(kind, Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync())
}

/// A piece is asked for only when the browser has room for it. An error breaks the connection.
pub fn streamed(kind: &'static str, pieces: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Response {
    typed(kind, StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync())
}

fn typed(kind: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub fn json(value: &impl Serialize) -> Response {
    whole("application/json", line(value))
}

pub fn line(value: &impl Serialize) -> Bytes {
    let mut out = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut out, Exact)).expect("every key is a string");
    out.push(b'\n');
    out.into()
}

/// An error as the page shows it.
#[derive(Clone, Serialize)]
pub struct Failure {
    pub cause: String,
    pub hint: Option<String>,
    /// The [name](veilbus_envelope::Reason::name) of the particular cause, where the error has one.
    pub reason: Option<&'static str>,
    pub is_denial: bool,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self {
            cause: error.to_string(),
            hint: error.hint().map(str::to_owned),
            reason: error.reason().map(Reason::name),
            is_denial: error.kind() == ErrorKind::Denied,
        }
    }
}

pub fn failure(error: &Error) -> Response {
    let status = match error.kind() {
        ErrorKind::Invalid => StatusCode::BAD_REQUEST,
        ErrorKind::Denied => StatusCode::FORBIDDEN,
        ErrorKind::Gone => StatusCode::NOT_FOUND,
        ErrorKind::Tampered => StatusCode::BAD_GATEWAY,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    refusal(status, error)
}

pub fn no_such_page() -> Error {
    error!(Gone, "the console has no such page")
}

pub fn refusal(status: StatusCode, error: &Error) -> Response {
    let mut response = json(&Failure::from(error));
    *response.status_mut() = status;
    response
}

/// Quotes the integers that JavaScript would round.
struct Exact;

impl Formatter for Exact {
    fn write_i128<W: ?Sized + io::Write>(&mut self, out: &mut W, value: i128) -> io::Result<()> {
        if value.unsigned_abs() < 1 << 53 { write!(out, "{value}") } else { write!(out, "\"{value}\"") }
    }

    fn write_i64<W: ?Sized + io::Write>(&mut self, out: &mut W, value: i64) -> io::Result<()> {
        self.write_i128(out, value.into())
    }

    fn write_u64<W: ?Sized + io::Write>(&mut self, out: &mut W, value: u64) -> io::Result<()> {
        self.write_i128(out, value.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_its_reason() {
        let shown = |error| serde_json::to_value(Failure::from(&error)).unwrap()["reason"].clone();
        assert_eq!(shown(error!(Tampered: KeyRetired, "the key has had its strikes")), "key_retired");
        assert!(shown(error!(Failed, "the disk is full")).is_null());
    }
}
