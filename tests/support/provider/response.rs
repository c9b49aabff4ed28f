//! The simulator's response, with methods for fault injection.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::super::endpoint::Endpoint;
use super::super::framing::{encode_aws_exception, encode_sse_data, encode_sse_event};
use super::super::json::{KeyOrder, serialize_json};

#[derive(Debug, Clone)]
pub struct ProviderResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// For a stream, one chunk for each event.
    pub chunks: Vec<Bytes>,
    pub end: StreamEnd,
}

/// The behavior of the response body after its last chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamEnd {
    Clean,
    /// The body fails with a connection reset.
    Reset,
    /// The body stays pending indefinitely.
    Pending,
}

impl ProviderResponse {
    pub fn new(content_type: &'static str, chunks: Vec<Bytes>) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert("content-type", content_type.parse().unwrap());
        Self { status: StatusCode::OK, headers, chunks, end: StreamEnd::Clean }
    }

    pub fn json(body: &Value) -> Self {
        let body = serialize_json(body, KeyOrder::TypeFirst);
        let length = body.len();
        let mut response = Self::new("application/json", vec![body.into()]);
        response.headers.insert("content-length", length.into());
        response
    }

    /// Creates an HTTP error response in the format of `endpoint`.
    pub fn error(endpoint: Endpoint, status: u16, message: &str) -> Self {
        Rejection { status, message: message.into(), code: None }.to_response(endpoint)
    }

    pub fn body(&self) -> Bytes {
        self.chunks.concat().into()
    }

    /// Splits the body into chunks whose sizes `next_size` returns.
    pub fn rechunk(&mut self, mut next_size: impl FnMut() -> usize) {
        let mut body = self.body();
        self.chunks.clear();
        while !body.is_empty() {
            self.chunks.push(body.split_to(next_size().clamp(1, body.len())));
        }
    }

    /// Truncates the body to `length` bytes, followed by `end`.
    pub fn truncate(&mut self, length: usize, end: StreamEnd) {
        let mut body = self.body();
        body.truncate(length);
        self.headers.remove("content-length");
        self.chunks = vec![body];
        self.end = end;
    }

    /// Ends the stream with the provider's error event after `event_count` events.
    pub fn fail_after(&mut self, endpoint: Endpoint, event_count: usize, message: &str) {
        let google = json!({"error": {"code": 503, "message": message, "status": "UNAVAILABLE"}});
        self.chunks.truncate(event_count);
        self.chunks.push(match endpoint {
            Endpoint::Messages | Endpoint::Vertex => encode_sse_event(
                &json!({"type": "error", "error": {"type": "overloaded_error", "message": message}}),
            ),
            Endpoint::Bedrock | Endpoint::Converse => {
                encode_aws_exception("modelStreamErrorException", &json!({"message": message}))
            }
            Endpoint::Chat => encode_sse_data(&json!({"error": {"type": "server_error", "message": message}})),
            Endpoint::Responses => encode_sse_event(&json!({"type": "error", "code": "server_error",
                "message": message, "param": null, "sequence_number": event_count})),
            Endpoint::Gemini => encode_sse_data(&google),
            Endpoint::GeminiArray => format!("{}{google}]", if event_count == 0 { "[" } else { "," }).into(),
        });
    }
}

#[derive(Debug)]
pub(super) struct Rejection {
    status: u16,
    pub message: String,
    code: Option<&'static str>,
}

impl Rejection {
    pub fn invalid(message: String) -> Self {
        Self { status: 400, message, code: None }
    }

    pub fn coded(message: String, code: &'static str) -> Self {
        Self { status: 400, message, code: Some(code) }
    }

    pub fn not_found(message: String, code: Option<&'static str>) -> Self {
        Self { status: 404, message, code }
    }

    pub fn to_response(&self, endpoint: Endpoint) -> ProviderResponse {
        let Self { status, message, code } = self;
        let (anthropic, google, amazon) = match status {
            400 => ("invalid_request_error", "INVALID_ARGUMENT", "ValidationException"),
            404 => ("not_found_error", "NOT_FOUND", "ResourceNotFoundException"),
            429 => ("rate_limit_error", "RESOURCE_EXHAUSTED", "ThrottlingException"),
            _ => ("api_error", "INTERNAL", "InternalServerException"),
        };
        let mut response = ProviderResponse::json(&match endpoint {
            Endpoint::Messages | Endpoint::Vertex => {
                let mut error = json!({"type": anthropic, "message": message});
                if let Some(code) = code {
                    error["details"] = json!({"error_code": code});
                }
                json!({"type": "error", "error": error})
            }
            Endpoint::Chat | Endpoint::Responses => {
                let kind = if *status < 500 { "invalid_request_error" } else { "server_error" };
                json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
            }
            Endpoint::Gemini | Endpoint::GeminiArray => {
                json!({"error": {"code": status, "message": message, "status": google}})
            }
            Endpoint::Bedrock | Endpoint::Converse => json!({"message": message}),
        });
        if matches!(endpoint, Endpoint::Bedrock | Endpoint::Converse) {
            response.headers.insert("x-amzn-errortype", amazon.parse().unwrap());
        }
        response.status = StatusCode::from_u16(*status).unwrap();
        response
    }
}
