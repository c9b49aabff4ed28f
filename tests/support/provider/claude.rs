//! Claude's validation rules for a request in the Messages format, on any endpoint.

use std::cell::LazyCell;

use serde_json::{Value, json};

use super::super::cache::RenderedPrompt;
use super::super::json::{Json, extend_hash, get_content_text, get_raw_items, get_raw_member};
use super::super::prompt::{DeclaredTool, HistoryEntry, Prompt, ToolChoice};
use super::{Exchange, ProviderResult, Rejection, check_name, check_unique, parse_model_version};

pub const BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";

/// A validated request.
pub struct Conversation {
    pub prompt: Prompt,
    pub rendering: RenderedPrompt,
    pub has_thinking: bool,
    /// The name of the hosted search tool.
    pub search_tool: String,
    /// Server calls that were left pending beside a client's call.
    pub pending_server_calls: Vec<Value>,
    /// The paths of the thinking blocks that `drop_block` removed.
    pub dropped_paths: Vec<String>,
    pub system_prompt_hash: u64,
    /// The signatures that were issued under another system prompt.
    signatures_of_other_prompts: Vec<String>,
    binds_reasoning: bool,
    drops_mismatched_thinking: bool,
    supports_tool_search: bool,
    /// Hash of the prompt so far, excluding thinking blocks.
    bound_prefix: u64,
    /// Hash of the last retained thinking block, or 0.
    last_thinking_hash: u64,
    /// The `ttl` of each cache marker.
    cache_marker_ttls: Vec<String>,
}

/// Adjacent messages of one role. Each block has its message index and block index.
struct Turn {
    role: String,
    blocks: Vec<(usize, usize, Value)>,
}

impl Turn {
    fn get_block_ids(&self, kind: &str, key: &str) -> Vec<&str> {
        let blocks = self.blocks.iter().filter(|(.., block)| block.get_type() == kind);
        blocks.map(|(.., block)| block.get_str(key)).collect()
    }
}

fn get_blocks(content: &Value) -> Vec<Value> {
    match content {
        Value::String(text) => vec![json!({"type": "text", "text": text})],
        other => other.as_array().cloned().unwrap_or_default(),
    }
}

/// Returns whether `model` supports tool search, and whether it binds thinking to the prefix.
fn get_capabilities(model: &str) -> (bool, bool) {
    let find_version =
        |families: &[&str]| families.iter().find_map(|family| parse_model_version(model, family));
    match (find_version(&["fable-", "mythos-"]), find_version(&["opus-", "sonnet-", "haiku-"])) {
        (Some(version), _) => (true, version >= (5, 1)),
        (_, Some(version)) => (version >= (4, 5), version >= (5, 5)),
        _ => (model.contains("mythos-preview"), false),
    }
}

/// Validates `body`. `raw` is its original text, or empty if it was translated; the cache key
/// depends on the key order in `raw`.
pub fn parse_request(
    exchange: &Exchange,
    body: &Value,
    raw: &str,
    betas: &[&str],
) -> ProviderResult<Conversation> {
    let (supports_tool_search, binds_reasoning) = get_capabilities(&exchange.model);
    let thinking = &body["thinking"];
    let has_thinking = binds_reasoning || matches!(thinking.get_type(), "enabled" | "adaptive");
    if thinking.has_key("block_binding") {
        require!(
            betas.contains(&BINDING_BETA) && matches!(thinking.get_type(), "enabled" | "adaptive"),
            "thinking.block_binding: Extra inputs are not permitted"
        );
    }
    let system_prompt_hash = extend_hash(0, get_content_text(&body["system"]));
    let mut conversation = Conversation {
        system_prompt_hash,
        signatures_of_other_prompts: (exchange.state.system_prompt_hashes.iter())
            .filter(|(_, hash)| **hash != system_prompt_hash)
            .map(|(signature, _)| signature.clone())
            .collect(),
        prompt: Prompt { model: exchange.model.clone(), ..Prompt::default() },
        rendering: RenderedPrompt::default(),
        has_thinking,
        search_tool: String::new(),
        pending_server_calls: Vec::new(),
        dropped_paths: Vec::new(),
        binds_reasoning,
        drops_mismatched_thinking: thinking["block_binding"]["prefix_mismatch_behavior"]
            == "drop_block",
        supports_tool_search: supports_tool_search && exchange.simulator.options.hosted_search,
        bound_prefix: 0,
        last_thinking_hash: 0,
        cache_marker_ttls: Vec::new(),
    };
    conversation.read_tools(body)?;
    conversation.read_choice(body)?;
    for block in get_blocks(&body["system"]) {
        conversation.render("system", block.get_str("text"));
        conversation.read_marker(&block);
    }
    if body["tool_choice"].has_key("type") && body["tool_choice"] != json!({"type": "auto"}) {
        conversation.rendering.add_cache_key(&body["tool_choice"].to_string());
    }
    let turns = merge_turns(body)?;
    conversation.pending_server_calls = check_pairing(&turns)?;
    check_toolset_results(&turns)?;
    for call in &conversation.pending_server_calls {
        if is_code_execution(call) {
            require!(
                body["container"].is_string() || body["container"].has_key("id"),
                "container_id is required when there are pending tool uses of code execution"
            );
        } else {
            require!(
                conversation.prompt.hosted_search,
                "A server tool call is pending, but no such tool was provided"
            );
        }
    }
    require!(
        !body.has_key("fallback_credit_token")
            || body["fallback_credit_token"] == issue_fallback_credit_token(&body["messages"]),
        "fallback_credit_token: the request does not match the one that it was issued for"
    );
    require!(
        !binds_reasoning
            || !conversation.pending_server_calls.is_empty()
            || turns.last().unwrap().role != "assistant",
        "This model does not support assistant message prefill"
    );
    conversation.read_turns(&turns, raw, betas)?;
    conversation.read_marker(body);
    let cache_marker_ttls = &conversation.cache_marker_ttls;
    require!(
        cache_marker_ttls.len() <= 4,
        "A maximum of 4 blocks with cache_control may be provided"
    );
    require!(
        cache_marker_ttls.is_sorted_by_key(|ttl| ttl != "1h"),
        "A ttl='1h' cache_control block must not come after a ttl='5m' one"
    );
    Ok(conversation)
}

