//! A Gemini client.

use serde_json::{Value, json};

use super::{Call, Client, ClientError, Frame, Json, Protocol, Reply};

pub const PROTOCOL: Protocol = Protocol {
    build_body,
    build_user_message,
    build_tool_results,
    assemble_stream,
    parse_reply,
    to_history,
};

fn build_body(client: &Client) -> Value {
    let mut body = json!({"contents": client.history,
        "systemInstruction": {"parts": [{"text": client.system}]}});
    let mut functions = client.serialize_tools();
    let groups = functions.split_off(client.tools.len());
    if !functions.is_empty() {
        let mut group = json!({});
        group["functionDeclarations"] = functions.into();
        body.push_item("tools", group);
    }
    for group in groups {
        body.push_item("tools", group);
    }
    body
}

fn build_user_message(text: &str) -> Value {
    json!({"role": "user", "parts": [{"text": text}]})
}

fn build_tool_results(results: &[(&Call, String)]) -> Vec<Value> {
    let build_result = |(call, text): &(&Call, String)| {
        let mut result = json!({"name": call.name, "response": {"output": text}});
        if !call.id.is_empty() {
            result["id"] = call.id.as_str().into();
        }
        json!({"functionResponse": result})
    };
    vec![json!({"role": "user", "parts": Value::from_iter(results.iter().map(build_result))})]
}

fn assemble_stream(_: &[Frame], events: &[Value]) -> Result<Value, ClientError> {
    let mut response = json!({});
    let mut candidates = Vec::<Value>::new();
    for event in events {
        for key in ["responseId", "usageMetadata"].into_iter().filter(|key| event.has_key(key)) {
            response[key] = event[key].clone();
        }
        for fragment in event.get_array("candidates") {
            let index = fragment.get_u64("index") as usize;
            candidates.resize(candidates.len().max(index + 1), json!({}));
            let candidate = &mut candidates[index];
            expect!(
                !candidate.has_key("finishReason"),
                "unexpected data after finishReason: {event}"
            );
            for part in fragment["content"].get_array("parts") {
                candidate["content"].push_item("parts", part.clone());
            }
            candidate["finishReason"] = fragment["finishReason"].clone();
        }
    }
    if candidates.is_empty()
        || candidates.iter().any(|candidate| !candidate.has_key("finishReason"))
    {
        return Err(ClientError::Truncated);
    }
    response["candidates"] = candidates.into();
    Ok(response)
}

fn parse_reply(response: &Value) -> Result<Reply, ClientError> {
    let first = &response["candidates"][0];
    let usage = &response["usageMetadata"];
    expect!(first.has_key("finishReason"), "no finishReason: {response}");
    let parts = first["content"].get_array("parts");
    let all_parts = response
        .get_array("candidates")
        .iter()
        .flat_map(|candidate| candidate["content"].get_array("parts"));
    let calls = all_parts.filter_map(|part| part.get("functionCall")).map(|call| Call {
        id: call.get_str("id").into(),
        name: call.get_str("name").into(),
        namespace: None,
        arguments: call["args"].clone(),
    });
    let input_tokens = usage.get_u64("promptTokenCount");
    let output_tokens = usage.get_u64("candidatesTokenCount");
    expect!(
        usage.get_u64("totalTokenCount") == input_tokens + output_tokens,
        "bad total in {usage}"
    );
    Ok(Reply {
        id: response.get_str("responseId").into(),
        text: parts.iter().map(|part| part.get_str("text")).collect(),
        calls: calls.collect(),
        stop_reason: first.get_str("finishReason").into(),
        input_tokens,
        output_tokens,
        content: parts.into(),
        ..Reply::default()
    })
}

/// Concatenates streamed text. Always keeps a call's `thoughtSignature`, which Gemini requires.
fn to_history(client: &Client, reply: &Reply) -> Vec<Value> {
    let is_text_only = |part: &Value| *part == part.select_keys(&["text"]);
    let mut parts: Vec<Value> = Vec::new();
    for mut part in reply.content.iter().cloned() {
        if client.behavior.drop_reasoning && part.has_key("text") {
            part.remove("thoughtSignature");
        }
        match parts.last_mut() {
            Some(last) if is_text_only(last) && is_text_only(&part) => {
                last.append_str("text", part.get_str("text"))
            }
            _ => parts.push(part),
        }
    }
    vec![json!({"role": "model", "parts": parts})]
}
