//! Loopback servers that stand in for providers and other services.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use http::request::Parts;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower::{BoxError, Service};

use crate::support::Simulator;

/// Binds a free loopback port, and returns the listener with its address.
pub async fn bind_listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// Serves `service` over HTTP/1.1 until the test ends, and returns its URL.
pub async fn start_server<S, B>(service: S) -> String
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let (listener, address) = bind_listener().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    format!("http://{address}")
}

/// Starts a simulated provider, and returns it with its `[[upstream]]` table.
pub async fn start_simulator() -> (Simulator, String) {
    let simulator = Simulator::new();
    let url = start_server(simulator.clone()).await;
    (simulator, format_upstream(&url))
}

pub fn format_upstream(url: &str) -> String {
    format!("[[upstream]]\nurl = \"{url}\"\n")
}

/// An upstream that records the head of each request, and responds with `{}`.
pub struct RecordingUpstream {
    pub url: String,
    heads: Arc<Mutex<Vec<Parts>>>,
}

impl RecordingUpstream {
    pub async fn start() -> Self {
        let heads = Arc::new(Mutex::new(Vec::new()));
        let server_heads = heads.clone();
        let service = tower::service_fn(move |request: Request<Incoming>| {
            server_heads.lock().unwrap().push(request.into_parts().0);
            std::future::ready(Ok::<_, Infallible>(Response::new("{}".to_owned())))
        });
        Self { url: start_server(service).await, heads }
    }

    /// Returns the request since the last call, and asserts that there was at most one.
    pub fn take_request(&self) -> Option<Parts> {
        let mut heads = self.heads.lock().unwrap();
        assert!(heads.len() <= 1);
        heads.pop()
    }
}
