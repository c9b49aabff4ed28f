//! OpenAI Responses: generates and serializes the model's output.

use serde_json::{Value, json};

use super::super::framing::{SSE, encode_sse_event, split_into_deltas};
use super::super::json::Json;
use super::super::prompt::ModelOutput;
use super::responses_input::{self, Conversation, get_conversation_id};
use super::{Exchange, MAX_HOSTED_SEARCH_PASSES, ProviderResponse, ProviderResult};

pub fn handle_request(
    exchange: &mut Exchange,
    mut body: Value,
) -> ProviderResult<ProviderResponse> {
    let skips_search_tools = exchange.simulator.options.skips_search_tools;
    if skips_search_tools && let Some(Value::Array(tools)) = body.get_mut("tools") {
        tools.retain(|tool| !matches!(tool.get_type(), "namespace" | "tool_search"));
    }
    let mut conversation = responses_input::parse_request(exchange, &body)?;
    let tokens = conversation.rendering.token_count();
    exchange.record_prompt(&conversation.prompt, tokens);
    if exchange.record.path.ends_with("/compact") {
        let item = json!({"type": "compaction", "id": exchange.generate_id("cmp_"), "encrypted_content": "enc"});
        let id = exchange.generate_id("resp_");
        return Ok(ProviderResponse::json(
            &json!({"object": "response.compaction", "id": id, "output": [item]}),
        ));
    } else if exchange.is_token_count {
        return Ok(ProviderResponse::json(
            &json!({"object": "response.input_tokens", "input_tokens": tokens}),
        ));
    }
    exchange.record.dropped_reasoning = conversation.dropped_item_ids.len();
    let input_item_count = conversation.items.len();
    generate_output(exchange, &mut conversation)?;
    let output = &conversation.items[input_item_count..];

    let id = exchange.generate_id("resp_");
    let usage = exchange.record.usage;
    let mut response = json!({
        "id": id, "object": "response", "created_at": 1_800_000_000, "status": "completed",
        "model": exchange.model, "output": output, "error": null, "incomplete_details": null,
        "instructions": body["instructions"], "parallel_tool_calls": true,
        "previous_response_id": body["previous_response_id"], "store": body["store"] != false,
        "usage": {"input_tokens": usage.input(), "output_tokens": usage.output,
            "input_tokens_details": {"cached_tokens": usage.read, "cache_write_tokens": usage.written},
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input() + usage.output},
    });
    if !skips_search_tools {
        response["tools"] = body.remove("tools").unwrap_or(json!([]));
    }
    response["tool_choice"] = body.remove("tool_choice").unwrap_or("auto".into());
    for id in &conversation.dropped_item_ids {
        let transformation = json!({"id": id, "type": "reasoning", "action": "dropped", "reason": "prefix_mismatch"});
        response.push_item("input_transformations", transformation);
    }
    if body["store"] != false {
        let store = &mut exchange.state.store;
        store.items.extend(output.iter().map(|item| (item.get_str("id").into(), item.clone())));
        store
            .histories
            .insert(get_conversation_id(&body).unwrap_or(&id).into(), conversation.items);
    }
    Ok(if exchange.stream {
        ProviderResponse::new(SSE, build_events(&response).iter().map(encode_sse_event).collect())
    } else {
        ProviderResponse::json(&response)
    })
}

/// Records usage and appends the model's items to `conversation`, including hosted searches.
fn generate_output(exchange: &mut Exchange, conversation: &mut Conversation) -> ProviderResult<()> {
    let first_pass =
        exchange.state.cache.charge_automatic(&exchange.model, &conversation.rendering);
    exchange.record_input_usage(first_pass);
    for pass in 0..MAX_HOSTED_SEARCH_PASSES {
        if pass > 0 {
            exchange
                .record
                .usage
                .add_pass(first_pass, conversation.rendering.token_count() - first_pass.input());
        }
        let outputs = exchange.run_model(&conversation.prompt);
        let reasoning_id = conversation.has_reasoning.then(|| exchange.generate_id("rs_"));
        if let Some(id) = &reasoning_id {
            let encrypted = conversation.encrypt_reasoning(id);
            let item = json!({"type": "reasoning", "id": id, "summary": [], "encrypted_content": encrypted});
            conversation.read_item(item)?;
        }
        for output in &outputs {
            for mut item in to_output_items(exchange, conversation, output) {
                item["status"] = "completed".into();
                if let Some(reasoning_id) = &reasoning_id {
                    exchange
                        .state
                        .store
                        .reasoning_ids
                        .insert(item.get_str("id").into(), reasoning_id.clone());
                }
                conversation.read_item(item)?;
            }
        }
        let awaits_client = |output: &ModelOutput| {
            matches!(output, ModelOutput::Call { .. } | ModelOutput::ClientSearch(_))
        };
        let searched = outputs.iter().any(|output| matches!(output, ModelOutput::HostedSearch(_)));
        if outputs.iter().any(awaits_client) || !searched {
            break;
        }
    }
    Ok(())
}

