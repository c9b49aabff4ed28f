//! Bedrock Converse: validates the request, translates it to the Messages format and applies
//! Claude's rules.

use serde_json::{Value, json};

use super::super::framing::{EVENT_STREAM, encode_aws_event, split_into_deltas};
use super::super::json::Json;
use super::messages::{generate_content, serialize_input};
use super::{Exchange, ProviderResponse, ProviderResult, Rejection, check_name, claude};

pub fn handle_request(exchange: &mut Exchange, body: &Value) -> ProviderResult<ProviderResponse> {
    let additional_fields = &body["additionalModelRequestFields"];
    let betas: Vec<_> =
        additional_fields.get_array("anthropic_beta").iter().filter_map(Value::as_str).collect();
    let mut conversation = claude::parse_request(exchange, &translate_request(body)?, "", &betas)?;
    exchange.record_prompt(&conversation.prompt, conversation.rendering.token_count());
    if exchange.is_token_count {
        return Ok(ProviderResponse::json(
            &json!({"inputTokens": conversation.rendering.token_count()}),
        ));
    }
    let (blocks, stop) = generate_content(exchange, &mut conversation)?;
    let usage = exchange.record.usage;
    let mut metadata = json!({"metrics": {"latencyMs": 12}, "usage": {
        "inputTokens": usage.uncached, "outputTokens": usage.output,
        "cacheReadInputTokens": usage.read, "cacheWriteInputTokens": usage.written,
        "totalTokens": usage.input() + usage.output,
    }});
    if !exchange.stream {
        let content: Value = blocks.iter().map(to_converse_block).collect();
        metadata["output"] = json!({"message": {"role": "assistant", "content": content}});
        metadata["stopReason"] = stop.into();
        return Ok(ProviderResponse::json(&metadata));
    }
    let mut chunks =
        vec![encode_aws_event("messageStart", &json!({"role": "assistant", "p": "abcd"}))];
    for (index, block) in blocks.iter().enumerate() {
        // Only a call has a start event.
        if block.get_type() == "tool_use" {
            let start = json!({"toolUse": {"toolUseId": block["id"], "name": block["name"]}});
            let event = json!({"contentBlockIndex": index, "start": start});
            chunks.push(encode_aws_event("contentBlockStart", &event));
        }
        for delta in build_deltas(block) {
            let event = json!({"contentBlockIndex": index, "delta": delta, "p": "abcdefg"});
            chunks.push(encode_aws_event("contentBlockDelta", &event));
        }
        chunks.push(encode_aws_event("contentBlockStop", &json!({"contentBlockIndex": index})));
    }
    chunks.push(encode_aws_event("messageStop", &json!({"stopReason": stop})));
    chunks.push(encode_aws_event("metadata", &metadata));
    Ok(ProviderResponse::new(EVENT_STREAM, chunks))
}

fn to_converse_block(block: &Value) -> Value {
    match block.get_type() {
        "thinking" => json!({"reasoningContent":
            {"reasoningText": {"text": block["thinking"], "signature": block["signature"]}}}),
        "tool_use" => json!({"toolUse":
            {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}}),
        _ => block.select_keys(&["text"]),
    }
}

fn build_deltas(block: &Value) -> Vec<Value> {
    let map_deltas =
        |text: &str, delta: fn(String) -> Value| split_into_deltas(text).into_iter().map(delta);
    match block.get_type() {
        "thinking" => map_deltas(
            block.get_str("thinking"),
            |text| json!({"reasoningContent": {"text": text}}),
        )
        .chain([json!({"reasoningContent": {"signature": block["signature"]}})])
        .collect(),
        "tool_use" => map_deltas(
            &serialize_input(&block["input"]),
            |text| json!({"toolUse": {"input": text}}),
        )
        .collect(),
        _ => map_deltas(block.get_str("text"), |text| json!({"text": text})).collect(),
    }
}

fn translate_request(body: &Value) -> ProviderResult<Value> {
    let config = &body["toolConfig"];
    require!(
        config.is_null() || !config.get_array("tools").is_empty(),
        "toolConfig.tools: Member must have length greater than or equal to 1"
    );
    let mut messages = Vec::new();
    for message in body.get_array("messages") {
        let content = message.get_array("content");
        require!(
            !config.is_null()
                || !content
                    .iter()
                    .any(|block| block.has_key("toolUse") || block.has_key("toolResult")),
            "The toolConfig field must be defined when using toolUse and toolResult content blocks"
        );
        messages.push(json!({"role": message["role"], "content": translate_list(content)?}));
    }
    let choice = match config["toolChoice"].as_object().and_then(|map| map.iter().next()) {
        None => Value::Null,
        Some((kind, choice)) => {
            require!(matches!(&**kind, "auto" | "any" | "tool"), "toolChoice: unknown '{kind}'");
            let mut choice = choice.select_keys(&["name"]);
            choice["type"] = kind.as_str().into();
            choice
        }
    };
    Ok(json!({
        "tools": translate_list(config.get_array("tools"))?, "tool_choice": choice,
        "system": translate_list(body.get_array("system"))?, "messages": messages,
        "thinking": body["additionalModelRequestFields"]["thinking"],
    }))
}

/// Translates tools or content blocks. Each is a union with exactly one member.
fn translate_list(unions: &[Value]) -> ProviderResult<Vec<Value>> {
    let mut blocks: Vec<Value> = Vec::new();
    for union in unions {
        let members: Vec<_> = union.as_object().into_iter().flatten().collect();
        let [(kind, inner)] = members[..] else {
            return Err(Rejection::invalid(format!("Exactly one member must be set in {union}")));
        };
        let translated = match kind.as_str() {
            "cachePoint" => {
                require!(
                    !blocks.is_empty(),
                    "There is nothing available to cache before a cachePoint"
                );
                blocks.last_mut().unwrap()["cache_control"] = inner.clone();
                continue;
            }
            "text" => json!({"type": "text", "text": inner}),
            "json" => json!({"type": "text", "text": inner.to_string()}),
            "toolSpec" => {
                check_name("toolSpec.name", inner.get_str("name"), "_-", 64)?;
                require!(!inner.has_key("defer_loading"), "toolSpec: unknown member defer_loading");
                let mut tool = inner.select_keys(&["name", "description", "strict"]);
                tool["input_schema"] = inner["inputSchema"]["json"].clone();
                tool
            }
            "toolUse" => {
                check_name("toolUseId", inner.get_str("toolUseId"), "_.:-", 64)?;
                check_name("toolUse.name", inner.get_str("name"), "_-", 64)?;
                json!({"type": "tool_use", "id": inner["toolUseId"], "name": inner["name"],
                    "input": inner["input"]})
            }
            "toolResult" => {
                require!(inner["content"].is_array(), "toolResult.content: must be a list");
                json!({"type": "tool_result", "tool_use_id": inner["toolUseId"],
                    "content": translate_list(inner.get_array("content"))?,
                    "is_error": inner["status"] == "error"})
            }
            "reasoningContent" => json!({"type": "thinking",
                "thinking": inner["reasoningText"]["text"],
                "signature": inner["reasoningText"]["signature"]}),
            _ => json!({"type": kind, "name": inner["name"], "value": inner}),
        };
        blocks.push(translated);
    }
    Ok(blocks)
}
