//! Pooled HTTP connections, with one retry for a request that was sent on a stale connection.

use std::error::Error as _;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use http::{Extensions, Request, Response};
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, Error, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower_toolgate::Body;

use super::connector::{ConnectionUsed, Connector};
use crate::serve::load_counter::{LoadCounter, LoadGuard};

type Client = legacy::Client<Connector, Body>;

/// A client keeps one HTTP/2 connection per host, and queues requests beyond the server's stream
/// limit, which is often 100. A reply can last minutes, so each client stays below that limit.
const MAX_STREAMS_PER_CLIENT: usize = 64;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const HTTP2_KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// A connection that the server had already closed fails within one network round trip. After a
/// later failure the server may have processed the request, so it is not retried.
const STALE_CONNECTION_WINDOW: Duration = Duration::from_millis(500);

/// The connection tasks run on the runtime that sent the connection's first request.
pub(in crate::serve) struct ConnectionPool {
    connector: Connector,
    clients: Mutex<Vec<PooledClient>>,
}

struct PooledClient {
    client: Client,
    stream_count: LoadCounter,
}

impl ConnectionPool {
    pub(in crate::serve) fn new(connector: Connector) -> Self {
        Self { connector, clients: Mutex::default() }
    }

    /// Sends `request`. The caller holds the returned guard until the response body has ended.
    pub(in crate::serve) async fn send(
        &self,
        request: Request<Body>,
    ) -> Result<(Response<Incoming>, LoadGuard), Error> {
        let retry_request = try_clone_request(&request);
        let start_time = Instant::now();
        let (response_future, stream_guard) = self.start_request(request);
        let response = match (response_future.await, retry_request) {
            (Err(error), Some(request))
                if start_time.elapsed() < STALE_CONNECTION_WINDOW && is_stale(&error) =>
            {
                tracing::debug!(%error, "retrying on a new connection");
                // Other idle connections may be stale too, so the retry uses an empty pool.
                self.build_client().request(request).await?
            }
            (result, _) => result?,
        };
        if let Some(ConnectionUsed(is_used)) = response.extensions().get() {
            is_used.store(true, Ordering::Relaxed);
        }
        Ok((response, stream_guard))
    }

    fn start_request(&self, request: Request<Body>) -> (ResponseFuture, LoadGuard) {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        let has_capacity =
            |client: &&PooledClient| client.stream_count.get() < MAX_STREAMS_PER_CLIENT;
        let pooled = match clients.iter().find(has_capacity) {
            Some(pooled) => pooled,
            None => clients.push_mut(PooledClient {
                client: self.build_client(),
                stream_count: LoadCounter::default(),
            }),
        };
        (pooled.client.request(request), pooled.stream_count.increment())
    }

    fn build_client(&self) -> Client {
        legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http2_keep_alive_interval(HTTP2_KEEP_ALIVE_INTERVAL)
            .build(self.connector.clone())
    }
}

/// Copies a request that may be sent twice: an idempotent one without a body, or one whose body
/// the gateway built in memory. Uploads and other uninspected bodies are streamed, never retried.
fn try_clone_request(request: &Request<Body>) -> Option<Request<Body>> {
    let is_empty = http_body::Body::is_end_stream(request.body());
    let body = if is_empty && request.method().is_idempotent() {
        Body::default()
    } else {
        request.body().try_clone()?
    };
    let mut copy = Request::new(body);
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    Some(copy)
}

/// Whether `error` is the loss of a connection that had served an earlier request.
fn is_stale(error: &Error) -> bool {
    let mut extensions = Extensions::new();
    if let Some(connection) = error.connect_info() {
        connection.get_extras(&mut extensions);
    }
    let was_reused =
        extensions.get().is_some_and(|ConnectionUsed(is_used)| is_used.load(Ordering::Relaxed));
    let cause = error.source().and_then(|source| source.downcast_ref::<hyper::Error>());
    was_reused && cause.is_some_and(|cause| !cause.is_parse() && !cause.is_user())
}
