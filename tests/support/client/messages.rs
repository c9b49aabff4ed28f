//! A Messages client.

use serde_json::{Value, json};

use super::{Call, Client, ClientError, Endpoint, Frame, Json, Protocol, Reply, merge, parse_json};

pub const PROTOCOL: Protocol = Protocol {
    build_body,
    build_user_message,
    build_tool_results,
    assemble_stream,
    parse_reply,
    to_history,
};

fn build_body(client: &Client) -> Value {
    let mut body = json!({"max_tokens": 4096, "system": [{"type": "text", "text": client.system}]});
    body["messages"] = client.history.clone().into();
    let behavior = client.behavior;
    let marker = json!({"type": "ephemeral"});
    let mut tools = client.serialize_tools();
    if let Some(last) = tools.last_mut().filter(|_| behavior.mark_last_tool) {
        last["cache_control"] = marker.clone();
    }
    if !tools.is_empty() {
        body["tools"] = tools.into();
    }
    if behavior.cache_markers {
        body["system"][0]["cache_control"] = marker.clone();
        let last = body["messages"].as_array_mut().unwrap().last_mut();
        if let Some(block) = last.and_then(|last| last["content"].as_array_mut()?.last_mut()) {
            block["cache_control"] = marker;
        }
    }
    for message in body["messages"].as_array_mut().unwrap() {
        if let [block] = message.get_array("content")
            && behavior.collapse_text
            && *block == block.select_keys(&["type", "text"])
        {
            message["content"] = block["text"].clone();
        }
    }
    match client.endpoint {
        Endpoint::Bedrock => body["anthropic_version"] = "bedrock-2023-05-31".into(),
        Endpoint::Vertex => body["anthropic_version"] = "vertex-2023-10-16".into(),
        _ => body["model"] = client.model.as_str().into(),
    }
    if client.stream && client.endpoint != Endpoint::Bedrock {
        body["stream"] = true.into();
    }
    body
}

fn build_user_message(text: &str) -> Value {
    json!({"role": "user", "content": [{"type": "text", "text": text}]})
}

fn build_tool_results(results: &[(&Call, String)]) -> Vec<Value> {
    let build_result = |(call, text): &(&Call, String)| json!({"type": "tool_result", "tool_use_id": call.id, "content": text});
    vec![json!({"role": "user", "content": Value::from_iter(results.iter().map(build_result))})]
}

fn assemble_stream(frames: &[Frame], events: &[Value]) -> Result<Value, ClientError> {
    let mut message = Value::Null;
    let mut open_block = None::<(Value, String)>;
    let mut has_delta = false;
    let mut is_stopped = false;
    for (frame, event) in frames.iter().zip(events).filter(|(frame, _)| frame.name != "ping") {
        let kind = event.get_type();
        expect!(frame.name == kind, "the event {kind} is named '{}'", frame.name);
        expect!(!is_stopped, "{kind} after message_stop");
        expect!(message.is_null() == (kind == "message_start"), "{kind} is out of order");
        if kind.starts_with("content_block_") {
            let next_index = message.get_array("content").len();
            expect!(
                event["index"] == next_index && !has_delta,
                "expected block {next_index}: {event}"
            );
        }
        match (kind, &mut open_block) {
            ("message_start", _) => message = event["message"].clone(),
            ("content_block_start", None) => {
                open_block = Some((event["content_block"].clone(), String::new()));
            }
            ("content_block_delta", Some((block, input))) => {
                let delta = &event["delta"];
                match (block.get_type(), delta.get_type()) {
                    ("text", "text_delta") => block.append_str("text", delta.get_str("text")),
                    ("thinking", "thinking_delta") => {
                        block.append_str("thinking", delta.get_str("thinking"));
                    }
                    ("thinking", "signature_delta") => {
                        block["signature"] = delta["signature"].clone();
                    }
                    ("tool_use" | "server_tool_use", "input_json_delta") => {
                        input.push_str(delta.get_str("partial_json"));
                    }
                    _ => {
                        return Err(ClientError::Malformed(format!(
                            "{delta} does not fit {block}"
                        )));
                    }
                }
            }
            ("content_block_stop", Some(_)) => {
                let (mut block, input) = open_block.take().unwrap();
                if !input.is_empty() {
                    block["input"] = parse_json(&input)?;
                }
                message.push_item("content", block);
            }
            ("message_delta", None) if !has_delta => {
                has_delta = true;
                expect!(event["usage"].has_key("output_tokens"), "no output_tokens in {event}");
                merge(&mut message, &event["delta"]);
                merge(&mut message["usage"], &event["usage"]);
            }
            ("message_stop", None) if has_delta => is_stopped = true,
            _ => return Err(ClientError::Malformed(format!("{event} is out of order"))),
        }
    }
    if is_stopped { Ok(message) } else { Err(ClientError::Truncated) }
}

fn parse_reply(message: &Value) -> Result<Reply, ClientError> {
    expect!(message.get_type() == "message" && message.has_key("id"), "not a message: {message}");
    let usage = &message["usage"];
    let content = message.get_array("content");
    let calls = content.iter().filter(|block| block.get_type() == "tool_use").map(|block| Call {
        id: block.get_str("id").into(),
        name: block.get_str("name").into(),
        namespace: None,
        arguments: block["input"].clone(),
    });
    let input = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
    let reply = Reply {
        id: message.get_str("id").into(),
        text: content.iter().map(|block| block.get_str("text")).collect(),
        calls: calls.collect(),
        stop_reason: message.get_str("stop_reason").into(),
        input_tokens: input.iter().map(|key| usage.get_u64(key)).sum(),
        output_tokens: usage.get_u64("output_tokens"),
        content: content.into(),
        ..Reply::default()
    };
    check_stop_reason(&reply)?;
    Ok(reply)
}

/// Agents loop on `tool_use`, so it must be the stop reason exactly when there are calls.
pub fn check_stop_reason(reply: &Reply) -> Result<(), ClientError> {
    let Reply { stop_reason: stop, calls, .. } = reply;
    expect!(
        stop == "max_tokens" || !stop.is_empty() && calls.is_empty() != (stop == "tool_use"),
        "the stop reason is '{stop}' with {} calls",
        calls.len()
    );
    Ok(())
}

fn to_history(client: &Client, reply: &Reply) -> Vec<Value> {
    let filter_block = |block: &Value| match block.get_type() {
        "thinking" | "redacted_thinking" if client.behavior.drop_reasoning => None,
        _ if !client.behavior.drop_unknown => Some(block.clone()),
        "text" | "tool_use" | "thinking" => Some(block.select_keys(&[
            "type",
            "text",
            "id",
            "name",
            "input",
            "thinking",
            "signature",
        ])),
        _ => None,
    };
    let content: Value = reply.content.iter().filter_map(filter_block).collect();
    vec![json!({"role": "assistant", "content": content})]
}