pub fn is_code_execution(call: &Value) -> bool {
    call.get_str("name").ends_with("code_execution")
}

/// Returns the token that is valid only in a request with exactly these `messages`.
pub fn issue_fallback_credit_token(messages: &Value) -> String {
    format!("credit_{:016x}", extend_hash(0, messages.to_string()))
}

/// Checks that each result repeats the `toolset_name` of its call.
fn check_toolset_results(turns: &[Turn]) -> ProviderResult<()> {
    for [calls, results] in turns.array_windows() {
        for (.., result) in &results.blocks {
            let is_call = |block: &&Value| {
                block.get_type() == "tool_use" && block["id"] == result["tool_use_id"]
            };
            let call = calls.blocks.iter().map(|(.., block)| block).find(is_call);
            require!(
                call.is_none_or(|call| call["toolset_name"] == result["toolset_name"]),
                "`toolset_name` of a `tool_result` must match its `tool_use`"
            );
        }
    }
    Ok(())
}

/// Checks that each tool that a `url_sources` option names is in `tools`.
fn check_url_sources(tools: &[Value]) -> ProviderResult<()> {
    let sources = tools.iter().filter_map(|tool| tool["url_sources"].as_object());
    let filters = sources.flat_map(|sources| sources.values());
    for reference in filters.flat_map(|filter| filter.get_array("tools")) {
        require!(
            tools.iter().any(|tool| tool["name"] == reference["name"]),
            "url_sources: {} must name a tool declared in `tools`",
            reference["name"]
        );
    }
    Ok(())
}

fn merge_turns(body: &Value) -> ProviderResult<Vec<Turn>> {
    let mut turns: Vec<Turn> = Vec::new();
    for (message_index, message) in body.get_array("messages").iter().enumerate() {
        let role = message.get_str("role");
        require!(
            matches!(role, "user" | "assistant" | "system"),
            "messages.{message_index}: unexpected role"
        );
        let blocks = get_blocks(&message["content"]);
        require!(
            !blocks.is_empty() || role == "system",
            "messages.{message_index}: all messages must have non-empty content"
        );
        let texts: Vec<_> = blocks.iter().filter_map(|block| block["text"].as_str()).collect();
        require!(
            texts.is_empty() || texts.iter().any(|text| !text.trim().is_empty()),
            "messages.{message_index}: text content blocks must be non-empty and not only whitespace"
        );
        let fallback_index = blocks.iter().rposition(|block| block.get_type() == "fallback");
        require!(
            !blocks[..fallback_index.unwrap_or(0)]
                .iter()
                .any(|block| block.get_type() == "tool_use"),
            "messages.{message_index}: a `tool_use` block cannot precede a `fallback` block"
        );
        let blocks = blocks
            .into_iter()
            .enumerate()
            .map(|(block_index, block)| (message_index, block_index, block));
        match turns.last_mut() {
            Some(turn) if turn.role == role => turn.blocks.extend(blocks),
            _ => turns.push(Turn { role: role.into(), blocks: blocks.collect() }),
        }
    }
    require!(!turns.is_empty(), "messages: at least one message is required");
    Ok(turns)
}

