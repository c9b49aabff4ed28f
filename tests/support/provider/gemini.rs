//! Gemini `generateContent`.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};

use super::super::cache::RenderedPrompt;
use super::super::endpoint::Endpoint;
use super::super::framing::{SSE, split_into_deltas};
use super::super::json::{Json, KeyOrder, serialize_json};
use super::super::prompt::{DeclaredTool, HistoryEntry, ModelOutput, Prompt, ToolChoice};
use super::{
    Exchange, ProviderResponse, ProviderResult, Rejection, check_name, check_unique,
    parse_arguments, parse_model_version,
};

pub fn handle_request(exchange: &mut Exchange, body: Value) -> ProviderResult<ProviderResponse> {
    let mut body = normalise_keys(body)?;
    if let Some(inner) = body.remove("generateContentRequest")
        && exchange.is_token_count
    {
        body = inner;
    }
    let uses_signatures =
        parse_model_version(&exchange.model, "gemini-").is_some_and(|version| version >= (3, 0));
    let mut prompt = Prompt { model: exchange.model.clone(), ..Prompt::default() };
    let mut rendering = RenderedPrompt::default();
    read_tools(&body, &mut prompt, &mut rendering)?;
    exchange.check_tool_count(prompt.tools.len(), 512)?;
    rendering.push(&body["systemInstruction"]["parts"].to_string());
    read_contents(body.get_array("contents"), uses_signatures, &mut prompt, &mut rendering)?;
    exchange.record_prompt(&prompt, rendering.token_count());
    if exchange.is_token_count {
        return Ok(ProviderResponse::json(&json!({"totalTokens": rendering.token_count()})));
    }
    let usage = exchange.state.cache.charge_automatic(&exchange.model, &rendering);
    exchange.record_input_usage(usage);

    let count = body["generationConfig"].get_u64("candidateCount").clamp(1, 8);
    let candidates: Vec<_> =
        (0..count).map(|_| generate_parts(exchange, &prompt, uses_signatures)).collect();
    let usage = exchange.record.usage;
    let envelope =
        json!({"modelVersion": exchange.model, "responseId": exchange.generate_id("gen")});
    let build_response = |candidates: Vec<Value>, is_last: bool| {
        let mut response = envelope.clone();
        response["candidates"] = candidates.into();
        response["usageMetadata"] = if is_last {
            json!({"promptTokenCount": usage.input(), "candidatesTokenCount": usage.output,
                "cachedContentTokenCount": usage.read, "totalTokenCount": usage.input() + usage.output})
        } else {
            json!({"promptTokenCount": usage.input(), "totalTokenCount": usage.input()})
        };
        response
    };
    let build_candidate = |index: usize, parts: &[Value], is_last: bool| {
        let mut candidate = json!({"index": index, "content": {"role": "model", "parts": parts}});
        if is_last {
            candidate["finishReason"] = "STOP".into();
        }
        candidate
    };
    if !exchange.stream {
        let all = candidates
            .iter()
            .enumerate()
            .map(|(position, parts)| build_candidate(position, parts, true));
        return Ok(ProviderResponse::json(&build_response(all.collect(), true)));
    }
    let mut events = Vec::new();
    for (index, parts) in candidates.iter().enumerate() {
        for (position, part) in parts.iter().enumerate() {
            let is_last = position + 1 == parts.len();
            let candidate = build_candidate(index, std::slice::from_ref(part), is_last);
            events.push(serialize_json(
                &build_response(vec![candidate], is_last),
                KeyOrder::TypeFirst,
            ));
        }
    }
    if exchange.endpoint == Endpoint::Gemini {
        let encode_event = |event: &String| Bytes::from(format!("data: {event}\r\n\r\n"));
        return Ok(ProviderResponse::new(SSE, events.iter().map(encode_event).collect()));
    }
    let encode_element = |(position, event)| {
        Bytes::from(format!("{}{event}", if position == 0 { "[" } else { ",\r\n" }))
    };
    let chunks = events.iter().enumerate().map(encode_element).chain(["\n]".into()]);
    Ok(ProviderResponse::new("application/json", chunks.collect()))
}

