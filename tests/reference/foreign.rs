//! Requests and replies in the format of another API, or inside an envelope, on a known route.
//!
//! The layer may refuse or filter them, but must not forward a denied definition or call.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use arbitrary::{Arbitrary, Result, Unstructured};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::{Layer, service_fn};
use tower_toolgate::{Body, Policy, Settings, ToolGateLayer};

use super::block_on;
use super::case::{build_tool, format_canary, generate_settings};
use crate::support::client::{Transport, decode_frames};
use crate::support::framing::{
    EVENT_STREAM, Frame, SSE, decode_aws_stream, decode_sse, encode_aws_event, encode_sse_data,
};
use crate::support::provider::ProviderBody;
use crate::support::{Client, Endpoint, Json, ProviderResponse, Simulator};

const DENIED_TOOL: &str = "secret";

#[derive(Debug)]
pub struct ForeignCase {
    /// The route that the request is sent to, which also selects the reply's framing.
    endpoint: Endpoint,
    stream: bool,
    request_format: Format,
    reply_format: Format,
    settings: Settings,
    chunk_size: usize,
}

/// The format of a request body or of a reply.
#[derive(Debug, Clone, Copy)]
struct Format {
    endpoint: Endpoint,
    /// Wraps each JSON value in a `request` or `response` member, like Gemini Code Assist.
    has_envelope: bool,
}

impl<'a> Arbitrary<'a> for ForeignCase {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let endpoint = *input.choose(&Endpoint::ALL)?;
        let stream = input.arbitrary::<bool>()? || endpoint == Endpoint::GeminiArray;
        let native = Format { endpoint, has_envelope: false };
        let source = *input.choose(&Endpoint::EACH_API)?;
        let has_envelope = input.ratio(1, 4)? || source.api() == endpoint.api();
        let foreign = Format { endpoint: source, has_envelope };
        let formats = [(foreign, foreign), (foreign, native), (native, foreign)];
        let (request_format, reply_format) = *input.choose(&formats)?;
        let chunk_size = *input.choose(&[usize::MAX, 7, 61])?;
        let settings = generate_settings(input)?;
        Ok(Self { endpoint, stream, request_format, reply_format, settings, chunk_size })
    }
}

/// Sends the request of `case` to an upstream that always replies with a denied call.
///
/// # Panics
///
/// If the denied definition is sent upstream, or the denied call reaches the client.
pub fn check_case(case: &ForeignCase) {
    let mut reply = case.build_reply();
    assert!(contains_denied_call(&reply.body()), "the generated reply has no denied call");
    reply.rechunk(|| case.chunk_size);

    let upstream_bodies = Arc::new(Mutex::new(Vec::new()));
    let recorded_bodies = Arc::clone(&upstream_bodies);
    let upstream = service_fn(move |request: Request<Body>| {
        let recorded_bodies = Arc::clone(&recorded_bodies);
        let response = Response::<ProviderBody>::from(reply.clone());
        async move {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            recorded_bodies.lock().unwrap().push(String::from_utf8_lossy(&body).into_owned());
            Ok::<_, Infallible>(response)
        }
    });
    let mut settings = case.settings.clone();
    settings.limits.rounds = 1;
    let layer = ToolGateLayer::new(Policy::allow_all().deny([DENIED_TOOL])).with_settings(settings);
    let response = block_on(layer.layer(upstream).round_trip(case.build_request())).unwrap();

    for body in upstream_bodies.lock().unwrap().iter() {
        assert!(!body.contains(&format_canary(DENIED_TOOL)), "P2: sent upstream: {body}");
    }
    assert!(!contains_denied_call(response.body()), "P3: the client received {response:?}");
}

impl ForeignCase {
    fn build_client(&self, endpoint: Endpoint) -> Client {
        let mut client =
            Client::new(endpoint, self.stream, ["ok", DENIED_TOOL].map(build_tool).into());
        client.add_user_message(&format!("sim: call {DENIED_TOOL}"));
        client
    }

    fn build_request(&self) -> Request<Bytes> {
        let client = self.build_client(self.endpoint);
        let mut body = self.build_client(self.request_format.endpoint).build_body();
        if self.request_format.has_envelope {
            body = json!({"model": client.model, "project": "demo", "request": body});
        }
        client.build_post(&client.path(), &body)
    }

    /// Builds the simulator's reply in `reply_format`, with the framing of `endpoint`.
    fn build_reply(&self) -> ProviderResponse {
        let client = self.build_client(self.reply_format.endpoint);
        let request = client.build_request();
        let body = Simulator::new()
            .handle(&client.path(), request.headers(), request.body().clone())
            .body();
        let parse_payload = |text: &str| {
            let payload: Value = text.parse().ok()?;
            Some(if self.reply_format.has_envelope {
                json!({"response": payload})
            } else {
                payload
            })
        };
        if !self.stream {
            return ProviderResponse::json(&parse_payload(str::from_utf8(&body).unwrap()).unwrap());
        }
        let frames = decode_frames(client.endpoint, &body).unwrap();
        let events = frames.iter().filter_map(|frame| Some((frame, parse_payload(&frame.data)?)));
        let content_type = match self.endpoint {
            Endpoint::GeminiArray => {
                return ProviderResponse::json(&events.map(|(_, payload)| payload).collect());
            }
            Endpoint::Bedrock | Endpoint::Converse => EVENT_STREAM,
            _ => SSE,
        };
        let chunks = events.map(|(frame, payload)| self.encode_event(frame, &payload));
        ProviderResponse::new(content_type, chunks.collect())
    }

    fn encode_event(&self, source: &Frame, payload: &Value) -> Bytes {
        let name = &source.name;
        match self.endpoint {
            Endpoint::Converse => encode_aws_event(name, payload),
            Endpoint::Bedrock => {
                // `InvokeModel` streams a Converse event as an object with the event's name as key.
                let is_converse = self.reply_format.endpoint == Endpoint::Converse;
                let inner = if is_converse { json!({name: payload}) } else { payload.clone() };
                encode_aws_event(
                    "chunk",
                    &json!({"bytes": BASE64_STANDARD.encode(inner.to_string())}),
                )
            }
            _ if name.is_empty() => encode_sse_data(payload),
            _ => format!("event: {name}\ndata: {payload}\n\n").into(),
        }
    }
}

/// Returns whether any JSON payload of `body`, in any framing, contains a call to the denied tool.
fn contains_denied_call(body: &[u8]) -> bool {
    let frames = [decode_aws_stream(body).unwrap_or_default(), decode_sse(body)].concat();
    let texts = frames.iter().map(|frame| frame.data.as_bytes()).chain([body]);
    texts
        .filter_map(|text| serde_json::from_slice(text).ok())
        .any(|value| is_or_contains_call(&value))
}

fn is_or_contains_call(value: &Value) -> bool {
    if let Some(encoded) = value["bytes"].as_str() {
        return contains_denied_call(&BASE64_STANDARD.decode(encoded).unwrap());
    }
    match value {
        // Responses echoes the client's own definitions, each of which has a description.
        Value::Object(members) => {
            value["name"] == DENIED_TOOL && !value.has_key("description")
                || members.values().any(is_or_contains_call)
        }
        Value::Array(items) => items.iter().any(is_or_contains_call),
        _ => false,
    }
}
