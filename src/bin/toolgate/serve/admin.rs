//! The health and metrics endpoints, and the optional listener that serves only those.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tower_toolgate::Body;

use super::listener::Listener;
use super::state::ServerState;

#[derive(Clone, Copy)]
pub(super) enum AdminEndpoint {
    Health,
    Metrics,
}

impl AdminEndpoint {
    pub(super) fn from_request<B>(request: &Request<B>) -> Option<Self> {
        match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/healthz") => Some(Self::Health),
            (&Method::GET, "/metrics") => Some(Self::Metrics),
            _ => None,
        }
    }

    pub(super) fn build_response(self, state: &ServerState) -> Response<Body> {
        let (text, content_type) = match self {
            Self::Health => ("ok\n".to_owned(), "text/plain"),
            Self::Metrics => (state.telemetry.metrics.render(), "text/plain; version=0.0.4"),
        };
        let mut response = Response::new(Body::from(text));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}

pub(super) fn build_not_found_response() -> Response<Body> {
    let message = "`admin_listen` serves /healthz and /metrics, and `listen` all other paths\n";
    let mut response = Response::new(Body::from(message.to_owned()));
    *response.status_mut() = StatusCode::NOT_FOUND;
    response
}

/// Serves `admin_listen` until the process exits.
pub(super) async fn serve(listener: Listener, state: Arc<ServerState>) {
    loop {
        tokio::spawn(serve_connection(listener.accept().await, state.clone()));
    }
}

async fn serve_connection(stream: std::net::TcpStream, state: Arc<ServerState>) -> io::Result<()> {
    let service = service_fn(|request| {
        let response = match AdminEndpoint::from_request(&request) {
            Some(endpoint) => endpoint.build_response(&state),
            None => build_not_found_response(),
        };
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let io = TokioIo::new(TcpStream::from_std(stream)?);
    let connection = http1::Builder::new().timer(TokioTimer::new()).serve_connection(io, service);
    connection.await.map_err(io::Error::other)
}
