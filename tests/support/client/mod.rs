//! A test client for each API. It validates replies at least as strictly as the official SDKs, and
//! modifies its history in the ways that real agents do.

/// Returns `ClientError::Malformed` unless the condition is true.
macro_rules! expect {
    ($condition:expr, $($message:tt)+) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err(ClientError::Malformed(format!($($message)+)));
        }
    };
}

mod chat;
mod converse;
mod gemini;
mod messages;
mod responses;

use std::fmt::Debug;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Extensions, HeaderMap, Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower::{Service, ServiceExt};

use super::catalog::Tool;
use super::endpoint::{Api, Endpoint};
use super::framing::{EVENT_STREAM, Frame, SSE, decode_aws_stream, decode_sse};
use super::json::{Json, KeyOrder, serialize_json};

#[derive(Debug, Clone)]
pub struct Client {
    pub endpoint: Endpoint,
    pub model: String,
    pub stream: bool,
    pub system: String,
    pub tools: Vec<Tool>,
    /// Additional elements of `tools`, in the API's format.
    pub raw_tools: Vec<Value>,
    /// Merged recursively into each request body.
    pub extra_fields: Value,
    pub headers: HeaderMap,
    pub extensions: Extensions,
    pub behavior: ClientBehavior,
    /// Messages, items or contents, in the API's own format.
    pub history: Vec<Value>,
    /// The ID of the last response, and the number of `history` items that it covers.
    pub previous_response: Option<(String, usize)>,
}

/// The modifications that the client applies to its history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClientBehavior {
    /// Removes unrecognised fields and blocks.
    pub drop_unknown: bool,
    /// Serializes keys in reverse order, and arguments with different whitespace.
    pub reorder_keys: bool,
    pub drop_reasoning: bool,
    /// Adds cache markers to the system prompt and the last message (Messages and Converse).
    pub cache_markers: bool,
    pub mark_last_tool: bool,
    /// Serializes a single unmarked text block as a string (Messages).
    pub collapse_text: bool,
    pub history_mode: HistoryMode,
}

/// How a Responses client refers to earlier turns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HistoryMode {
    /// Resends the items, with `store: false`.
    Items,
    /// Like `Items`, without item IDs.
    ItemsWithoutIds,
    /// Sends an `item_reference` for each output item other than a call.
    References,
    PreviousId,
}

impl Default for ClientBehavior {
    fn default() -> Self {
        Self {
            drop_unknown: true,
            reorder_keys: true,
            drop_reasoning: false,
            cache_markers: true,
            mark_last_tool: false,
            collapse_text: false,
            history_mode: HistoryMode::Items,
        }
    }
}

/// A complete, well-formed reply.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reply {
    pub id: String,
    pub text: String,
    pub calls: Vec<Call>,
    /// The stop reason, as the API names it.
    pub stop_reason: String,
    /// Includes cached tokens.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Blocks, items or parts; on Chat, the message of each choice.
    pub content: Vec<Value>,
    /// The response body, assembled from the events if it was streamed.
    pub assembled: Value,
    /// The JSON of each event, or of the body, decoded from any framing.
    pub events: Vec<Value>,
    pub raw: Bytes,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub namespace: Option<String>,
    /// A JSON string if the arguments are not valid JSON.
    pub arguments: Value,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ClientError {
    /// An error status, with its body.
    Http(u16, String),
    /// An error event.
    Stream(String),
    /// The service or the body failed.
    Transport(String),
    /// The stream ended early without an error. Several SDKs treat this as success.
    Truncated,
    Malformed(String),
}

/// The replies from one user message up to the first reply without calls.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Turn {
    pub replies: Vec<Reply>,
}

impl Turn {
    pub fn calls(&self) -> Vec<&Call> {
        self.replies.iter().flat_map(|reply| &reply.calls).collect()
    }

    pub fn call_names(&self) -> Vec<&str> {
        self.calls().into_iter().map(|call| call.name.as_str()).collect()
    }

    pub fn text(&self) -> String {
        self.replies.iter().map(|reply| reply.text.as_str()).collect()
    }
}

/// Sends a request and buffers the response. Implemented for the simulator and for any layer around
/// it.
pub trait Transport: Clone {
    fn round_trip(
        self,
        request: Request<Bytes>,
    ) -> impl Future<Output = Result<Response<Bytes>, ClientError>>;
}

impl<S, B> Transport for S
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error: Debug> + Clone,
    B: Body<Error: Debug>,
{
    async fn round_trip(self, request: Request<Bytes>) -> Result<Response<Bytes>, ClientError> {
        let to_transport_error = |error: &dyn Debug| ClientError::Transport(format!("{error:?}"));
        let response =
            self.oneshot(request.map(Full::new)).await.map_err(|e| to_transport_error(&e))?;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(
            head,
            body.collect().await.map_err(|e| to_transport_error(&e))?.to_bytes(),
        ))
    }
}

