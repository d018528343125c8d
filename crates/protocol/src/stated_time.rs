//! The time that a caller states with each call. A broker checks its own clock against it.

use std::time::{Duration, SystemTime};

use tonic::codegen::http::HeaderMap;

/// Its value is in whole seconds since 1970.
const HEADER: &str = "veilbus-time";

pub fn state(headers: &mut HeaderMap) {
    headers.insert(HEADER, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().into());
}

/// A caller that sends no number has stated nothing.
pub fn read(headers: &HeaderMap) -> Option<Duration> {
    headers.get(HEADER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}
