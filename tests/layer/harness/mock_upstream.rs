//! Sends one request through the layer to a mock upstream that returns given bytes.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use tower::Layer;
use tower_toolgate::settings::Mode;
use tower_toolgate::{Body, Policy, Settings, ToolGateLayer};

use crate::reference::block_on;
use crate::support::client::Transport;

pub const MESSAGES_PATH: &str = "/v1/messages";
pub const CHAT_PATH: &str = "/v1/chat/completions";
pub const RESPONSES_PATH: &str = "/v1/responses";
pub const GEMINI_PATH: &str = "/v1beta/models/gemini-2.5-flash:generateContent";
pub const CONVERSE_PATH: &str = "/model/amazon.nova-pro-v1:0/converse";

/// An empty reply that is valid on every API.
const EMPTY_REPLY: &str = r#"{"content":[],"choices":[],"candidates":[],"output":{}}"#;

/// Returns a policy that denies every tool name containing `secret`.
pub fn deny_secret_policy() -> Policy {
    Policy::allow_all().deny(["*secret*"])
}

/// Returns an eager layer with [`deny_secret_policy`].
pub fn deny_secret_layer() -> ToolGateLayer {
    build_eager_layer(deny_secret_policy())
}

pub fn build_eager_layer(policy: Policy) -> ToolGateLayer {
    let settings = Settings { mode: Mode::Eager, ..Settings::default() };
    ToolGateLayer::new(policy).with_settings(settings)
}

#[derive(Debug)]
pub struct RecordedExchange {
    pub status: u16,
    pub body: String,
    /// The requests that reached the upstream.
    pub upstream_requests: Vec<(HeaderMap, String)>,
}

impl RecordedExchange {
    #[track_caller]
    pub fn assert_refused(&self, status: u16, cause: &str) {
        let is_refused =
            self.status == status && self.body.contains(cause) && self.upstream_requests.is_empty();
        assert!(is_refused, "expected {status} for {cause:?}: {:.600}", format!("{self:?}"));
    }

    #[track_caller]
    pub fn upstream_body(&self) -> &str {
        assert_eq!(self.upstream_requests.len(), 1, "{self:?}");
        &self.upstream_requests[0].1
    }

    #[track_caller]
    pub fn upstream_json(&self) -> Value {
        serde_json::from_str(self.upstream_body()).unwrap()
    }
}

pub fn build_request(path: &str, body: impl ToString) -> Request<Bytes> {
    Request::post(path).body(body.to_string().into()).unwrap()
}

pub fn post_json(layer: &ToolGateLayer, path: &str, body: impl ToString) -> RecordedExchange {
    send_request(layer, build_request(path, body))
}

pub fn send_request(layer: &ToolGateLayer, request: Request<Bytes>) -> RecordedExchange {
    send_with_replies(layer, request, &[])
}

/// Sends `request`. The upstream returns `replies` in order, then `EMPTY_REPLY`. A reply that does
/// not start with `{` is sent as an event stream.
pub fn send_with_replies(
    layer: &ToolGateLayer,
    request: Request<Bytes>,
    replies: &[&str],
) -> RecordedExchange {
    let replies: Arc<[String]> = replies.iter().map(ToString::to_string).collect();
    let upstream_requests = Arc::new(Mutex::new(Vec::new()));
    let received = Arc::clone(&upstream_requests);
    let upstream = tower::service_fn(move |request: Request<Body>| {
        let received = Arc::clone(&received);
        let replies = Arc::clone(&replies);
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let mut received = received.lock().unwrap();
            let reply = replies.get(received.len()).map_or(EMPTY_REPLY, String::as_str).to_owned();
            received.push((head.headers, String::from_utf8_lossy(&body).into_owned()));
            let content_type =
                if reply.starts_with('{') { "application/json" } else { "text/event-stream" };
            let response = Response::builder().header("content-type", content_type);
            Ok::<_, Infallible>(response.body(Full::new(Bytes::from(reply))).unwrap())
        }
    });
    let response = block_on(layer.layer(upstream).round_trip(request)).unwrap();
    let upstream_requests = upstream_requests.lock().unwrap().clone();
    RecordedExchange {
        status: response.status().as_u16(),
        body: String::from_utf8_lossy(response.body()).into(),
        upstream_requests,
    }
}