/// Checks that calls and results are paired. Returns the server calls that have no result yet.
fn check_pairing(turns: &[Turn]) -> ProviderResult<Vec<Value>> {
    check_unique(
        "`tool_use` ids",
        turns.iter().flat_map(|turn| turn.get_block_ids("tool_use", "id")),
    )?;
    let mut open_call_ids = Vec::new();
    let mut pending_server_calls = Vec::<Value>::new();
    for turn in turns {
        let results = turn.get_block_ids("tool_result", "tool_use_id");
        let leading =
            turn.blocks.iter().take_while(|(.., block)| block.get_type() == "tool_result").count();
        require!(
            open_call_ids.iter().all(|id| turn.role == "user" && results[..leading].contains(id)),
            "`tool_use` ids were found without tool_result blocks immediately after: {open_call_ids:?}"
        );
        require!(
            results.len() == open_call_ids.len(),
            "unexpected `tool_use_id` found in `tool_result` blocks: {results:?}"
        );
        require!(
            pending_server_calls.is_empty()
                || turn.role == "assistant"
                || leading == turn.blocks.len(),
            "A `server_tool_use` was found without a corresponding result block"
        );
        for (.., block) in &turn.blocks {
            if block.get_type() == "server_tool_use" {
                pending_server_calls.push(block.clone());
            } else if block.get_type().ends_with("_tool_result")
                && block.get_type() != "mcp_tool_result"
            {
                let before = pending_server_calls.len();
                pending_server_calls.retain(|call| call["id"] != block["tool_use_id"]);
                require!(
                    pending_server_calls.len() < before,
                    "A server result has no `server_tool_use`"
                );
            }
        }
        open_call_ids = turn.get_block_ids("tool_use", "id");
    }
    require!(
        open_call_ids.is_empty(),
        "`tool_use` without tool_result blocks immediately after: {open_call_ids:?}"
    );
    Ok(pending_server_calls)
}

impl Conversation {
    fn read_tools(&mut self, body: &Value) -> ProviderResult<()> {
        let tools = body.get_array("tools");
        check_unique("Tool names", tools.iter().filter_map(|tool| tool["name"].as_str()))?;
        check_url_sources(tools)?;
        for tool in tools {
            let deferred = tool["defer_loading"] == true;
            let is_search = tool.get_type().starts_with("tool_search_tool_");
            require!(
                self.supports_tool_search || !is_search,
                "tools: Input tag '{}' found using 'type' does not match any of the expected tags",
                tool.get_type()
            );
            require!(
                self.supports_tool_search || !deferred,
                "tools.custom.defer_loading: Extra inputs are not permitted"
            );
            require!(
                !deferred || !tool.has_key("cache_control"),
                "A tool cannot have both defer_loading and cache_control"
            );
            let declared = DeclaredTool { deferred, visible: !deferred, ..parse_tool(tool)? };
            if !deferred {
                self.render("tools", &declared.definition);
                self.read_marker(tool);
            }
            if is_search {
                self.prompt.hosted_search = true;
                self.search_tool = declared.name;
            } else {
                self.prompt.tools.push(declared);
            }
        }
        require!(
            tools.is_empty() || tools.iter().any(|tool| tool["defer_loading"] != true),
            "At least one tool must have defer_loading=false. All tools cannot be deferred."
        );
        let strict = tools.iter().filter(|tool| tool["strict"] == true).count();
        require!(strict <= 20, "Too many strict tools: {strict}");
        let collect_sorted = |list: &[Value], key| {
            let mut names: Vec<_> = list.iter().filter_map(|item| item[key].as_str()).collect();
            names.sort_unstable();
            names.join(" ")
        };
        let servers = body.get_array("mcp_servers");
        require!(
            servers.iter().any(|server| server.has_key("tool_configuration"))
                || collect_sorted(servers, "name") == collect_sorted(tools, "mcp_server_name"),
            "Each MCP server must be referenced by exactly one mcp_toolset"
        );
        Ok(())
    }

    fn read_choice(&mut self, body: &Value) -> ProviderResult<()> {
        let choice = &body["tool_choice"];
        self.prompt.tool_choice = match choice.get_type() {
            "" | "auto" => return Ok(()),
            "none" => ToolChoice::None,
            "any" => ToolChoice::Required,
            _ => ToolChoice::Named(choice.get_str("name").into()),
        };
        if self.prompt.tool_choice != ToolChoice::None {
            require!(!body.get_array("tools").is_empty(), "tool_choice requires tools");
            require!(
                !self.binds_reasoning && body["thinking"].get_type() != "enabled",
                "tool_choice: forced tool use is not supported with this model or thinking mode"
            );
        }
        if let ToolChoice::Named(name) = &self.prompt.tool_choice {
            require!(self.prompt.is_visible(name), "Tool '{name}' not found in provided tools");
        }
        Ok(())
    }

