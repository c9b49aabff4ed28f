//! A Responses client.

use serde_json::{Value, json};

use super::{
    Call, Client, ClientError, Frame, HistoryMode, Json, Protocol, Reply, parse_arguments,
};

pub const PROTOCOL: Protocol = Protocol {
    build_body,
    build_user_message,
    build_tool_results,
    assemble_stream,
    parse_reply,
    to_history,
};

fn build_body(client: &Client) -> Value {
    let mut body = json!({"model": client.model, "instructions": client.system});
    let mut input = &client.history[..];
    match (client.behavior.history_mode, &client.previous_response) {
        (HistoryMode::Items | HistoryMode::ItemsWithoutIds, _) => body["store"] = false.into(),
        (HistoryMode::PreviousId, Some((id, covered))) => {
            body["previous_response_id"] = id.as_str().into();
            input = &input[*covered..];
        }
        _ => {}
    }
    body["input"] = input.into();
    let tools = client.serialize_tools();
    if !tools.is_empty() {
        body["tools"] = tools.into();
    }
    if client.stream {
        body["stream"] = true.into();
    }
    body
}

fn build_user_message(text: &str) -> Value {
    json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]})
}

/// The result of a `tool_search` call is the JSON list of the tools that it found.
fn build_tool_results(results: &[(&Call, String)]) -> Vec<Value> {
    let build_result = |(call, text): &(&Call, String)| match (call.name.as_str(), &call.arguments)
    {
        ("tool_search", _) => json!({"type": "tool_search_output", "execution": "client",
            "call_id": call.id, "status": "completed", "tools": parse_arguments(text)}),
        (_, Value::String(_)) => {
            json!({"type": "custom_tool_call_output", "call_id": call.id, "output": text})
        }
        _ => json!({"type": "function_call_output", "call_id": call.id, "output": text}),
    };
    results.iter().map(build_result).collect()
}

/// An output item that is being assembled from deltas.
struct StreamedItem {
    item: Value,
    delta_text: String,
    is_done: bool,
}

fn assemble_stream(frames: &[Frame], events: &[Value]) -> Result<Value, ClientError> {
    let mut items: Vec<StreamedItem> = Vec::new();
    let mut id = None;
    let mut sequence_number = None;
    let mut response = None;
    for (frame, event) in frames.iter().zip(events) {
        let kind = event.get_type();
        expect!(frame.name == kind, "the event {kind} is named '{}'", frame.name);
        expect!(response.is_none(), "{kind} after the end");
        expect!(id.is_none() == (kind == "response.created"), "{kind} is out of order");
        expect!(kind != "ping", "typed SDKs fail on the event type `ping`");
        if kind == "keepalive" {
            continue;
        }
        let next = event["sequence_number"].as_u64();
        expect!(next > sequence_number, "sequence_number does not increase: {event}");
        sequence_number = next;
        if let Some(snapshot) = event.get("response") {
            expect!(*id.get_or_insert(&snapshot["id"]) == &snapshot["id"], "the id changed");
            response =
                matches!(kind, "response.completed" | "response.incomplete").then_some(snapshot);
            continue;
        }
        if kind == "response.output_item.added" {
            expect!(event["output_index"] == items.len(), "wrong output_index in {event}");
            items.push(StreamedItem {
                item: event["item"].clone(),
                delta_text: String::new(),
                is_done: false,
            });
            continue;
        }
        let index = event["output_index"].as_u64();
        let Some(StreamedItem { item, delta_text: text, is_done: done @ false }) =
            index.and_then(|index| items.get_mut(index as usize))
        else {
            return Err(ClientError::Malformed(format!("no open item for {event}")));
        };
        if kind == "response.output_item.done" {
            let identity = ["type", "id", "name", "call_id"];
            let last = &event["item"];
            expect!(
                item.select_keys(&identity) == last.select_keys(&identity),
                "{item} became {last}"
            );
            let final_text = format!(
                "{}{}{}",
                last.get_str("arguments"),
                last.get_str("input"),
                get_item_text(last)
            );
            expect!(
                text.is_empty() || *text == final_text,
                "the deltas '{text}' do not make {last}"
            );
            *item = last.clone();
            *done = true;
        } else {
            expect!(event["item_id"] == item["id"], "wrong item_id in {event}");
            text.push_str(event.get_str("delta"));
        }
    }
    let response = response.ok_or(ClientError::Truncated)?;
    expect!(items.iter().all(|item| item.is_done), "an item never finished");
    let streamed: Value = items.into_iter().map(|streamed| streamed.item).collect();
    expect!(response["output"] == streamed, "the output {} is not {streamed}", response["output"]);
    Ok(response.clone())
}

fn get_item_text(item: &Value) -> String {
    item.get_array("content").iter().map(|part| part.get_str("text")).collect()
}

fn parse_reply(response: &Value) -> Result<Reply, ClientError> {
    expect!(
        response["object"] == "response" && response.has_key("id"),
        "not a response: {response}"
    );
    let output = response.get_array("output");
    let usage = &response["usage"];
    let parse_call = |item: &Value| {
        let (name, arguments) = match item.get_type() {
            "function_call" => (item.get_str("name"), parse_arguments(item.get_str("arguments"))),
            "custom_tool_call" => (item.get_str("name"), item["input"].clone()),
            "tool_search_call" if item["execution"] == "client" => {
                ("tool_search", item["arguments"].clone())
            }
            _ => return None,
        };
        let namespace = item["namespace"].as_str().map(String::from);
        Some(Call { id: item.get_str("call_id").into(), name: name.into(), namespace, arguments })
    };
    let input_tokens = usage.get_u64("input_tokens");
    let output_tokens = usage.get_u64("output_tokens");
    expect!(usage.get_u64("total_tokens") == input_tokens + output_tokens, "bad total in {usage}");
    Ok(Reply {
        id: response.get_str("id").into(),
        text: output.iter().map(get_item_text).collect(),
        calls: output.iter().filter_map(parse_call).collect(),
        stop_reason: response.get_str("status").into(),
        input_tokens,
        output_tokens,
        content: output.into(),
        ..Reply::default()
    })
}

fn to_history(client: &Client, reply: &Reply) -> Vec<Value> {
    let behavior = client.behavior;
    let filter_item = |item: &Value| {
        let mut item = item.clone();
        if behavior.drop_unknown && item["execution"] == "server"
            || behavior.drop_reasoning && item.get_type() == "reasoning"
        {
            return None;
        }
        if behavior.history_mode == HistoryMode::References
            && !behavior.drop_reasoning
            && !item.has_key("call_id")
        {
            return Some(json!({"type": "item_reference", "id": item["id"]}));
        }
        if behavior.drop_unknown {
            item.remove("status");
            if !client.raw_tools.iter().any(|tool| tool.get_type() == "namespace") {
                item.remove("namespace");
            }
        }
        // With an `id`, the API would also require the item's reasoning.
        if behavior.history_mode == HistoryMode::ItemsWithoutIds || behavior.drop_reasoning {
            item.remove("id");
        }
        if item.get_type() == "function_call" {
            item["arguments"] = client.reserialize_arguments(item.get_str("arguments")).into();
        }
        Some(item)
    };
    reply.content.iter().filter_map(filter_item).collect()
}
