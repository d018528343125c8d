//! Calls that tell their connection when they await an answer, so that a hung broker is noticed in seconds.

use std::task::{Context, Poll};

use futures_util::{StreamExt, future::BoxFuture, stream};
use http_body_util::{BodyStream, StreamBody};
use tonic::{
    body::Body,
    codegen::http::{Request, Response},
    transport,
};
use tower::Service;

use crate::{Traffic, codec::prefixes_first, stated_time};

/// The calls that may rightly be silent for days, once their first message has come.
const STANDING_CALLS: [&str; 3] = ["/Publish", "/Subscribe", "/Share"];

/// What the generated client makes its calls on.
#[derive(Clone, Debug)]
pub struct Channel {
    pub(crate) transport: transport::Channel,
    pub(crate) traffic: Traffic,
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = transport::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, task: &mut Context) -> Poll<Result<(), Self::Error>> {
        self.transport.poll_ready(task)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        stated_time::state(request.headers_mut());
        let is_standing = STANDING_CALLS.iter().any(|call| request.uri().path().ends_with(call));
        let traffic = self.traffic.clone();
        let answer = self.transport.call(request);
        Box::pin(async move {
            let _awaiting = traffic.awaiting();
            Ok(answer.await?.map(|body| prefixes_first(awaited(body, traffic, is_standing))))
        })
    }
}

/// A body counts as awaited while its reader is waiting for the next piece.
fn awaited(body: Body, traffic: Traffic, is_standing: bool) -> Body {
    let mut frames = BodyStream::new(body);
    let mut awaiting = None;
    let mut is_due = true;
    Body::new(StreamBody::new(stream::poll_fn(move |task| {
        let frame = frames.poll_next_unpin(task);
        if frame.is_ready() {
            awaiting = None;
            is_due = !is_standing;
        } else if is_due && awaiting.is_none() {
            awaiting = Some(traffic.awaiting());
        }
        frame
    })))
}