    fn read_turns(&mut self, turns: &[Turn], raw: &str, betas: &[&str]) -> ProviderResult<()> {
        let raw_messages =
            LazyCell::new(|| get_raw_items(get_raw_member(raw, "messages").unwrap_or_default()));
        let raw_input = |message_index: usize, block_index: usize| {
            let blocks =
                get_raw_items(get_raw_member(raw_messages.get(message_index)?, "content")?);
            get_raw_member(blocks.get(block_index)?, "input")
        };
        for (position, turn) in turns.iter().enumerate() {
            let mut previous = "";
            for (message_index, block_index, block) in &turn.blocks {
                if matches!(block.get_type(), "tool_addition" | "tool_removal") {
                    let has_beta = |prefix| betas.iter().any(|beta| beta.starts_with(prefix));
                    require!(
                        has_beta("inline-tools-") || has_beta("mid-conversation-tool-changes-"),
                        "messages.{message_index}: tool changes need a beta header"
                    );
                    require!(
                        position > 0,
                        "messages.{message_index}: a tool change cannot come first"
                    );
                }
                if let Some(input) = (block.get_type() == "tool_use")
                    .then(|| raw_input(*message_index, *block_index))
                {
                    self.rendering
                        .add_cache_key(&String::from_iter(input.unwrap_or("").split_whitespace()));
                }
                self.read_block(
                    &turn.role,
                    block,
                    &format!("messages.{message_index}.content.{block_index}"),
                )?;
                if previous == block.get_type() && matches!(previous, "tool_use" | "tool_result") {
                    self.rendering.join_last();
                }
                previous = block.get_type();
            }
        }
        Ok(())
    }

    /// Validates and appends a block from the request or from the model's output.
    pub fn read_block(&mut self, role: &str, block: &Value, path: &str) -> ProviderResult<()> {
        let rendered_text = match block.get_type() {
            "thinking" | "redacted_thinking" => return self.read_thinking(block, path),
            "text" => {
                let text = block.get_str("text").to_owned();
                require!(!text.is_empty(), "{path}: text content blocks must be non-empty");
                let entry =
                    if role == "assistant" { HistoryEntry::Assistant } else { HistoryEntry::User };
                self.prompt.history.push(entry(text.clone()));
                text
            }
            "tool_use" => {
                let id = block.get_str("id").to_owned();
                let name = block.get_str("name").to_owned();
                check_name("tool_use.id", &id, "_-", usize::MAX)?;
                require!(block["input"].is_object(), "{path}.input: should be a valid dictionary");
                let arguments = block["input"].clone();
                self.prompt.history.push(HistoryEntry::Call {
                    id,
                    name,
                    namespace: None,
                    arguments,
                });
                block.select_keys(&["id", "name", "input"]).to_string()
            }
            "tool_result" => self.read_result(block, path)?,
            "server_tool_use" => {
                let input = &block["input"];
                let query = format!("{}{}", input.get_str("query"), input.get_str("pattern"));
                self.prompt.history.push(HistoryEntry::Search { query });
                block.select_keys(&["id", "name", "input"]).to_string()
            }
            "tool_search_tool_result" => {
                let references = block["content"].get_array("tool_references").iter();
                references
                    .map(|reference| self.load(reference.get_str("tool_name")))
                    .collect::<ProviderResult<_>>()?
            }
            "tool_addition" if block["tool"].has_key("definition") => {
                let tool = parse_tool(&block["tool"]["definition"])?;
                self.prompt.tools.retain(|other| other.name != tool.name);
                self.prompt.tools.push(tool.clone());
                tool.definition
            }
            "tool_addition" | "tool_removal" if block["tool"].get_type() == "tool_reference" => {
                let name = block["tool"].get_str("name");
                let Some(tool) = self.prompt.tools.iter_mut().find(|tool| tool.name == name) else {
                    let message = format!("{path}: no tool is named '{name}'");
                    return Err(Rejection::coded(message, "tool_reference_unresolved"));
                };
                tool.visible = block.get_type() == "tool_addition";
                if tool.visible { tool.definition.clone() } else { format!("removed {name}") }
            }
            "" => return Err(Rejection::invalid(format!("{path}.type: Field required"))),
            _ => serialize_without_marker(block),
        };
        self.render(role, &rendered_text);
        self.read_marker(block);
        Ok(())
    }

