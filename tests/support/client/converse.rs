//! A Bedrock Converse client.

use serde_json::{Value, json};

use super::messages::check_stop_reason;
use super::{Call, Client, ClientError, Frame, Json, Protocol, Reply, merge, parse_json};

pub const PROTOCOL: Protocol = Protocol {
    build_body,
    build_user_message,
    build_tool_results,
    assemble_stream,
    parse_reply,
    to_history,
};

fn build_body(client: &Client) -> Value {
    let mut body = json!({"messages": client.history, "system": [{"text": client.system}]});
    let cache_point = json!({"cachePoint": {"type": "default"}});
    let mut tools = client.serialize_tools();
    if !tools.is_empty() {
        tools.extend(client.behavior.mark_last_tool.then(|| cache_point.clone()));
        body["toolConfig"]["tools"] = tools.into();
    }
    if client.behavior.cache_markers {
        body.push_item("system", cache_point.clone());
        if let Some(last) = body["messages"].as_array_mut().unwrap().last_mut() {
            last.push_item("content", cache_point);
        }
    }
    body
}

fn build_user_message(text: &str) -> Value {
    json!({"role": "user", "content": [{"text": text}]})
}

fn build_tool_results(results: &[(&Call, String)]) -> Vec<Value> {
    let build_result = |(call, text): &(&Call, String)| json!({"toolResult": {"toolUseId": call.id, "content": [{"text": text}]}});
    vec![json!({"role": "user", "content": Value::from_iter(results.iter().map(build_result))})]
}

fn assemble_stream(frames: &[Frame], events: &[Value]) -> Result<Value, ClientError> {
    let mut response = Value::Null;
    let mut open_block = Value::Null;
    let mut content = Vec::new();
    for (frame, event) in frames.iter().zip(events) {
        let name = frame.name.as_str();
        expect!(response.is_null() == (name == "messageStart"), "{name} is out of order");
        expect!(response.has_key("stopReason") == (name == "metadata"), "{name} is out of order");
        expect!(!response.has_key("usage"), "{name} after metadata");
        if name.starts_with("contentBlock") {
            expect!(event["contentBlockIndex"] == content.len(), "wrong index in {event}");
        }
        let delta = &event["delta"];
        match name {
            "messageStart" => {
                response = json!({"output": {"message": event.select_keys(&["role"])}})
            }
            "contentBlockStart" if open_block.is_null() => open_block = event["start"].clone(),
            "contentBlockDelta" if delta.has_key("toolUse") && open_block.has_key("toolUse") => {
                open_block["toolUse"].append_str("input", delta["toolUse"].get_str("input"));
            }
            "contentBlockDelta" if delta.has_key("text") => {
                open_block.append_str("text", delta.get_str("text"))
            }
            "contentBlockDelta" if delta.has_key("reasoningContent") => {
                for key in ["text", "signature"] {
                    let fragment = delta["reasoningContent"].get_str(key);
                    open_block["reasoningContent"]["reasoningText"].append_str(key, fragment);
                }
            }
            "contentBlockStop" if open_block.as_object().is_some_and(|block| block.len() == 1) => {
                if let Some(call) = open_block.get_mut("toolUse") {
                    let input = Some(call.get_str("input")).filter(|text| !text.is_empty());
                    call["input"] = parse_json(input.unwrap_or("{}"))?;
                }
                content.push(open_block.take());
            }
            "messageStop" | "metadata" if open_block.is_null() => merge(&mut response, event),
            _ => {
                return Err(ClientError::Malformed(format!("{name} {event} is out of order")));
            }
        }
    }
    if !response.has_key("usage") {
        return Err(ClientError::Truncated);
    }
    response["output"]["message"]["content"] = content.into();
    Ok(response)
}

fn parse_reply(response: &Value) -> Result<Reply, ClientError> {
    let usage = &response["usage"];
    let content = response["output"]["message"].get_array("content");
    let calls = content.iter().filter_map(|block| block.get("toolUse")).map(|call| Call {
        id: call.get_str("toolUseId").into(),
        name: call.get_str("name").into(),
        namespace: None,
        arguments: call["input"].clone(),
    });
    let input = ["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"];
    let reply = Reply {
        text: content.iter().map(|block| block.get_str("text")).collect(),
        calls: calls.collect(),
        stop_reason: response.get_str("stopReason").into(),
        input_tokens: input.iter().map(|key| usage.get_u64(key)).sum(),
        output_tokens: usage.get_u64("outputTokens"),
        content: content.into(),
        ..Reply::default()
    };
    let total = reply.input_tokens + reply.output_tokens;
    expect!(usage.get_u64("totalTokens") == total, "the usage does not add up: {usage}");
    check_stop_reason(&reply)?;
    Ok(reply)
}

fn to_history(client: &Client, reply: &Reply) -> Vec<Value> {
    let is_kept =
        |block: &&Value| !(client.behavior.drop_reasoning && block.has_key("reasoningContent"));
    let content: Value = reply.content.iter().filter(is_kept).cloned().collect();
    vec![json!({"role": "assistant", "content": content})]
}