/// Converts protocol keys to camel case, and wraps a single object in an array where an array is
/// expected.
fn normalise_keys(value: Value) -> ProviderResult<Value> {
    const OPAQUE_KEYS: [&str; 4] = ["args", "response", "parameters", "parametersJsonSchema"];
    const ARRAY_KEYS: [&str; 4] = ["contents", "parts", "tools", "functionDeclarations"];
    let map = match value {
        Value::Array(list) => return list.into_iter().map(normalise_keys).collect(),
        Value::Object(map) => map,
        other => return Ok(other),
    };
    let mut normalised = serde_json::Map::new();
    for (key, mut value) in map {
        let mut words = key.split('_');
        let mut key = words.next().unwrap().to_owned();
        for mut letters in words.map(str::chars) {
            key.extend(letters.next().map(|first| first.to_ascii_uppercase()));
            key.extend(letters);
        }
        if ARRAY_KEYS.contains(&key.as_str()) && value.is_object() {
            value = Value::Array(vec![value]);
        }
        if !OPAQUE_KEYS.contains(&key.as_str()) {
            value = normalise_keys(value)?;
        }
        require!(!normalised.contains_key(&key), "Invalid JSON payload: '{key}' is set twice");
        normalised.insert(key, value);
    }
    Ok(normalised.into())
}

fn read_tools(
    body: &Value,
    prompt: &mut Prompt,
    rendering: &mut RenderedPrompt,
) -> ProviderResult<()> {
    require!(
        !body.has_key("cachedContent")
            || !["tools", "toolConfig", "systemInstruction"].iter().any(|key| body.has_key(key)),
        "CachedContent can not be used with system_instruction, tools or tool_config"
    );
    for group in body.get_array("tools") {
        let is_set = |member: &Value| *member != json!([]);
        require!(
            group.as_object().is_some_and(|group| group.values().any(is_set)),
            "tools: one_of 'tool_type' must have one initialized field"
        );
        for tool in group.get_array("functionDeclarations") {
            let name = tool.get_str("name");
            check_name("function name", name, "_.:-", 128)?;
            require!(
                !tool.has_key("parameters") || !tool.has_key("parametersJsonSchema"),
                "{name}: parameters and parametersJsonSchema exclude each other"
            );
            require!(!tool.has_key("deferLoading"), "{name}: Unknown name \"defer_loading\"");
            check_openapi(&tool["parameters"])?;
            let schema = tool.get("parameters").unwrap_or(&tool["parametersJsonSchema"]);
            let tool =
                DeclaredTool::new(name, tool.get_str("description"), schema, tool.to_string());
            rendering.push(&tool.definition);
            prompt.tools.push(tool);
        }
    }
    check_unique("Function names", prompt.tools.iter().map(|tool| &tool.name))?;
    let config = &body["toolConfig"]["functionCallingConfig"];
    let mode = config.get_str("mode").to_uppercase();
    let names = config.get_array("allowedFunctionNames").iter().filter_map(Value::as_str);
    let names: Vec<String> = names.map(String::from).collect();
    require!(
        names.is_empty() || matches!(&*mode, "ANY" | "VALIDATED"),
        "allowed_function_names may only be set when the mode is ANY or VALIDATED"
    );
    require!(
        names.iter().all(|name| prompt.is_visible(name)),
        "allowed_function_names should be a subset of the provided function_declarations"
    );
    require!(mode != "ANY" || !prompt.tools.is_empty(), "ANY requires function_declarations");
    prompt.tool_choice = match &*mode {
        "NONE" => ToolChoice::None,
        _ if !names.is_empty() => ToolChoice::Among { names, required: mode == "ANY" },
        "ANY" => ToolChoice::Required,
        _ => ToolChoice::Auto,
    };
    Ok(())
}

/// `parameters` takes a subset of OpenAPI, not JSON Schema.
fn check_openapi(schema: &Value) -> ProviderResult<()> {
    for key in ["additionalProperties", "$schema", "$ref", "const"] {
        require!(!schema.has_key(key), "Unknown name \"{key}\" in function parameters");
    }
    let properties = schema["properties"].as_object().into_iter().flat_map(|map| map.values());
    properties.chain(schema.get("items")).try_for_each(check_openapi)
}