    fn read_result(&mut self, block: &Value, path: &str) -> ProviderResult<String> {
        let parts = block.get_array("content");
        let names = parts.iter().filter(|part| part.get_type() == "tool_reference");
        let loaded: Vec<String> = names.map(|part| part.get_str("tool_name").into()).collect();
        require!(
            loaded.is_empty() || loaded.len() == parts.len(),
            "{path}: tool_reference blocks cannot be mixed with other content"
        );
        let id = block.get_str("tool_use_id").to_owned();
        let text = get_content_text(&block["content"]);
        let definitions: String =
            loaded.iter().map(|name| self.load(name)).collect::<ProviderResult<_>>()?;
        let rendered_text = format!("{id} {} {text}{definitions}", block["is_error"] == true);
        self.prompt.history.push(HistoryEntry::Result { id, text, loaded });
        Ok(rendered_text)
    }

    /// Expands a reference to the tool's definition.
    fn load(&mut self, name: &str) -> ProviderResult<String> {
        require!(
            self.supports_tool_search,
            "Input tag 'tool_reference' does not match any expected tag"
        );
        let tool =
            self.prompt.tools.iter_mut().find(|tool| tool.name == name).ok_or_else(|| {
                Rejection::invalid(format!("Tool reference '{name}' not found in available tools"))
            })?;
        tool.visible = true;
        Ok(tool.definition.clone())
    }

    fn read_thinking(&mut self, block: &Value, path: &str) -> ProviderResult<()> {
        require!(
            !block.has_key("cache_control"),
            "{path}.cache_control: not permitted on thinking"
        );
        let text = block.get_str("thinking");
        let signature = block.get_str("signature");
        let Some((binding, _)) = signature.split_once('/').filter(|(binding, checksum)| {
            *checksum == format!("{:016x}", extend_hash(extend_hash(0, binding), text))
        }) else {
            return Err(Rejection::invalid(format!("{path}: Invalid `signature` in `thinking`")));
        };
        if self.binds_reasoning && binding != "free" {
            let (prefix, before) = binding.split_at(16);
            let follows = self.last_thinking_hash == 0
                || before == format!("{:016x}", self.last_thinking_hash);
            if prefix != format!("{:016x}", self.bound_prefix) || !follows {
                let cause =
                    if self.signatures_of_other_prompts.iter().any(|other| other == signature) {
                        " The `system` prompt differs from the one this block was created with."
                    } else {
                        ""
                    };
                require!(
                    self.drops_mismatched_thinking,
                    "{path}: Invalid `signature` in `thinking` block. \
                     The block is bound to a different conversation.{cause}"
                );
                self.dropped_paths.push(path.into());
                return Ok(());
            }
        }
        self.last_thinking_hash = extend_hash(0, signature);
        self.rendering.push(text);
        Ok(())
    }

    /// Builds a thinking block that is signed for the current prefix.
    pub fn build_thinking_block(&self, text: &str) -> Value {
        let binding = if self.binds_reasoning {
            format!("{:016x}{:016x}", self.bound_prefix, self.last_thinking_hash)
        } else {
            "free".into()
        };
        let signature = format!("{binding}/{:016x}", extend_hash(extend_hash(0, &binding), text));
        json!({"type": "thinking", "thinking": text, "signature": signature})
    }

    fn render(&mut self, role: &str, text: &str) {
        self.bound_prefix = extend_hash(extend_hash(self.bound_prefix, role), text);
        self.rendering.add_cache_key(role);
        self.rendering.push(text);
    }

    fn read_marker(&mut self, container: &Value) {
        for part in container.get_array("content").iter().chain([container]) {
            if part.has_key("cache_control") {
                self.cache_marker_ttls.push(part["cache_control"].get_str("ttl").into());
                self.rendering.mark_breakpoint();
            }
        }
    }
}

fn parse_tool(tool: &Value) -> ProviderResult<DeclaredTool> {
    let name = tool.get_str("name");
    if matches!(tool.get_type(), "" | "custom") {
        check_name("tool name", name, "_-", 128)?;
        require!(
            tool["input_schema"].get_type() == "object",
            "{name}: input_schema.type: required"
        );
    }
    Ok(DeclaredTool::new(
        name,
        tool.get_str("description"),
        &tool["input_schema"],
        serialize_without_marker(tool),
    ))
}

fn serialize_without_marker(value: &Value) -> String {
    if !value.has_key("cache_control") {
        return value.to_string();
    }
    let mut value = value.clone();
    value.remove("cache_control");
    value.to_string()
}
