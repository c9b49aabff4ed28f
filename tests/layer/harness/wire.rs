//! Builders for exact provider replies, for use with the mock upstream.

use serde_json::{Value, json};

use super::{
    RecordedExchange, build_eager_layer, build_request, deny_secret_policy, send_with_replies,
};

/// Encodes `events` as server-sent events. An event with a `type` has it as its name.
pub fn encode_events(events: impl IntoIterator<Item = Value>) -> String {
    let encode = |event: Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    events.into_iter().map(encode).collect()
}

/// Parses the JSON data of each event in `stream`.
pub fn decode_events(stream: &str) -> Vec<Value> {
    let payloads = stream.lines().filter_map(|line| line.strip_prefix("data: "));
    payloads.filter_map(|data| serde_json::from_str(data).ok()).collect()
}

/// Builds a Chat Completions stream with one chunk for each of `deltas`, and then `finish_reason`.
pub fn build_chat_stream(deltas: &[Value], finish_reason: Option<&str>) -> String {
    let build_chunk = |delta: &Value, finish_reason: Option<&str>| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]});
    let chunks = deltas.iter().map(|delta| build_chunk(delta, None));
    encode_events(chunks.chain([build_chunk(&json!({}), finish_reason)])) + "data: [DONE]\n\n"
}

/// Builds a Chat Completions delta with one complete call to `name`.
pub fn build_chat_call(name: &str, arguments: &str) -> Value {
    let function = json!({"name": name, "arguments": arguments});
    json!({"tool_calls": [{"index": 0, "id": format!("call_{name}"), "function": function}]})
}

/// Builds a Messages stream from `blocks`, each of which is complete in its start event.
pub fn build_messages_stream(blocks: &[Value], message_delta: Value) -> String {
    let mut events = vec![json!({"type": "message_start", "message": {"content": []}})];
    for (index, block) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": message_delta, "usage": {}}));
    events.push(json!({"type": "message_stop"}));
    encode_events(events)
}

pub fn build_tool_use(name: &str) -> Value {
    json!({"type": "tool_use", "id": format!("toolu_{name}"), "name": name, "input": {}})
}

/// Posts `body` to `path` under [`deny_secret_policy`]. The upstream gives `replies` in turn.
pub fn post_with_replies(path: &str, body: Value, replies: &[&str]) -> RecordedExchange {
    send_with_replies(&build_eager_layer(deny_secret_policy()), build_request(path, body), replies)
}

impl RecordedExchange {
    /// Parses the body of the upstream request `index`.
    pub fn get_upstream_json(&self, index: usize) -> Value {
        let request = self.upstream_requests.get(index);
        serde_json::from_str(&request.unwrap_or_else(|| panic!("{self:?}")).1).unwrap()
    }

    /// Parses the body that the client received.
    pub fn parse_body(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}