fn to_output_items(
    exchange: &mut Exchange,
    conversation: &Conversation,
    output: &ModelOutput,
) -> Vec<Value> {
    match output {
        ModelOutput::Text(text) => {
            vec![json!({"type": "message", "id": exchange.generate_id("msg_"),
            "role": "assistant", "content": [{"type": "output_text", "text": text, "annotations": []}]})]
        }
        ModelOutput::Call { name, namespace, arguments } => {
            let mut item = if conversation.prompt.find_tool(name).is_some_and(|tool| tool.custom) {
                json!({"type": "custom_tool_call", "id": exchange.generate_id("ctc_"), "input": arguments})
            } else {
                json!({"type": "function_call", "id": exchange.generate_id("fc_"), "arguments": arguments})
            };
            item["call_id"] = exchange.generate_id("call_").into();
            item["name"] = name.as_str().into();
            if let Some(namespace) = namespace {
                item["namespace"] = namespace.as_str().into();
            }
            vec![item]
        }
        ModelOutput::ClientSearch(arguments) => vec![json!({"type": "tool_search_call",
            "id": exchange.generate_id("tsc_"), "execution": "client", "call_id": exchange.generate_id("call_"),
            "arguments": arguments})],
        ModelOutput::HostedSearch(query) => {
            // `query` is not in the real API. The stateless test model uses it to identify
            // completed searches.
            let (paths, tools) = run_hosted_search(conversation, query);
            vec![
                json!({"type": "tool_search_call", "id": exchange.generate_id("tsc_"), "execution": "server",
                    "call_id": null, "arguments": {"paths": paths, "query": query}}),
                json!({"type": "tool_search_output", "id": exchange.generate_id("tso_"),
                    "execution": "server", "call_id": null, "tools": tools}),
            ]
        }
    }
}

/// Loads every namespace that contains a match, since the model searches by namespace.
fn run_hosted_search(conversation: &Conversation, query: &str) -> (Vec<String>, Vec<Value>) {
    let prompt = &conversation.prompt;
    let mut paths = Vec::new();
    let mut tools = Vec::new();
    for position in prompt.search_deferred(query) {
        let path = prompt.tools[position].namespace.clone().unwrap();
        if paths.contains(&path) {
            continue;
        }
        let members = prompt
            .tools
            .iter()
            .filter(|tool| tool.deferred && tool.namespace.as_ref() == Some(&path));
        let members = members.map(|tool| serde_json::from_str::<Value>(&tool.definition).unwrap());
        match conversation.namespaces.get(&path) {
            Some(description) => tools.push(json!({"type": "namespace", "name": path,
                "description": description, "tools": Value::from_iter(members)})),
            None => tools.extend(members),
        }
        paths.push(path);
    }
    (paths, tools)
}

fn build_events(response: &Value) -> Vec<Value> {
    let mut initial_response = response.clone();
    initial_response["status"] = "in_progress".into();
    initial_response["output"] = json!([]);
    initial_response["usage"] = Value::Null;
    let mut events = vec![
        json!({"type": "response.created", "response": initial_response}),
        json!({"type": "response.in_progress", "response": initial_response}),
    ];
    for (index, item) in response.get_array("output").iter().enumerate() {
        let (added, inner) = build_item_events(item);
        events.push(
            json!({"type": "response.output_item.added", "output_index": index, "item": added}),
        );
        for mut event in inner {
            event["output_index"] = index.into();
            event["item_id"] = item["id"].clone();
            events.push(event);
        }
        events.push(
            json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        );
    }
    events.push(json!({"type": "response.completed", "response": response}));
    for (sequence_number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = sequence_number.into();
    }
    events
}

/// Returns the item for `response.output_item.added`, and the delta events that complete it.
fn build_item_events(item: &Value) -> (Value, Vec<Value>) {
    let mut added = item.clone();
    added["status"] = "in_progress".into();
    let build_delta_events = |event_prefix: &str, key: &str, text: &str| -> Vec<Value> {
        let delta =
            |fragment| json!({"type": format!("response.{event_prefix}.delta"), "delta": fragment});
        let done = json!({"type": format!("response.{event_prefix}.done"), key: text});
        split_into_deltas(text).into_iter().map(delta).chain([done]).collect()
    };
    let mut events = Vec::new();
    match item.get_type() {
        "message" => {
            added["content"] = json!([]);
            let part = &item["content"][0];
            events.push(json!({"type": "response.content_part.added",
                "part": {"type": "output_text", "text": "", "annotations": []}}));
            for mut event in build_delta_events("output_text", "text", part.get_str("text")) {
                event["logprobs"] = json!([]);
                events.push(event);
            }
            events.push(json!({"type": "response.content_part.done", "part": part}));
            for event in &mut events {
                event["content_index"] = 0.into();
            }
        }
        "function_call" => {
            added["arguments"] = "".into();
            events = build_delta_events(
                "function_call_arguments",
                "arguments",
                item.get_str("arguments"),
            );
            events.last_mut().unwrap()["name"] = item["name"].clone();
        }
        "custom_tool_call" => {
            added["input"] = "".into();
            events = build_delta_events("custom_tool_call_input", "input", item.get_str("input"));
        }
        // These items are complete only in `response.output_item.done`.
        "reasoning" => {
            added.remove("status");
            added["encrypted_content"] = "enc_".into();
        }
        "tool_search_call" => added["arguments"] = json!({}),
        _ => {}
    }
    (added, events)
}
