//! Anthropic Messages, directly and through Vertex and Bedrock `InvokeModel`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::super::endpoint::Endpoint;
use super::super::framing::{
    EVENT_STREAM, SSE, encode_aws_event, encode_sse_event, split_into_deltas,
};
use super::super::json::{Json, KeyOrder, serialize_json};
use super::super::prompt::ModelOutput;
use super::claude::{self, BINDING_BETA, Conversation};
use super::{
    Exchange, MAX_HOSTED_SEARCH_PASSES, ProviderResponse, ProviderResult, Rejection, converse,
    parse_arguments, parse_body,
};

pub fn handle_request(
    exchange: &mut Exchange,
    mut body: Value,
) -> ProviderResult<ProviderResponse> {
    let mut raw = exchange.record.body.clone();
    if exchange.is_token_count && exchange.endpoint == Endpoint::Bedrock {
        if body["input"].has_key("converse") {
            return converse::handle_request(exchange, &body["input"]["converse"]);
        }
        let inner = BASE64_STANDARD.decode(body["input"]["invokeModel"].get_str("body"));
        raw = inner.map_err(|error| Rejection::invalid(error.to_string()))?.into();
        body = parse_body(&raw)?;
    }
    let betas = get_betas(exchange, &body);
    let betas: Vec<&str> = betas.iter().map(String::as_str).collect();
    check_platform(exchange, &body, &betas)?;
    if body.has_key("thread") {
        join_thread(exchange, &mut body, &betas)?;
        raw.clear();
    }
    let mut conversation =
        claude::parse_request(exchange, &body, str::from_utf8(&raw).unwrap(), &betas)?;
    exchange.record_prompt(&conversation.prompt, conversation.rendering.token_count());
    if exchange.is_token_count {
        let key =
            if exchange.endpoint == Endpoint::Bedrock { "inputTokens" } else { "input_tokens" };
        return Ok(ProviderResponse::json(&json!({key: conversation.rendering.token_count()})));
    }
    let (content, stop) = generate_content(exchange, &mut conversation)?;
    let usage = exchange.record.usage;
    let mut message = json!({
        "type": "message", "id": exchange.generate_id("msg_"), "role": "assistant", "model": exchange.model,
        "content": content, "stop_reason": stop, "stop_sequence": null,
        "usage": {"input_tokens": usage.uncached, "cache_creation_input_tokens": usage.written,
            "cache_read_input_tokens": usage.read, "output_tokens": usage.output},
    });
    if betas.contains(&BINDING_BETA) {
        let build_transformation =
            |path| json!({"type": "thinking_dropped", "path": path, "reason": "prefix_mismatch"});
        message["input_transformations"] =
            conversation.dropped_paths.iter().map(build_transformation).collect();
    }
    if body.has_key("thread") {
        body.push_item("messages", message.select_keys(&["role", "content"]));
        exchange.state.threads.insert(message.get_str("id").into(), body);
    }
    Ok(match (exchange.stream, exchange.endpoint) {
        (false, _) => ProviderResponse::json(&message),
        (true, Endpoint::Bedrock) => {
            let encode_chunk = |event: &Value| {
                let bytes = BASE64_STANDARD.encode(serialize_json(event, KeyOrder::TypeFirst));
                encode_aws_event("chunk", &json!({"bytes": bytes, "p": "abcdefgh"}))
            };
            let events = build_events(&message);
            let events = events.iter().filter(|event| event.get_type() != "ping");
            ProviderResponse::new(EVENT_STREAM, events.map(encode_chunk).collect())
        }
        (true, _) => ProviderResponse::new(
            SSE,
            build_events(&message).iter().map(encode_sse_event).collect(),
        ),
    })
}