fn read_contents(
    contents: &[Value],
    uses_signatures: bool,
    prompt: &mut Prompt,
    rendering: &mut RenderedPrompt,
) -> ProviderResult<()> {
    require!(!contents.is_empty(), "contents is not specified");
    fn filter_parts<'a>(content: &'a Value, key: &str) -> Vec<&'a Value> {
        content.get_array("parts").iter().filter(|part| part.has_key(key)).collect()
    }
    let turn_start = contents.iter().rposition(|content| {
        content["role"] != "model" && filter_parts(content, "functionResponse").is_empty()
    });
    // The SDK's chat keeps each chunk of a stream as a content of its own.
    let mut open_calls: Vec<Value> = Vec::new();
    for (message_index, content) in contents.iter().enumerate() {
        require!(
            !content.get_array("parts").is_empty(),
            "contents[{message_index}].parts must not be empty"
        );
        let is_model = content["role"] == "model";
        if !is_model {
            let results = filter_parts(content, "functionResponse");
            let result_keys =
                results.iter().map(|part| part["functionResponse"].select_keys(&["id", "name"]));
            let result_keys: Vec<_> = result_keys.collect();
            let is_match = |call: &Value, result: &Value| {
                call["name"] == result["name"]
                    && (!result.has_key("id") || !call.has_key("id") || call["id"] == result["id"])
            };
            require!(
                result_keys.len() == open_calls.len()
                    && open_calls
                        .iter()
                        .all(|call| result_keys.iter().any(|result| is_match(call, result))),
                "contents[{message_index}]: the function response parts must equal the function call parts"
            );
            open_calls.clear();
        }
        for part in content.get_array("parts") {
            let signature = part.get_str("thoughtSignature");
            require!(
                signature.is_empty() || is_signature(signature),
                "contents[{message_index}]: Corrupted thought signature"
            );
            let entry = if let Some(call) = part.get("functionCall") {
                require!(
                    is_model && message_index > 0,
                    "contents[{message_index}]: a function call must follow a user turn"
                );
                require!(
                    !uses_signatures
                        || !open_calls.is_empty()
                        || Some(message_index) < turn_start
                        || !signature.is_empty(),
                    "contents[{message_index}]: Function call is missing a thought_signature"
                );
                open_calls.push(call.select_keys(&["id", "name"]));
                let name = call.get_str("name").to_owned();
                let arguments = call["args"].clone();
                HistoryEntry::Call { id: name.clone(), name, namespace: None, arguments }
            } else if let Some(result) = part.get("functionResponse") {
                require!(
                    result["response"].is_object(),
                    "contents[{message_index}]: response must be an object"
                );
                let id = result.get_str("name").into();
                HistoryEntry::Result {
                    id,
                    text: join_leaf_values(&result["response"]),
                    loaded: Vec::new(),
                }
            } else if is_model {
                HistoryEntry::Assistant(part.get_str("text").into())
            } else {
                HistoryEntry::User(part.get_str("text").into())
            };
            prompt.history.push(entry);
            match part["text"].as_str() {
                Some(text) => rendering.push(text),
                None => rendering
                    .push(&part.select_keys(&["functionCall", "functionResponse"]).to_string()),
            }
        }
    }
    require!(
        open_calls.is_empty(),
        "A function call turn must be followed by its function responses"
    );
    Ok(())
}

fn is_signature(text: &str) -> bool {
    const PLACEHOLDER: &str = "skip_thought_signature_validator";
    let bytes = BASE64_STANDARD.decode(text).unwrap_or_default();
    text == PLACEHOLDER || bytes == PLACEHOLDER.as_bytes() || bytes.starts_with(b"thought")
}

/// Joins the leaf values of `value` with newlines.
fn join_leaf_values(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Object(map) => Vec::from_iter(map.values().map(join_leaf_values)).join("\n"),
        other => other.to_string(),
    }
}

fn generate_parts(exchange: &mut Exchange, prompt: &Prompt, uses_signatures: bool) -> Vec<Value> {
    let mut parts = Vec::new();
    for output in exchange.run_model(prompt) {
        match output {
            ModelOutput::Text(text) if exchange.stream => {
                parts.extend(
                    split_into_deltas(&text).into_iter().map(|fragment| json!({"text": fragment})),
                );
            }
            ModelOutput::Text(text) => parts.push(json!({"text": text})),
            ModelOutput::Call { name, arguments, .. } => {
                let mut call = json!({"name": name, "args": parse_arguments(&arguments)});
                // Older models generate no call IDs.
                if uses_signatures {
                    call["id"] = exchange.generate_id("fc").into();
                }
                parts.push(json!({"functionCall": call}));
            }
            search => panic!("Gemini has no {search:?}"),
        }
    }
    let first_call = parts.iter().position(|part| part.has_key("functionCall"));
    if parts.is_empty() || uses_signatures && exchange.stream && first_call.is_none() {
        parts.push(json!({"text": ""}));
    }
    if uses_signatures {
        let position = first_call.unwrap_or(parts.len() - 1);
        parts[position]["thoughtSignature"] =
            BASE64_STANDARD.encode(exchange.generate_id("thought")).into();
    }
    parts
}
