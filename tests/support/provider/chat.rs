//! Chat Completions, including the deviations of compatible servers.

use bytes::Bytes;
use serde_json::{Value, json};

use super::super::cache::RenderedPrompt;
use super::super::framing::{SSE, encode_sse_data, split_into_deltas};
use super::super::json::{Json, extend_hash, get_content_text};
use super::super::prompt::{DeclaredTool, HistoryEntry, ModelOutput, Prompt, ToolChoice};
use super::{
    Exchange, ProviderResponse, ProviderResult, Rejection, check_name, check_unique,
    parse_arguments,
};

/// The simulated server, selected by the prefix of the model name.
#[derive(Clone, Copy, PartialEq)]
enum Server {
    OpenAi,
    /// `gemini`: no `index`, and the first call has a signature that the client must send back.
    Gemini,
    /// `ollama`: each call in one delta with `index` 0, and `finish_reason` is always `stop`.
    Ollama,
    /// `vllm`: long ids, and `finish_reason` in the chunk with the last arguments.
    Vllm,
    /// `llama.cpp`: repeats the function name in every delta.
    LlamaCpp,
    /// `deepseek`: the client must send `reasoning_content` back with calls.
    DeepSeek,
    /// `mistral`: ids of nine letters and digits, and no `system` after the start.
    Mistral,
    /// `openrouter/anthropic`: streams signed `reasoning_details` in fragments, and accepts them back
    /// only merged.
    OpenRouterClaude,
    /// `openrouter`: comment lines, and `reasoning_details`.
    OpenRouter,
    /// `groq`: rejects unknown members of a message, and fails on a call to an undeclared tool.
    Groq,
    /// `snowflake`: sends empty placeholders in `function_call` and in a call's `custom`.
    Snowflake,
    /// `azure`: rejects a tool description of over 1,024 characters.
    Azure,
}

/// The member of an assistant message that contains its calls.
#[derive(Clone, Copy, PartialEq)]
enum CallFormat {
    ToolCalls,
    FunctionCall,
}

const SERVERS: [(&str, Server); 11] = [
    ("gemini", Server::Gemini),
    ("ollama", Server::Ollama),
    ("vllm", Server::Vllm),
    ("llama.cpp", Server::LlamaCpp),
    ("deepseek", Server::DeepSeek),
    ("mistral", Server::Mistral),
    ("openrouter/anthropic", Server::OpenRouterClaude),
    ("openrouter", Server::OpenRouter),
    ("groq", Server::Groq),
    ("snowflake", Server::Snowflake),
    ("azure", Server::Azure),
];

pub fn handle_request(exchange: &mut Exchange, body: &Value) -> ProviderResult<ProviderResponse> {
    let matched_server = SERVERS.iter().find(|(prefix, _)| exchange.model.starts_with(prefix));
    let server = matched_server.map_or(Server::OpenAi, |(_, server)| *server);
    let mut prompt = Prompt { model: exchange.model.clone(), ..Prompt::default() };
    let mut rendering = RenderedPrompt::default();
    read_tools(body, &mut prompt, &mut rendering)?;
    exchange.check_tool_count(prompt.tools.len(), 128)?;
    require!(
        server != Server::Azure
            || prompt.tools.iter().all(|tool| tool.description.chars().count() <= 1024),
        "Invalid 'tools[].function.description': string too long"
    );
    read_messages(server, body.get_array("messages"), &mut prompt, &mut rendering)?;
    require!(
        exchange.stream || !body.has_key("stream_options"),
        "'stream_options' requires 'stream'"
    );
    exchange.record_prompt(&prompt, rendering.token_count());
    let usage = exchange.state.cache.charge_automatic(&exchange.model, &rendering);
    exchange.record_input_usage(usage);

    let call_format =
        if body.has_key("functions") { CallFormat::FunctionCall } else { CallFormat::ToolCalls };
    let choices: Vec<Value> = (0..body.get_u64("n").clamp(1, 128))
        .map(|index| generate_choice(exchange, server, &prompt, index, call_format))
        .collect();
    if server == Server::Groq {
        for call in choices.iter().flat_map(|choice| choice["message"].get_array("tool_calls")) {
            let name = call["function"].get_str("name");
            require!(
                prompt.is_visible(name),
                "attempted to call tool '{name}' which was not in request.tools"
            );
        }
    }
    let usage = exchange.record.usage;
    let usage_json = json!({"prompt_tokens": usage.input(), "completion_tokens": usage.output,
        "total_tokens": usage.input() + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.read}});
    let mut response = json!({"id": exchange.generate_id("chatcmpl-"), "object": "chat.completion",
        "created": 1_800_000_000, "model": exchange.model});
    if !exchange.stream {
        response["choices"] = choices.into();
        response["usage"] = usage_json;
        return Ok(ProviderResponse::json(&response));
    }
    response["object"] = "chat.completion.chunk".into();
    let mut chunks = Vec::new();
    if server == Server::OpenRouter {
        chunks.push(Bytes::from(": PROCESSING\n\n"));
    }
    for delta in choices.iter().flat_map(|choice| build_deltas(server, choice)) {
        response["choices"] = json!([delta]);
        chunks.push(encode_sse_data(&response));
    }
    if body["stream_options"]["include_usage"] == true {
        response["choices"] = json!([]);
        response["usage"] = usage_json;
        chunks.push(encode_sse_data(&response));
    }
    chunks.push("data: [DONE]\n\n".into());
    Ok(ProviderResponse::new(SSE, chunks))
}

