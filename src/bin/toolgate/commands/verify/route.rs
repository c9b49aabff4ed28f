//! Encodes requests that declare tools, and replies that call them, for each API.

use std::fmt;

use bytes::Bytes;
use serde_json::json;
use tower_toolgate::settings::Api;

/// An API, a model and a framing.
#[derive(Clone, Copy)]
pub(super) struct Route {
    api: Api,
    model: &'static str,
    is_streaming: bool,
}

/// A tool definition. Every field is JSON text, encoded once for all routes.
pub(super) struct EncodedTool {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) schema: String,
}

/// A tool call. Every field is JSON text, encoded once for all routes.
pub(super) struct EncodedCall {
    pub(super) name: String,
    pub(super) arguments: String,
    /// `arguments` as a JSON string literal.
    quoted_arguments: String,
}

pub(super) struct EncodedReply {
    pub(super) content_type: &'static str,
    pub(super) body: Bytes,
}

/// For each API, a model without hosted tool search, and one with it if the API has any.
const MODELS: [(Api, &str); 7] = [
    (Api::Messages, "claude-opus-4-1"),
    (Api::Messages, "claude-opus-5-5"),
    (Api::Responses, "gpt-5.2"),
    (Api::Responses, "gpt-5.4"),
    (Api::Chat, "gpt-4.1"),
    (Api::Gemini, "gemini-2.5-flash"),
    (Api::Converse, "amazon.nova-pro-v1"),
];

impl EncodedCall {
    pub(super) fn new(name: &str, arguments: String) -> Self {
        let quoted_arguments = json!(arguments).to_string();
        Self { name: json!(name).to_string(), arguments, quoted_arguments }
    }
}

impl Route {
    pub(super) fn list_all() -> Vec<Self> {
        let list_framings =
            |(api, model)| [false, true].map(|is_streaming| Self { api, model, is_streaming });
        MODELS.into_iter().flat_map(list_framings).collect()
    }

    pub(super) fn build_path(self) -> String {
        let model = self.model;
        match self.api {
            Api::Messages => "/v1/messages".into(),
            Api::Responses => "/v1/responses".into(),
            Api::Chat => "/v1/chat/completions".into(),
            Api::Gemini if self.is_streaming => {
                format!("/v1beta/models/{model}:streamGenerateContent?alt=sse")
            }
            Api::Gemini => format!("/v1beta/models/{model}:generateContent"),
            _ if self.is_streaming => format!("/model/{model}/converse-stream"),
            _ => format!("/model/{model}/converse"),
        }
    }

