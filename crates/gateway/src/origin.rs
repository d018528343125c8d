//! Which web pages may open a WebSocket.
//!
//! A browser lets any page connect to any address, loopback included, and names the page in the `Origin` header.
//! Other programs send no such header, or repeat in it the address that they dialled.

use std::{net::IpAddr, str::FromStr};

use tokio_tungstenite::tungstenite::http::uri::Authority;
use veilbus_envelope::{Error, Result, error};

/// The scheme, host and port of a web page, written as a browser sends them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(String);

#[derive(Clone, Copy)]
pub enum Pages<'a> {
    Any,
    Only(&'a [Origin]),
}

impl FromStr for Origin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed =
            || error!(Invalid, "an origin has a scheme, a host and no path, as in https://example.com");
        let text = text.to_ascii_lowercase();
        let (scheme, rest) = text.split_once("://").ok_or_else(malformed)?;
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        if scheme.is_empty() || rest.contains(['*', '@']) || rest.parse::<Authority>().is_err() {
            return Err(malformed());
        }
        let without_default_port = match scheme {
            "http" => rest.strip_suffix(":80"),
            "https" => rest.strip_suffix(":443"),
            _ => None,
        };
        Ok(Self(format!("{scheme}://{}", without_default_port.unwrap_or(rest))))
    }
}

impl Pages<'_> {
    /// Whether a handshake with these `Origin` and `Host` headers may go on.
    pub fn allow(self, origin: &str, host: &str, has_tls: bool) -> bool {
        let Self::Only(allowed) = self else { return true };
        is_own(origin, host, has_tls) || origin.parse().is_ok_and(|origin| allowed.contains(&origin))
    }
}

/// Whether the origin is the gateway itself, which serves no pages.
///
/// A page whose owner points its name at the gateway (DNS rebinding) also has an origin equal to its host. With TLS
/// the browser refuses the gateway's certificate for that name. Without it, only a host that DNS has no say in counts.
fn is_own(origin: &str, host: &str, has_tls: bool) -> bool {
    let scheme = if has_tls { "https://" } else { "http://" };
    origin.strip_prefix(scheme) == Some(host) && (has_tls || is_beyond_dns(host))
}

fn is_beyond_dns(host: &str) -> bool {
    let without_port = host.rsplit_once(':').map_or(host, |(name, _)| name);
    let is_address = |name: &str| name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    without_port.eq_ignore_ascii_case("localhost") || is_address(without_port) || is_address(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_pages_and_the_gateway_itself_are_allowed() {
        let listed = ["HTTPS://Panel.example:443/".parse().unwrap()];
        for (origin, host, has_tls, expected) in [
            ("https://panel.example", "127.0.0.1:9001", false, true),
            ("http://panel.example", "127.0.0.1:9001", false, false),
            ("https://panel.example:8443", "127.0.0.1:9001", false, false),
            ("http://127.0.0.1:9001", "127.0.0.1:9001", false, true),
            ("http://localhost:9001", "localhost:9001", false, true),
            ("http://[::1]:9001", "[::1]:9001", false, true),
            ("http://::1:9001", "::1:9001", false, true),
            ("http://localhost:3000", "localhost:9001", false, false),
            ("http://rebound.example:9001", "rebound.example:9001", false, false),
            ("http://127.0.0.1.example:9001", "127.0.0.1.example:9001", false, false),
            ("https://gateway.example", "gateway.example", true, true),
            ("http://gateway.example", "gateway.example", true, false),
            ("null", "127.0.0.1:9001", false, false),
        ] {
            assert_eq!(Pages::Only(&listed).allow(origin, host, has_tls), expected, "{origin} at {host}");
        }
    }

    #[test]
    fn an_origin_names_one_site() {
        for text in ["null", "*", "example.com", "https://", "https://*.example.com", "https://example.com/a"]
        {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }
}