fn read_tools(
    body: &Value,
    prompt: &mut Prompt,
    rendering: &mut RenderedPrompt,
) -> ProviderResult<()> {
    require!(body["tools"] != json!([]), "Invalid 'tools': empty array");
    for key in ["tool_choice", "parallel_tool_calls"] {
        require!(
            body.has_key("tools") || !body.has_key(key),
            "'{key}' is only allowed with 'tools'"
        );
    }
    let tools =
        body.get_array("tools").iter().map(|tool| (&tool[tool.get_type()], tool.get_type()));
    for (tool, kind) in
        tools.chain(body.get_array("functions").iter().map(|function| (function, "function")))
    {
        if kind.contains(':') {
            continue;
        }
        let name = tool.get_str("name");
        check_name("function name", name, "_-", 64)?;
        let tool = DeclaredTool::new(
            name,
            tool.get_str("description"),
            &tool["parameters"],
            tool.to_string(),
        );
        rendering.push(&tool.definition);
        prompt.tools.push(DeclaredTool { custom: kind == "custom", ..tool });
    }
    check_unique("Function names", prompt.tools.iter().map(|tool| &tool.name))?;
    let choice = &body[if body.has_key("function_call") { "function_call" } else { "tool_choice" }];
    let get_declared_name = |reference: &Value| {
        let name = reference.get(reference.get_type()).unwrap_or(reference).get_str("name");
        require!(prompt.is_visible(name), "Invalid 'tool_choice': no tool is named '{name}'");
        Ok(name.to_owned())
    };
    prompt.tool_choice = match choice.as_str() {
        Some("none") => ToolChoice::None,
        Some("required") => ToolChoice::Required,
        _ if choice.get_type() == "allowed_tools" => {
            let allowed = &choice["allowed_tools"];
            let names = allowed
                .get_array("tools")
                .iter()
                .map(get_declared_name)
                .collect::<ProviderResult<_>>()?;
            ToolChoice::Among { names, required: allowed["mode"] == "required" }
        }
        _ if choice.is_object() => ToolChoice::Named(get_declared_name(choice)?),
        _ => ToolChoice::Auto,
    };
    Ok(())
}