fn get_betas(exchange: &Exchange, body: &Value) -> Vec<String> {
    let in_body = body.get_array("anthropic_beta").iter().filter_map(Value::as_str);
    let headers = exchange.record.headers.get_all("anthropic-beta").iter();
    let in_headers = headers.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    match exchange.endpoint {
        Endpoint::Bedrock => in_body.map(String::from).collect(),
        _ => in_headers.chain(in_body).map(|beta| beta.trim().into()).collect(),
    }
}

fn check_platform(exchange: &Exchange, body: &Value, betas: &[&str]) -> ProviderResult<()> {
    let forbidden_keys: &[&str] = match exchange.endpoint {
        Endpoint::Bedrock => &["model", "stream", "cache_control"],
        Endpoint::Vertex if !exchange.is_token_count => &["model"],
        Endpoint::Vertex => &[],
        _ => &["anthropic_beta", "anthropic_version"],
    };
    for key in forbidden_keys {
        require!(!body.has_key(key), "{key}: Extra inputs are not permitted");
    }
    require!(exchange.is_token_count || body.has_key("max_tokens"), "max_tokens: Field required");
    require!(
        exchange.endpoint == Endpoint::Messages
            || exchange.is_token_count
            || body.has_key("anthropic_version"),
        "anthropic_version: Field required"
    );
    require!(
        exchange.endpoint != Endpoint::Vertex || !betas.contains(&"advanced-tool-use-2025-11-20"),
        "Unexpected value `advanced-tool-use-2025-11-20` for the `anthropic-beta` header"
    );
    Ok(())
}

fn join_thread(exchange: &mut Exchange, body: &mut Value, betas: &[&str]) -> ProviderResult<()> {
    require!(
        !exchange.is_token_count && betas.iter().any(|beta| beta.starts_with("message-threads-")),
        "thread: Extra inputs are not permitted"
    );
    if body["thread"].get_type() != "continue" {
        return Ok(());
    }
    require!(
        !body.has_key("tools") && !body.has_key("system"),
        "A continued thread takes no tools or system"
    );
    let id = body["thread"].get_str("previous_message_id");
    let mut thread = exchange.state.threads.remove(id).ok_or_else(|| {
        Rejection::not_found(format!("No thread ends at {id}"), Some("thread_not_found"))
    })?;
    for message in body.get_array("messages") {
        thread.push_item("messages", message.clone());
    }
    *body = thread;
    Ok(())
}

/// Records usage and runs the model, including hosted searches. Returns the content blocks and the
/// stop reason.
pub fn generate_content(
    exchange: &mut Exchange,
    conversation: &mut Conversation,
) -> ProviderResult<(Vec<Value>, &'static str)> {
    let first_pass =
        exchange.state.cache.charge_breakpoints(&exchange.model, &conversation.rendering);
    exchange.record_input_usage(first_pass);
    exchange.record.dropped_reasoning = conversation.dropped_paths.len();
    let mut content = Vec::new();
    let mut emit = |conversation: &mut Conversation, block: Value| {
        // A test model may output an invalid block. The next request that contains it is rejected.
        let _ = conversation.read_block("assistant", &block, "reply");
        content.push(block);
    };
    for _ in 0..MAX_HOSTED_SEARCH_PASSES {
        for call in std::mem::take(&mut conversation.pending_server_calls) {
            emit(conversation, build_server_result(conversation, &call));
        }
        let added = conversation.rendering.token_count() - first_pass.input();
        if exchange.record.outputs.is_empty() {
            exchange.record.usage.uncached += added;
        } else {
            exchange.record.usage.add_pass(first_pass, added);
        }
        let outputs = exchange.run_model(&conversation.prompt);
        if conversation.has_thinking {
            let block = conversation.build_thinking_block(&exchange.generate_id("Weighing step "));
            let signature = block.get_str("signature").into();
            exchange.state.system_prompt_hashes.insert(signature, conversation.system_prompt_hash);
            emit(conversation, block);
        }
        for output in &outputs {
            let block = match output {
                ModelOutput::Text(text) => json!({"type": "text", "text": text}),
                ModelOutput::Call { name, arguments, .. } => json!({"type": "tool_use",
                    "id": exchange.generate_id("toolu_"), "name": name, "input": parse_arguments(arguments)}),
                ModelOutput::HostedSearch(query) => {
                    let name = &conversation.search_tool;
                    let key = if name.ends_with("regex") { "pattern" } else { "query" };
                    let call = json!({"type": "server_tool_use", "id": exchange.generate_id("srvtoolu_"),
                        "name": name, "input": {key: query}});
                    conversation.pending_server_calls.push(call.clone());
                    call
                }
                ModelOutput::ClientSearch(_) => {
                    panic!("Messages has no client-executed tool_search")
                }
            };
            emit(conversation, block);
        }
        if outputs.iter().any(|output| matches!(output, ModelOutput::Call { .. })) {
            return Ok((content, "tool_use"));
        } else if conversation.pending_server_calls.is_empty() {
            return Ok((content, "end_turn"));
        }
    }
    Ok((content, "pause_turn"))
}

