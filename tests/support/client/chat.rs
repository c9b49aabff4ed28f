//! A Chat Completions client.

use serde_json::{Value, json};

use super::{Call, Client, ClientError, Frame, Json, Protocol, Reply, parse_arguments};

pub const PROTOCOL: Protocol = Protocol {
    build_body,
    build_user_message,
    build_tool_results,
    assemble_stream,
    parse_reply,
    to_history,
};

fn build_body(client: &Client) -> Value {
    let system = json!({"role": "system", "content": client.system});
    let messages: Value = [system].into_iter().chain(client.history.iter().cloned()).collect();
    let mut body = json!({"model": client.model});
    body["messages"] = messages;
    let tools = client.serialize_tools();
    if !tools.is_empty() {
        body["tools"] = tools.into();
    }
    if client.stream {
        body["stream"] = true.into();
        body["stream_options"] = json!({"include_usage": true});
    }
    body
}

fn build_user_message(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn build_tool_results(results: &[(&Call, String)]) -> Vec<Value> {
    let build_result = |(call, text): &(&Call, String)| match call.id.as_str() {
        "" => json!({"role": "function", "name": call.name, "content": text}),
        id => json!({"role": "tool", "tool_call_id": id, "content": text}),
    };
    results.iter().map(build_result).collect()
}

fn assemble_stream(frames: &[Frame], events: &[Value]) -> Result<Value, ClientError> {
    let mut response = json!({"id": events.first().map(|first| &first["id"])});
    let mut choices: Vec<Value> = Vec::new();
    for event in events {
        expect!(event["id"] == response["id"], "the id changed: {event}");
        expect!(event["choices"].is_array(), "no choices: {event}");
        if event.has_key("usage") {
            expect!(!response.has_key("usage"), "duplicate usage");
            response["usage"] = event["usage"].clone();
        }
        for entry in event.get_array("choices") {
            let index = entry.get_u64("index") as usize;
            if index == choices.len() {
                choices.push(json!({"message": {"content": null}}));
            }
            expect!(index < choices.len(), "a choice was skipped: {event}");
            let choice = &mut choices[index];
            expect!(
                !choice.has_key("finish_reason"),
                "unexpected data after finish_reason: {event}"
            );
            accumulate_delta(&mut choice["message"], &entry["delta"])?;
            choice["finish_reason"] = entry["finish_reason"].clone();
        }
    }
    expect!(frames.iter().all(|frame| frame.name.is_empty()), "a named event breaks some clients");
    let Some(end) = frames.iter().position(|frame| frame.data == "[DONE]") else {
        return Err(ClientError::Truncated);
    };
    expect!(end + 1 == frames.len(), "unexpected data after [DONE]");
    response["choices"] = choices.into();
    Ok(response)
}

/// Merges `delta` like the official SDK: all strings are concatenated, including names and IDs, and
/// calls are matched by `index`.
fn accumulate_delta(target: &mut Value, delta: &Value) -> Result<(), ClientError> {
    for (key, value) in delta.as_object().into_iter().flatten() {
        match value {
            Value::Null => {}
            Value::String(fragment) if key != "type" && key != "role" => {
                target.append_str(key, fragment)
            }
            Value::Object(_) => accumulate_delta(&mut target[key], value)?,
            Value::Array(calls) if key == "tool_calls" => {
                for call in calls {
                    let call_count = target.get_array(key).len();
                    let index = call.get_u64("index") as usize;
                    expect!(
                        call.has_key("index") && index <= call_count,
                        "invalid index in {call}"
                    );
                    if index == call_count {
                        target.push_item(key, json!({}));
                    }
                    accumulate_delta(&mut target[key][index], call)?;
                }
            }
            Value::Array(items) => {
                items.iter().for_each(|item| target.push_item(key, item.clone()))
            }
            _ => target[key] = value.clone(),
        }
    }
    Ok(())
}

fn parse_reply(response: &Value) -> Result<Reply, ClientError> {
    let choices = response.get_array("choices");
    let usage = &response["usage"];
    expect!(!choices.is_empty(), "no choices: {response}");
    let mut calls = Vec::new();
    for choice in choices {
        let message = &choice["message"];
        expect!(
            message["role"] == "assistant" && choice.has_key("finish_reason"),
            "partial: {choice}"
        );
        expect!(
            choice["finish_reason"] != "tool_calls" || !message.get_array("tool_calls").is_empty(),
            "finish_reason is tool_calls with no call"
        );
        let tool_calls = message
            .get_array("tool_calls")
            .iter()
            .map(|call| (call.get_str("id"), &call[call.get_type()]));
        let legacy_call = message.get("function_call").filter(|call| call["name"] != "");
        for (id, call) in tool_calls.chain(legacy_call.map(|call| ("", call))) {
            let text = call["input"].as_str().unwrap_or(call.get_str("arguments"));
            let id = id.into();
            let name = call.get_str("name").into();
            calls.push(Call { id, name, namespace: None, arguments: parse_arguments(text) });
        }
    }
    let input_tokens = usage.get_u64("prompt_tokens");
    let output_tokens = usage.get_u64("completion_tokens");
    expect!(usage.get_u64("total_tokens") == input_tokens + output_tokens, "bad total in {usage}");
    Ok(Reply {
        id: response.get_str("id").into(),
        text: choices[0]["message"].get_str("content").into(),
        calls,
        stop_reason: choices[0].get_str("finish_reason").into(),
        input_tokens,
        output_tokens,
        content: choices.iter().map(|choice| choice["message"].clone()).collect(),
        ..Reply::default()
    })
}

fn to_history(client: &Client, reply: &Reply) -> Vec<Value> {
    let mut message = reply.content[0].clone();
    if client.behavior.drop_unknown {
        let known_fields = ["role", "content", "tool_calls", "function_call", "reasoning_content"];
        message = message.select_keys(&known_fields);
    }
    if client.behavior.drop_reasoning {
        message.remove("reasoning_content");
        message.remove("reasoning_details");
    }
    for call in message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        call.remove("index");
        if let Some(function) = call.get_mut("function") {
            function["arguments"] =
                client.reserialize_arguments(function.get_str("arguments")).into();
        }
    }
    vec![message]
}