fn read_messages(
    server: Server,
    messages: &[Value],
    prompt: &mut Prompt,
    rendering: &mut RenderedPrompt,
) -> ProviderResult<()> {
    require!(!messages.is_empty(), "Invalid 'messages': empty array");
    let turn_start = messages.iter().rposition(|message| message["role"] == "user").unwrap_or(0);
    let mut open_call_ids: Vec<String> = Vec::new();
    for (message_index, message) in messages.iter().enumerate() {
        let role = message.get_str("role");
        let text = get_content_text(&message["content"]);
        rendering.push(&format!("{role} {}{text}", message.get_str("tool_call_id")));
        if matches!(role, "tool" | "function") {
            let id = message.get_str(if role == "tool" { "tool_call_id" } else { "name" });
            let position = open_call_ids.iter().position(|open_call_ids| open_call_ids == id);
            require!(
                position.is_some(),
                "messages[{message_index}]: role '{role}' must answer a preceding call"
            );
            let id = open_call_ids.remove(position.unwrap());
            prompt.history.push(HistoryEntry::Result { id, text, loaded: Vec::new() });
            continue;
        }
        require!(
            open_call_ids.is_empty(),
            "'tool_calls' must be followed by tool messages: {open_call_ids:?}"
        );
        if role != "assistant" {
            require!(
                matches!(role, "user" | "system" | "developer"),
                "messages[{message_index}]: bad role"
            );
            require!(
                server != Server::Mistral
                    || role != "system"
                    || message_index == 0
                    || !matches!(messages[message_index - 1].get_str("role"), "assistant" | "tool"),
                "Unexpected role 'system' after role 'assistant' or 'tool'"
            );
            prompt.history.push(HistoryEntry::User(text));
            continue;
        }
        require!(
            message["tool_calls"] != json!([]),
            "messages[{message_index}].tool_calls: empty array"
        );
        require!(
            ["content", "tool_calls", "function_call"].iter().any(|key| message.has_key(key)),
            "messages[{message_index}]: an assistant message needs 'content' or 'tool_calls'"
        );
        require!(
            server != Server::Groq || !message.has_key("channel"),
            "messages[{message_index}]: property 'channel' is unsupported"
        );
        let is_signed = |detail: &Value| detail["signature"] == sign_text(detail.get_str("text"));
        require!(
            server != Server::OpenRouterClaude
                || message.get_array("reasoning_details").iter().all(is_signed),
            "messages[{message_index}]: Invalid `signature` in `thinking` block"
        );
        prompt.history.push(HistoryEntry::Assistant(text));
        if let Some(first) = message.get_array("tool_calls").first() {
            require!(
                server != Server::DeepSeek || message.has_key("reasoning_content"),
                "messages[{message_index}]: the `reasoning_content` in the thinking mode must be passed back"
            );
            require!(
                server != Server::Gemini
                    || message_index < turn_start
                    || first["extra_content"]["google"].has_key("thought_signature"),
                "messages[{message_index}]: Function call is missing a thought_signature"
            );
        }
        let legacy = &message["function_call"];
        let legacy = (!legacy.get_str("name").is_empty()).then(|| (legacy.get_str("name"), legacy));
        let mut calls = Vec::from_iter(legacy);
        for call in message.get_array("tool_calls") {
            let id = call.get_str("id");
            match server {
                Server::Mistral => {
                    require!(id.len() == 9, "Tool call id '{id}' must have a length of 9");
                    check_name("tool call id", id, "", 9)?;
                }
                Server::Vllm => {}
                _ => check_name("tool call id", id, "_-", 40)?,
            }
            calls.push((id, &call[call.get_type()]));
        }
        for (id, call) in calls {
            let text = call["arguments"].as_str().or(call["input"].as_str());
            require!(
                text.is_some(),
                "messages[{message_index}]: a call needs a 'type', and text as arguments"
            );
            let id = id.to_owned();
            let name = call.get_str("name").to_owned();
            rendering.push(&format!("{id} {name} {}", text.unwrap()));
            open_call_ids.push(id.clone());
            let arguments = parse_arguments(text.unwrap());
            prompt.history.push(HistoryEntry::Call { id, name, namespace: None, arguments });
        }
        check_unique("Tool call ids", &open_call_ids)?;
    }
    require!(
        open_call_ids.is_empty(),
        "'tool_calls' must be followed by tool messages: {open_call_ids:?}"
    );
    Ok(())
}

fn sign_text(text: &str) -> String {
    format!("{:016x}", extend_hash(0, text))
}