/// The API-specific operations of a client.
struct Protocol {
    build_body: fn(&Client) -> Value,
    build_user_message: fn(&str) -> Value,
    build_tool_results: fn(&[(&Call, String)]) -> Vec<Value>,
    /// Assembles stream events into the equivalent non-streamed body.
    assemble_stream: fn(&[Frame], &[Value]) -> Result<Value, ClientError>,
    parse_reply: fn(&Value) -> Result<Reply, ClientError>,
    to_history: fn(&Client, &Reply) -> Vec<Value>,
}

impl Client {
    /// Creates a client for `endpoint.newest_model()` with the default behavior.
    pub fn new(endpoint: Endpoint, stream: bool, tools: Vec<Tool>) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert("content-type", "application/json".parse().unwrap());
        headers.insert("authorization", "Bearer dummy-key".parse().unwrap());
        Self {
            endpoint,
            model: endpoint.newest_model().into(),
            stream,
            system: "You are a careful assistant.".into(),
            tools,
            raw_tools: Vec::new(),
            extra_fields: json!({}),
            headers,
            extensions: Extensions::new(),
            behavior: ClientBehavior::default(),
            history: Vec::new(),
            previous_response: None,
        }
    }

    /// Adds the user message `text` and runs the agent loop until a reply has no calls. The result
    /// of each call is `ran NAME`.
    pub async fn run_turn(
        &mut self,
        service: &impl Transport,
        text: &str,
    ) -> Result<Turn, ClientError> {
        self.add_user_message(text);
        self.finish_turn(service, |call| format!("ran {}", call.name)).await
    }

    /// Runs the agent loop on the current history. `run_tool` produces the result of each call.
    pub async fn finish_turn(
        &mut self,
        service: &impl Transport,
        mut run_tool: impl FnMut(&Call) -> String,
    ) -> Result<Turn, ClientError> {
        let mut turn = Turn::default();
        for _ in 0..50 {
            let reply = self.send(service).await?;
            self.add_tool_results(&reply, &mut run_tool);
            let is_last = reply.calls.is_empty();
            turn.replies.push(reply);
            if is_last {
                return Ok(turn);
            }
        }
        Err(ClientError::Malformed("the model was still calling after 50 replies".into()))
    }

    /// Sends the history once, and adds the reply to it.
    pub async fn send(&mut self, service: &impl Transport) -> Result<Reply, ClientError> {
        let reply =
            self.parse_response(&service.clone().round_trip(self.build_request()).await?)?;
        self.add_reply(&reply);
        Ok(reply)
    }

    pub fn add_user_message(&mut self, text: &str) {
        self.history.push((self.protocol().build_user_message)(text));
    }

    pub fn add_reply(&mut self, reply: &Reply) {
        self.history.extend((self.protocol().to_history)(self, reply));
        self.previous_response = Some((reply.id.clone(), self.history.len()));
    }

    /// Adds a result for each call of the reply.
    pub fn add_tool_results(&mut self, reply: &Reply, mut run_tool: impl FnMut(&Call) -> String) {
        if !reply.calls.is_empty() {
            let results: Vec<_> = reply.calls.iter().map(|call| (call, run_tool(call))).collect();
            self.history.extend((self.protocol().build_tool_results)(&results));
        }
    }

    /// Replaces the history with a summary, as agents do when the context is full.
    pub fn compact(&mut self, summary: &str) {
        self.history = Vec::new();
        self.previous_response = None;
        self.add_user_message(summary);
    }

    pub fn path(&self) -> String {
        self.endpoint.path(&self.model, self.stream)
    }

    pub fn build_body(&self) -> Value {
        let mut body = (self.protocol().build_body)(self);
        merge(&mut body, &self.extra_fields);
        body
    }

    pub fn build_request(&self) -> Request<Bytes> {
        self.build_post(&self.path(), &self.build_body())
    }

    /// Builds the token count request for the next request, if the API has that route.
    pub fn build_count_request(&self) -> Option<Request<Bytes>> {
        let mut body = self.build_body();
        body.remove("stream");
        body.remove("store");
        match self.endpoint {
            Endpoint::Bedrock => {
                let encoded = BASE64_STANDARD.encode(self.serialize(&body));
                body = json!({"input": {"invokeModel": {"body": encoded}}});
            }
            Endpoint::Converse => body = json!({"input": {"converse": body}}),
            Endpoint::Gemini | Endpoint::GeminiArray => {
                body["model"] = format!("models/{}", self.model).into();
                body = json!({"generateContentRequest": body});
            }
            _ => {
                body.remove("max_tokens");
                body["model"] = self.model.as_str().into();
            }
        }
        Some(self.build_post(&self.endpoint.count_path(&self.model)?, &body))
    }

    /// Builds a POST of `body` to `path` with this client's headers and extensions.
    pub fn build_post(&self, path: &str, body: &Value) -> Request<Bytes> {
        let mut request = Request::post(path).body(Bytes::from(self.serialize(body))).unwrap();
        let length = request.body().len();
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().insert("content-length", length.into());
        *request.extensions_mut() = self.extensions.clone();
        request
    }

    pub fn parse_response(&self, response: &Response<Bytes>) -> Result<Reply, ClientError> {
        let raw = response.body();
        let get_header = |name| response.headers().get(name).map(|value| value.to_str().unwrap());
        if let Some(length) = get_header("content-length") {
            expect!(length == raw.len().to_string(), "Content-Length {length} for {}", raw.len());
        }
        if !response.status().is_success() {
            let body = String::from_utf8_lossy(raw).into();
            return Err(ClientError::Http(response.status().as_u16(), body));
        }
        let content_type = match self.endpoint {
            Endpoint::Bedrock | Endpoint::Converse if self.stream => EVENT_STREAM,
            endpoint if self.stream && endpoint != Endpoint::GeminiArray => SSE,
            _ => "application/json",
        };
        let actual_type = get_header("content-type").unwrap_or_default();
        expect!(
            actual_type.starts_with(content_type),
            "Content-Type is {actual_type}, not {content_type}"
        );
        let (assembled, events) = if self.stream {
            let frames = decode_frames(self.endpoint, raw)?;
            let data = frames.iter().filter(|frame| frame.data != "[DONE]");
            let events: Vec<_> =
                data.map(|frame| parse_json(&frame.data)).collect::<Result<_, _>>()?;
            let is_error = |event: &&Value| {
                event.has_key("error") || matches!(event.get_type(), "error" | "response.failed")
            };
            if let Some(error) = events.iter().find(is_error) {
                return Err(ClientError::Stream(error.to_string()));
            }
            ((self.protocol().assemble_stream)(&frames, &events)?, events)
        } else {
            let body = parse_json(&String::from_utf8_lossy(raw))?;
            (body.clone(), vec![body])
        };
        let reply = (self.protocol().parse_reply)(&assembled)?;
        for (index, call) in reply.calls.iter().enumerate() {
            let is_new =
                call.id.is_empty() || reply.calls[..index].iter().all(|other| other.id != call.id);
            expect!(is_new && !call.name.is_empty(), "duplicate id or empty name: {call:?}");
        }
        Ok(Reply { assembled, events, raw: raw.clone(), ..reply })
    }

    fn serialize(&self, body: &Value) -> String {
        serialize_json(
            body,
            if self.behavior.reorder_keys { KeyOrder::Reversed } else { KeyOrder::TypeFirst },
        )
    }

    fn protocol(&self) -> Protocol {
        match self.endpoint.api() {
            Api::Messages => messages::PROTOCOL,
            Api::Chat => chat::PROTOCOL,
            Api::Responses => responses::PROTOCOL,
            Api::Gemini => gemini::PROTOCOL,
            Api::Converse => converse::PROTOCOL,
        }
    }

    fn serialize_tools(&self) -> Vec<Value> {
        let declarations = self.tools.iter().map(|tool| tool.to_json(self.endpoint.api()));
        declarations.chain(self.raw_tools.iter().cloned()).collect()
    }

    /// Re-serializes `arguments` according to `behavior.reorder_keys`.
    fn reserialize_arguments(&self, arguments: &str) -> String {
        match serde_json::from_str(arguments) {
            Ok(value) if self.behavior.reorder_keys => {
                format!(" {}", serialize_json(&value, KeyOrder::Reversed))
            }
            _ => arguments.into(),
        }
    }
}