fn build_server_result(conversation: &Conversation, call: &Value) -> Value {
    if claude::is_code_execution(call) {
        return json!({"type": "code_execution_tool_result", "tool_use_id": call["id"],
            "content": {"type": "code_execution_result", "stdout": "", "return_code": 0}});
    }
    let query = format!("{}{}", call["input"].get_str("query"), call["input"].get_str("pattern"));
    let prompt = &conversation.prompt;
    let build_reference = |position: usize| json!({"type": "tool_reference", "tool_name": prompt.tools[position].name});
    let references: Value =
        prompt.search_deferred(&query).into_iter().map(build_reference).collect();
    json!({"type": "tool_search_tool_result", "tool_use_id": call["id"],
        "content": {"type": "tool_search_tool_search_result", "tool_references": references}})
}

/// Serializes a call's `input` for streaming. A JSON string represents invalid JSON.
pub fn serialize_input(input: &Value) -> String {
    input.as_str().map_or_else(|| serialize_json(input, KeyOrder::TypeFirst), String::from)
}

fn build_events(message: &Value) -> Vec<Value> {
    let mut start = message.clone();
    start["content"] = json!([]);
    start["stop_reason"] = Value::Null;
    start["usage"]["output_tokens"] = 1.into();
    let mut events =
        vec![json!({"type": "message_start", "message": start}), json!({"type": "ping"})];
    for (index, block) in message.get_array("content").iter().enumerate() {
        let mut start = block.clone();
        let mut deltas = Vec::new();
        let mut add_deltas = |kind: &str, key: &str, fragments: Vec<String>| {
            deltas
                .extend(fragments.into_iter().map(|fragment| json!({"type": kind, key: fragment})));
        };
        match block.get_type() {
            "text" => {
                start["text"] = "".into();
                add_deltas("text_delta", "text", split_into_deltas(block.get_str("text")));
            }
            "thinking" => {
                start = json!({"type": "thinking", "thinking": "", "signature": ""});
                add_deltas(
                    "thinking_delta",
                    "thinking",
                    split_into_deltas(block.get_str("thinking")),
                );
                add_deltas("signature_delta", "signature", vec![block.get_str("signature").into()]);
            }
            "tool_use" | "server_tool_use" => {
                start["input"] = json!({});
                add_deltas("input_json_delta", "partial_json", vec![String::new()]);
                // A call with no arguments streams none.
                if block["input"] != json!({}) {
                    add_deltas(
                        "input_json_delta",
                        "partial_json",
                        split_into_deltas(&serialize_input(&block["input"])),
                    );
                }
            }
            _ => {}
        }
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        for delta in deltas {
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "usage": message["usage"],
        "delta": {"stop_reason": message["stop_reason"], "stop_sequence": null}}));
    events.push(json!({"type": "message_stop"}));
    events
}
