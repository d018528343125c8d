//! Health and metrics over plain HTTP.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::CONTENT_TYPE,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};
use veilbus_envelope::Result;

use crate::shared::Shared;

const CONNECTIONS_MAX: usize = 64;
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(shared: &Arc<Shared>, listener: TcpListener) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() == CONNECTIONS_MAX {
            connections.join_next().await;
        }
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(200)).await;
            continue;
        };
        let shared = shared.clone();
        let service = service_fn(move |request| answer(shared.clone(), request));
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
        connections.spawn(timeout(CONNECTION_TIME_MAX, connection));
    }
}

async fn answer(
    shared: Arc<Shared>,
    request: Request<Incoming>,
) -> hyper::http::Result<Response<Full<Bytes>>> {
    let (status, kind, text) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, path @ ("/health" | "/metrics")) => {
            let page = match path {
                "/health" => shared.check_health().map(|()| (TEXT, "ok\n".into())),
                _ => shared.metrics_text().await.map(|text| (METRICS, text)),
            };
            page.map_or_else(
                |cause| (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{cause}\n")),
                |(kind, text)| (StatusCode::OK, kind, text),
            )
        }
        _ => (StatusCode::NOT_FOUND, TEXT, "there are GET /health and GET /metrics\n".into()),
    };
    Response::builder().status(status).header(CONTENT_TYPE, kind).body(text.into())
}

impl Shared {
    pub fn check_health(&self) -> Result<()> {
        self.check_available().and_then(|()| self.check_serving(&self.ledger()))
    }
}