fn generate_choice(
    exchange: &mut Exchange,
    server: Server,
    prompt: &Prompt,
    index: u64,
    call_format: CallFormat,
) -> Value {
    let mut message = json!({"role": "assistant", "content": null});
    let mut finish_reason = "stop";
    let reasoning = exchange.generate_id("Weighing step ");
    match server {
        Server::DeepSeek | Server::LlamaCpp => message["reasoning_content"] = reasoning.into(),
        Server::OpenRouter => {
            message["reasoning_details"] =
                json!([{"type": "reasoning.encrypted", "data": reasoning, "index": 0}]);
        }
        Server::OpenRouterClaude => {
            message["reasoning_details"] = json!([{"type": "reasoning.text", "index": 0,
                "signature": sign_text(&reasoning), "text": reasoning}]);
        }
        Server::Snowflake if !exchange.stream => {
            message["function_call"] = json!({"name": "", "arguments": ""});
        }
        _ => {}
    }
    for output in exchange.run_model(prompt) {
        match output {
            ModelOutput::Text(text) => message.append_str("content", &text),
            ModelOutput::Call { name, arguments, .. }
                if call_format == CallFormat::FunctionCall =>
            {
                message["function_call"] = json!({"name": name, "arguments": arguments});
                finish_reason = "function_call";
            }
            ModelOutput::Call { name, arguments, .. } => {
                let id = match server {
                    Server::Mistral => exchange.generate_id("").split_off(11),
                    Server::Vllm => exchange.generate_id("chatcmpl-tool-0123456789ab"),
                    _ => exchange.generate_id("call_"),
                };
                let mut call = if prompt.find_tool(&name).is_some_and(|tool| tool.custom) {
                    json!({"id": id, "type": "custom", "custom": {"name": name, "input": arguments}})
                } else {
                    json!({"id": id, "type": "function",
                        "function": {"name": name, "arguments": arguments}})
                };
                if server == Server::Gemini && !message.has_key("tool_calls") {
                    call["extra_content"] = json!({"google": {"thought_signature": "c2lnbmVk"}});
                }
                if server == Server::Snowflake && !exchange.stream && !call.has_key("custom") {
                    call["custom"] = json!({"name": "", "input": ""});
                }
                message.push_item("tool_calls", call);
                let forced =
                    server == Server::Vllm && matches!(prompt.tool_choice, ToolChoice::Named(_));
                finish_reason =
                    if server == Server::Ollama || forced { "stop" } else { "tool_calls" };
            }
            search => panic!("Chat has no {search:?}"),
        }
    }
    json!({"index": index, "message": message, "finish_reason": finish_reason})
}

/// Returns the element of `choices` for each stream chunk.
fn build_deltas(server: Server, choice: &Value) -> Vec<Value> {
    let message = &choice["message"];
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    if server == Server::Groq {
        deltas.push(json!({"reasoning": "Weighing.", "channel": "analysis"}));
    }
    if server == Server::OpenRouterClaude {
        let detail = &message["reasoning_details"][0];
        let build_delta = |key: &str, value: &str| json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, key: value}]});
        let fragments = split_into_deltas(detail.get_str("text"));
        deltas.extend(fragments.iter().map(|fragment| build_delta("text", fragment)));
        deltas.push(build_delta("signature", detail.get_str("signature")));
    } else if message.has_key("reasoning_details") {
        deltas.push(message.select_keys(&["reasoning_details"]));
    }
    for key in ["reasoning_content", "content"] {
        deltas.extend(
            split_into_deltas(message.get_str(key))
                .into_iter()
                .map(|fragment| json!({key: fragment})),
        );
    }
    if let Some(call) = message.get("function_call") {
        deltas.push(json!({"function_call": {"name": call["name"], "arguments": ""}}));
        let fragments = split_into_deltas(call.get_str("arguments")).into_iter();
        deltas.extend(fragments.map(|fragment| json!({"function_call": {"arguments": fragment}})));
    }
    for (index, call) in message.get_array("tool_calls").iter().enumerate() {
        let kind = call.get_type();
        let mut first = call.clone();
        let key = if kind == "custom" { "input" } else { "arguments" };
        let mut rest = Vec::new();
        match server {
            Server::Gemini => {}
            Server::Ollama => first["index"] = 0.into(),
            _ => {
                first["index"] = index.into();
                first[kind][key] = "".into();
                rest = split_into_deltas(call[kind].get_str(key));
            }
        }
        deltas.push(json!({"tool_calls": [first]}));
        for fragment in rest {
            let mut next = json!({"index": index, kind: {key: fragment}});
            if server == Server::LlamaCpp {
                next[kind]["name"] = call[kind]["name"].clone();
            }
            deltas.push(json!({"tool_calls": [next]}));
        }
    }
    if server != Server::Vllm {
        deltas.push(json!({}));
    }
    let build_entry =
        |delta| json!({"index": choice["index"], "delta": delta, "finish_reason": null});
    let mut entries: Vec<Value> = deltas.into_iter().map(build_entry).collect();
    entries.last_mut().unwrap()["finish_reason"] = choice["finish_reason"].clone();
    entries
}
