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
use tokio::{net::TcpListener, time::timeout};
use veilbus_envelope::Result;

use crate::accept;

const CONNECTIONS_MAX: usize = 64;
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A server's two answers. An error is sent as its text, with status 503.
pub trait Monitored: Send + Sync + 'static {
    fn check_health(&self) -> Result<()>;

    /// The metrics, in the OpenMetrics text format.
    fn metrics_text(&self) -> impl Future<Output = Result<String>> + Send;
}

/// Answers `GET /health` and `GET /metrics` for anyone who connects. Dropping the future closes the port.
pub async fn serve(server: Arc<impl Monitored>, listener: TcpListener) -> Infallible {
    let serve = |socket| {
        let server = server.clone();
        let service = service_fn(move |request| answer(server.clone(), request));
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
        timeout(CONNECTION_TIME_MAX, connection)
    };
    accept::serve_each(&listener, CONNECTIONS_MAX, serve).await
}

async fn answer(
    server: Arc<impl Monitored>,
    request: Request<Incoming>,
) -> hyper::http::Result<Response<Full<Bytes>>> {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    match request.uri().path() {
        "/health" if is_read => match server.check_health() {
            Ok(()) => respond(StatusCode::OK, TEXT, "ok\n".into()),
            Err(cause) => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{cause}\n")),
        },
        "/metrics" if is_read => match server.metrics_text().await {
            Ok(text) => respond(StatusCode::OK, METRICS, text),
            Err(cause) => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{cause}\n")),
        },
        _ => respond(StatusCode::NOT_FOUND, TEXT, "there are GET /health and GET /metrics\n".into()),
    }
}

fn respond(status: StatusCode, kind: &str, text: String) -> hyper::http::Result<Response<Full<Bytes>>> {
    Response::builder().status(status).header(CONTENT_TYPE, kind).body(text.into())
}