    /// Returns the JSON array that declares `tools`.
    pub(super) fn encode_tools(self, tools: &[&EncodedTool]) -> String {
        join_array(tools.iter().map(|EncodedTool { name, description, schema }| {
            let fields = format!(r#""name":{name},"description":{description}"#);
            match self.api {
                Api::Messages => format!(r#"{{{fields},"input_schema":{schema}}}"#),
                Api::Responses => {
                    format!(r#"{{"type":"function",{fields},"parameters":{schema}}}"#)
                }
                Api::Chat => {
                    format!(
                        r#"{{"type":"function","function":{{{fields},"parameters":{schema}}}}}"#
                    )
                }
                Api::Gemini => format!(r#"{{{fields},"parameters":{schema}}}"#),
                _ => format!(r#"{{"toolSpec":{{{fields},"inputSchema":{{"json":{schema}}}}}}}"#),
            }
        }))
    }

    /// Returns a request body with one user message. `tools` is the result of `encode_tools`.
    pub(super) fn encode_request(self, prompt: &str, tools: &str) -> String {
        let Self { api, model, is_streaming } = self;
        let parts = json!([{"text": prompt}]);
        match api {
            Api::Gemini => {
                let contents = json!([{"role": "user", "parts": parts}]);
                format!(r#"{{"tools":[{{"functionDeclarations":{tools}}}],"contents":{contents}}}"#)
            }
            Api::Converse => {
                let messages = json!([{"role": "user", "content": parts}]);
                format!(r#"{{"toolConfig":{{"tools":{tools}}},"messages":{messages}}}"#)
            }
            _ => {
                let key = if api == Api::Responses { "input" } else { "messages" };
                let messages = json!([{"role": "user", "content": prompt}]);
                format!(
                    r#"{{"model":"{model}","stream":{is_streaming},"tools":{tools},"{key}":{messages}}}"#
                )
            }
        }
    }

    /// Returns the provider's reply in round number `round`, in which the model makes `calls`.
    pub(super) fn encode_reply(self, round: usize, calls: &[&EncodedCall]) -> EncodedReply {
        if self.is_streaming && self.api == Api::Converse {
            let body = encode_converse_stream(round, calls).into();
            return EncodedReply { content_type: "application/vnd.amazon.eventstream", body };
        }
        let parts: Vec<String> = calls
            .iter()
            .enumerate()
            .map(|(index, call)| self.encode_call(round, index, call))
            .collect();
        if !self.is_streaming {
            let body = self.encode_response(round, &parts).into();
            return EncodedReply { content_type: "application/json", body };
        }
        let mut body = String::new();
        for event in self.encode_events(round, &parts) {
            body.extend(["data: ", &event, "\n\n"]);
        }
        EncodedReply { content_type: "text/event-stream", body: body.into() }
    }

    fn encode_call(self, round: usize, index: usize, call: &EncodedCall) -> String {
        let EncodedCall { name, arguments, quoted_arguments } = call;
        let id = format_call_id(round, index);
        match self.api {
            Api::Messages => {
                format!(r#"{{"type":"tool_use","id":{id},"name":{name},"input":{arguments}}}"#)
            }
            Api::Responses => format!(
                r#"{{"type":"function_call","call_id":{id},"name":{name},"arguments":{quoted_arguments}}}"#
            ),
            Api::Chat => format!(
                r#"{{"index":{index},"id":{id},"function":{{"name":{name},"arguments":{quoted_arguments}}}}}"#
            ),
            Api::Gemini => {
                format!(r#"{{"functionCall":{{"id":{id},"name":{name},"args":{arguments}}}}}"#)
            }
            _ => format!(r#"{{"toolUse":{{"toolUseId":{id},"name":{name},"input":{arguments}}}}}"#),
        }
    }

    fn encode_response(self, round: usize, parts: &[String]) -> String {
        let parts = format!("[{}]", parts.join(","));
        match self.api {
            Api::Messages => format!(r#"{{"content":{parts}}}"#),
            // Without the echoed search tool, the layer would conclude that the provider has no
            // hosted search, and retry with its own.
            Api::Responses => format!(
                r#"{{"id":"resp_{round}","tools":[{{"type":"tool_search"}}],"output":{parts}}}"#
            ),
            Api::Chat => {
                let key = if self.is_streaming { "delta" } else { "message" };
                format!(
                    r#"{{"choices":[{{"{key}":{{"tool_calls":{parts}}},"finish_reason":"tool_calls"}}]}}"#
                )
            }
            Api::Gemini => format!(
                r#"{{"candidates":[{{"content":{{"parts":{parts}}},"finishReason":"STOP"}}]}}"#
            ),
            _ => format!(r#"{{"output":{{"message":{{"content":{parts}}}}}}}"#),
        }
    }

    /// Returns the data of each server-sent event.
    fn encode_events(self, round: usize, parts: &[String]) -> Vec<String> {
        let mut events = Vec::new();
        match self.api {
            Api::Messages => {
                events.push(r#"{"type":"message_start","message":{}}"#.to_owned());
                for (index, part) in parts.iter().enumerate() {
                    events.push(format!(
                        r#"{{"type":"content_block_start","index":{index},"content_block":{part}}}"#
                    ));
                    events.push(format!(r#"{{"type":"content_block_stop","index":{index}}}"#));
                }
                events.push(r#"{"type":"message_stop"}"#.to_owned());
            }
            Api::Responses => {
                for part in parts {
                    events.push(format!(r#"{{"type":"response.output_item.done","item":{part}}}"#));
                }
                let response = self.encode_response(round, parts);
                events.push(format!(r#"{{"type":"response.completed","response":{response}}}"#));
            }
            _ => events.push(self.encode_response(round, parts)),
        }
        events
    }
}

pub(super) fn join_array(elements: impl Iterator<Item = String>) -> String {
    format!("[{}]", elements.collect::<Vec<_>>().join(","))
}

/// Returns a call id as a JSON string literal.
fn format_call_id(round: usize, index: usize) -> String {
    format!(r#""call_{round}_{index}""#)
}

fn encode_converse_stream(round: usize, calls: &[&EncodedCall]) -> Vec<u8> {
    let mut stream = Vec::new();
    for (index, EncodedCall { name, quoted_arguments, .. }) in calls.iter().enumerate() {
        let id = format_call_id(round, index);
        let block = format!(r#""contentBlockIndex":{index}"#);
        let start =
            format!(r#"{{{block},"start":{{"toolUse":{{"toolUseId":{id},"name":{name}}}}}}}"#);
        let delta = format!(r#"{{{block},"delta":{{"toolUse":{{"input":{quoted_arguments}}}}}}}"#);
        append_aws_event(&mut stream, "contentBlockStart", &start);
        append_aws_event(&mut stream, "contentBlockDelta", &delta);
        append_aws_event(&mut stream, "contentBlockStop", &format!("{{{block}}}"));
    }
    append_aws_event(&mut stream, "messageStop", "{}");
    stream
}

/// Appends one message in the AWS event stream encoding.
fn append_aws_event(stream: &mut Vec<u8>, event_type: &str, payload: &str) {
    const STRING_HEADER_TYPE: u8 = 7;
    /// Two lengths and two checksums.
    const OVERHEAD_BYTES: usize = 16;

    let mut headers = Vec::new();
    for (name, value) in [(":message-type", "event"), (":event-type", event_type)] {
        headers.push(name.len() as u8);
        headers.extend_from_slice(name.as_bytes());
        headers.push(STRING_HEADER_TYPE);
        headers.extend_from_slice(&(value.len() as u16).to_be_bytes());
        headers.extend_from_slice(value.as_bytes());
    }
    let start = stream.len();
    let append_checksum = |stream: &mut Vec<u8>| {
        let checksum = crc32fast::hash(&stream[start..]);
        stream.extend_from_slice(&checksum.to_be_bytes());
    };
    let total_bytes = OVERHEAD_BYTES + headers.len() + payload.len();
    stream.extend_from_slice(&(total_bytes as u32).to_be_bytes());
    stream.extend_from_slice(&(headers.len() as u32).to_be_bytes());
    append_checksum(stream);
    stream.extend_from_slice(&headers);
    stream.extend_from_slice(payload.as_bytes());
    append_checksum(stream);
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.is_streaming { ", streamed" } else { "" };
        write!(f, "{}, {}{suffix}", self.api.as_str(), self.model)
    }
}