/// Decodes the complete events in `raw`, using the framing of `endpoint`.
pub fn decode_frames(endpoint: Endpoint, raw: &[u8]) -> Result<Vec<Frame>, ClientError> {
    match endpoint {
        Endpoint::Bedrock | Endpoint::Converse => {
            let mut frames = decode_aws_stream(raw).map_err(ClientError::Malformed)?;
            if let Some(exception) = frames.iter().find(|frame| frame.is_exception) {
                return Err(ClientError::Stream(format!("{}: {}", exception.name, exception.data)));
            }
            if endpoint == Endpoint::Converse {
                return Ok(frames);
            }
            for frame in &mut frames {
                let inner = BASE64_STANDARD.decode(parse_json(&frame.data)?.get_str("bytes"));
                expect!(frame.name == "chunk" && inner.is_ok(), "not a chunk: {frame:?}");
                frame.data = String::from_utf8_lossy(&inner.unwrap()).into();
                frame.name = parse_json(&frame.data)?.get_type().into();
            }
            Ok(frames)
        }
        Endpoint::GeminiArray => {
            let list = parse_json(&String::from_utf8_lossy(raw))?;
            expect!(list.is_array(), "not a list: {list}");
            let build_frame = |item: &Value| Frame { data: item.to_string(), ..Frame::default() };
            Ok(list.as_array().unwrap().iter().map(build_frame).collect())
        }
        _ => Ok(decode_sse(raw)),
    }
}

fn parse_json(text: &str) -> Result<Value, ClientError> {
    text.parse().map_err(|error| ClientError::Malformed(format!("{error} in {text}")))
}

fn parse_arguments(text: &str) -> Value {
    text.parse().unwrap_or_else(|_| text.into())
}

fn merge(target: &mut Value, source: &Value) {
    if let Some(members) = source.as_object()
        && target.is_object()
    {
        for (key, value) in members {
            merge(&mut target[key], value);
        }
    } else {
        *target = source.clone();
    }
}
