//! Which request goes where, and what it must show first.

use std::{convert::Infallible, sync::Arc};

use hyper::{Method, Request, StatusCode, body::Incoming, header::HeaderValue};
use veilbus_envelope::{Result, error};

use crate::{
    State, admin, assets,
    http::{self, Response},
    zone,
};

/// With Trusted Types and no policy, the browser refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    // Under `no-referrer` a browser may send `Origin: null` with the page's own requests.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn answer(state: Arc<State>, request: Request<Incoming>) -> Result<Response, Infallible> {
    let mut response = route(&state, request).await.unwrap_or_else(|cause| http::failure(&cause));
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}

async fn route(state: &Arc<State>, request: Request<Incoming>) -> Result<Response> {
    let (head, body) = request.into_parts();
    state.guard.check_site(&head.headers)?;
    let path = head.uri.path();
    if head.method == Method::GET {
        if let Some(asset) = assets::find(path) {
            return Ok(asset);
        }
        if let Some(ticket) = path.strip_prefix("/download/") {
            return state.logs.download(ticket);
        }
    }
    if !state.guard.has_token(&head.headers) {
        let cause = error!(Denied, "the token is missing, or is not this console's")
            .with_hint("open the whole address that `veilbus console` printed; each start has a new one");
        return Ok(http::refusal(StatusCode::UNAUTHORIZED, &cause));
    }
    let route = path.strip_prefix("/api/").filter(|_| head.method == Method::POST);
    let route = route.ok_or_else(http::no_such_page)?;
    Ok(match route.split_once('/').unwrap_or_default() {
        ("outbox", route) => state.outbox.as_ref().map_err(Clone::clone)?.answer(route, body).await?,
        ("log", route) => state.logs.answer(route, body).await?,
        ("zone", route) => zone::answer(state, route, body).await?,
        ("admin", route) => admin::answer(state, route, body).await?,
        _ => return Err(http::no_such_page()),
    })
}
