//! Validation of Responses requests, and the items that the provider stores between requests.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::super::cache::RenderedPrompt;
use super::super::json::{Json, extend_hash, get_content_text};
use super::super::prompt::{DeclaredTool, HistoryEntry, Prompt, ToolChoice};
use super::{
    Exchange, ProviderResult, Rejection, check_name, check_unique, parse_arguments,
    parse_model_version,
};

#[derive(Default)]
pub struct Store {
    /// All items so far, by the id of a response or of a conversation.
    pub histories: HashMap<String, Vec<Value>>,
    pub items: HashMap<String, Value>,
    /// Maps the ID of each output item, stored or not, to the ID of its reasoning item.
    pub reasoning_ids: HashMap<String, String>,
}

/// A validated request.
#[derive(Default)]
pub struct Conversation {
    pub prompt: Prompt,
    pub rendering: RenderedPrompt,
    /// The whole input, stored items included.
    pub items: Vec<Value>,
    /// The description of each namespace.
    pub namespaces: HashMap<String, String>,
    /// The ids of the reasoning items that followed a changed prefix.
    pub dropped_item_ids: Vec<Value>,
    pub has_reasoning: bool,
    binds_reasoning: bool,
    supports_tool_search: bool,
    /// Hash of the prompt so far, excluding reasoning items.
    bound_prefix: u64,
    open_calls: Vec<String>,
    /// These can have several outputs, as Codex sends for `notify` in a script.
    custom_call_ids: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum ToolSource {
    Declaration,
    /// A search result, whose tools are visible even if they set `defer_loading`.
    SearchOutput,
}

pub fn get_conversation_id(body: &Value) -> Option<&str> {
    body["conversation"].as_str().or(body["conversation"]["id"].as_str())
}

pub fn parse_request(exchange: &Exchange, body: &Value) -> ProviderResult<Conversation> {
    let model = &exchange.model;
    let version = parse_model_version(model, "gpt-").unwrap_or_default();
    let mut conversation = Conversation {
        has_reasoning: version >= (5, 0),
        binds_reasoning: version >= (6, 2),
        supports_tool_search: version >= (5, 4)
            && !model.contains("5.4-nano")
            && exchange.simulator.options.hosted_search,
        ..Conversation::default()
    };
    conversation.prompt.model.clone_from(model);
    conversation.read_tools(body.get_array("tools"), ToolSource::Declaration)?;
    let names =
        conversation.prompt.tools.iter().map(|tool| format!("{:?} {}", tool.namespace, tool.name));
    check_unique("Tool names", names)?;
    let namespaces = body.get_array("tools").iter().filter(|tool| tool.get_type() == "namespace");
    check_unique("Namespaces", namespaces.map(|namespace_name| namespace_name.get_str("name")))?;
    let has_deferred_tools = conversation.prompt.tools.iter().any(|tool| tool.deferred);
    let Prompt { hosted_search, client_search, .. } = &conversation.prompt;
    require!(
        !has_deferred_tools || *hosted_search || client_search.is_some(),
        "Invalid Value: 'tools.defer_loading'. Deferred tools require tools.tool_search."
    );
    require!(
        has_deferred_tools || !hosted_search,
        "tools.tool_search requires at least one deferred tool."
    );
    // `instructions` is not inherited between responses, so it is excluded from `bound_prefix`.
    conversation.rendering.push(body.get_str("instructions"));

    let items = resolve_input(&exchange.state.store, body)?;
    check_reasoning(&exchange.state.store, &items)?;
    check_approvals(&items)?;
    for item in items {
        conversation.read_item(item)?;
    }
    let open = &conversation.open_calls;
    require!(open.is_empty(), "No tool output found for function call {}.", open.join(", "));
    conversation.check_namespaces()?;
    conversation.read_choice(&body["tool_choice"])?;
    Ok(conversation)
}

/// Returns the input items, with stored history prepended and references resolved.
fn resolve_input(store: &Store, body: &Value) -> ProviderResult<Vec<Value>> {
    let mut items = Vec::new();
    if let Some(id) = body["previous_response_id"].as_str() {
        require!(!body.has_key("conversation"), "previous_response_id excludes conversation");
        items = store.histories.get(id).cloned().ok_or_else(|| {
            let message = format!("Previous response with id '{id}' not found.");
            Rejection::coded(message, "previous_response_not_found")
        })?;
    } else if let Some(stored_items) =
        get_conversation_id(body).and_then(|id| store.histories.get(id))
    {
        items.clone_from(stored_items);
    }
    if let Some(text) = body["input"].as_str() {
        items.push(json!({"role": "user", "content": text}));
    }
    for item in body.get_array("input") {
        require!(!item.has_key("created_by"), "Unknown parameter: 'input[].created_by'.");
        let is_reference = match item.get_type() {
            "" => !item.has_key("role"),
            "reasoning" => !item.has_key("encrypted_content"),
            kind => kind == "item_reference",
        };
        let id = item.get_str("id");
        let item = if is_reference { store.items.get(id) } else { Some(item) };
        let missing = || Rejection::not_found(format!("Item with id '{id}' not found."), None);
        items.push(item.ok_or_else(missing)?.clone());
    }
    require!(!items.is_empty(), "One of 'input' or 'previous_response_id' must be provided.");
    check_unique("Item ids", items.iter().filter_map(|item| item["id"].as_str()))?;
    Ok(items)
}

fn check_reasoning(store: &Store, items: &[Value]) -> ProviderResult<()> {
    let mut seen = HashSet::new();
    for (position, item) in items.iter().enumerate() {
        let id = item.get_str("id");
        if item.get_type() == "reasoning" {
            seen.insert(id);
            let is_output =
                |next: &Value| next["role"] == "assistant" || next.get_type().ends_with("_call");
            require!(
                id.is_empty() || items.get(position + 1).is_some_and(is_output),
                "Item '{id}' of type 'reasoning' was provided without its required following item."
            );
        } else if let Some(reasoning_id) = store.reasoning_ids.get(id) {
            require!(
                seen.contains(reasoning_id.as_str()),
                "Item '{id}' was provided without its required 'reasoning' item: '{reasoning_id}'."
            );
        }
    }
    Ok(())
}

fn check_approvals(items: &[Value]) -> ProviderResult<()> {
    for request in items.iter().filter(|item| item.get_type() == "mcp_approval_request") {
        require!(
            items.iter().any(|item| item["approval_request_id"] == request["id"]),
            "The following MCP approval requests do not have an approval: {}",
            request["id"]
        );
    }
    Ok(())
}

impl Conversation {
    /// Validates and renders `tools`.
    fn read_tools(&mut self, tools: &[Value], source: ToolSource) -> ProviderResult<()> {
        for tool in tools {
            match tool.get_type() {
                "function" | "custom" => self.read_function(tool, None, source)?,
                "namespace" => {
                    let name = tool.get_str("name");
                    let description = tool.get_str("description");
                    check_name("namespace", name, "_-", 64)?;
                    require!(
                        tool.has_key("description"),
                        "Namespace '{name}' needs a description."
                    );
                    require!(
                        !tool.get_array("tools").is_empty(),
                        "Namespace '{name}' has no tools."
                    );
                    require!(!tool.has_key("defer_loading"), "Unknown parameter: 'defer_loading'.");
                    self.render(&tool.select_keys(&["name", "description"]).to_string());
                    self.namespaces.insert(name.into(), description.into());
                    for member in tool.get_array("tools") {
                        self.read_function(member, Some(name), source)?;
                    }
                }
                "tool_search" => {
                    let Prompt { model, hosted_search, client_search, .. } = &mut self.prompt;
                    require!(
                        self.supports_tool_search,
                        "Tool 'tool_search' is not supported with {model}."
                    );
                    require!(
                        !*hosted_search && client_search.is_none(),
                        "Only one tool_search tool is allowed."
                    );
                    *hosted_search = tool["execution"] != "client";
                    *client_search = (!*hosted_search).then(|| tool.to_string());
                    self.render(&tool.to_string());
                }
                kind => {
                    require!(!kind.is_empty(), "Missing required parameter: 'tools[].type'.");
                    self.render(&tool.to_string());
                }
            }
        }
        Ok(())
    }

    fn read_function(
        &mut self,
        tool: &Value,
        namespace_name: Option<&str>,
        source: ToolSource,
    ) -> ProviderResult<()> {
        let name = tool.get_str("name");
        check_name("tool name", name, "_-", 128)?;
        let deferred = tool["defer_loading"] == true;
        let loaded = source == ToolSource::SearchOutput;
        let declared = DeclaredTool {
            // A top-level function that was loaded is called in a namespace of its own name.
            namespace: namespace_name.or((deferred || loaded).then_some(name)).map(String::from),
            deferred,
            visible: loaded || !deferred,
            custom: tool.get_type() == "custom",
            ..DeclaredTool::new(
                name,
                tool.get_str("description"),
                &tool["parameters"],
                tool.to_string(),
            )
        };
        if declared.visible {
            self.render(&declared.definition);
        } else if namespace_name.is_none() {
            self.render(&tool.select_keys(&["name", "description"]).to_string());
        }
        let is_same =
            |other: &&mut DeclaredTool| other.name == name && other.namespace == declared.namespace;
        match loaded.then(|| self.prompt.tools.iter_mut().find(is_same)).flatten() {
            Some(existing) => existing.visible = true,
            None => self.prompt.tools.push(declared),
        }
        Ok(())
    }

    fn read_choice(&mut self, choice: &Value) -> ProviderResult<()> {
        let prompt = &self.prompt;
        let get_declared_name = |reference: &Value| {
            let name = reference.get_str("name");
            require!(
                !matches!(reference.get_type(), "function" | "custom")
                    || prompt.find_tool(name).is_some(),
                "Tool choice '{name}' not found in 'tools' parameter."
            );
            Ok(name.to_owned())
        };
        self.prompt.tool_choice = match choice.as_str().unwrap_or(choice.get_type()) {
            "none" => ToolChoice::None,
            "required" => {
                require!(
                    !prompt.tools.is_empty(),
                    "Tool choice 'required' must come with 'tools'."
                );
                ToolChoice::Required
            }
            "function" | "custom" => ToolChoice::Named(get_declared_name(choice)?),
            "allowed_tools" => {
                let allowed = choice.get_array("tools");
                let names = allowed.iter().map(get_declared_name).collect::<ProviderResult<_>>()?;
                if !allowed.iter().any(|tool| tool.get_type() == "tool_search") {
                    self.prompt.hosted_search = false;
                    self.prompt.client_search = None;
                }
                ToolChoice::Among { names, required: choice["mode"] == "required" }
            }
            _ => ToolChoice::Auto,
        };
        Ok(())
    }

    /// Validates and appends an item from the request or from the model's output.
    pub fn read_item(&mut self, item: Value) -> ProviderResult<()> {
        let id = item.get_str("call_id").to_owned();
        let kind = item.get_type();
        if item["execution"] != "server" && item.has_key("call_id") {
            require!(
                (1..=64).contains(&id.len()),
                "Invalid 'call_id': expected 1 to 64 characters"
            );
            if kind.ends_with("_output") {
                let position = self.open_calls.iter().position(|open| *open == id);
                require!(
                    position.is_some() || self.custom_call_ids.contains(&id),
                    "No tool call found for the output with call_id {id}."
                );
                if let Some(position) = position {
                    self.open_calls.remove(position);
                }
            } else {
                if kind == "custom_tool_call" {
                    self.custom_call_ids.push(id.clone());
                }
                self.open_calls.push(id.clone());
            }
        }
        match kind {
            "" | "message" => {
                let text = get_content_text(&item["content"]);
                self.render(&format!("{} {text}", item.get_str("role")));
                let entry = if item["role"] == "assistant" {
                    HistoryEntry::Assistant
                } else {
                    HistoryEntry::User
                };
                self.prompt.history.push(entry(text));
            }
            "reasoning" => self.read_reasoning(&item)?,
            "function_call" | "custom_tool_call" => {
                let text = item["arguments"].as_str().or(item["input"].as_str());
                require!(text.is_some() && !id.is_empty(), "A call needs call_id and arguments.");
                self.render(
                    &item.select_keys(&["call_id", "name", "arguments", "input"]).to_string(),
                );
                let name = item.get_str("name").into();
                let arguments = parse_arguments(text.unwrap());
                let namespace = item["namespace"].as_str().map(String::from);
                self.prompt.history.push(HistoryEntry::Call { id, name, namespace, arguments });
            }
            "function_call_output" | "custom_tool_call_output" => {
                require!(item.has_key("output"), "Missing required parameter: 'input[].output'.");
                let text = get_content_text(&item["output"]);
                self.render(&format!("{id} {text}"));
                self.prompt.history.push(HistoryEntry::Result { id, text, loaded: Vec::new() });
            }
            "tool_search_call" => {
                let arguments = &item["arguments"];
                require!(
                    self.supports_tool_search,
                    "Item 'tool_search_call' is not supported with this model."
                );
                require!(arguments.is_object(), "Invalid 'arguments': expected an object.");
                self.render(&arguments.to_string());
                let query = arguments.get_str("query").into();
                self.prompt.history.push(HistoryEntry::Search { query });
            }
            "tool_search_output" => {
                require!(item["tools"].is_array(), "Missing required parameter: 'input[].tools'.");
                self.read_tools(item.get_array("tools"), ToolSource::SearchOutput)?;
                let members =
                    item.get_array("tools").iter().flat_map(|tool| match tool.get_type() {
                        "namespace" => tool.get_array("tools"),
                        _ => std::slice::from_ref(tool),
                    });
                let loaded = members.map(|tool| tool.get_str("name").into()).collect();
                self.prompt.history.push(HistoryEntry::Result { id, text: String::new(), loaded });
            }
            "additional_tools" => {
                self.read_tools(item.get_array("tools"), ToolSource::Declaration)?
            }
            _ => self.render(&item.to_string()),
        }
        self.items.push(item);
        Ok(())
    }

    fn read_reasoning(&mut self, item: &Value) -> ProviderResult<()> {
        require!(item["summary"].is_array(), "Missing required parameter: 'input[].summary'.");
        let encrypted = item.get_str("encrypted_content");
        let verified = encrypted
            .rsplit_once('_')
            .filter(|(text, checksum)| *checksum == extend_hash(0, text).to_string());
        require!(verified.is_some(), "The encrypted content {encrypted} could not be verified.");
        if self.binds_reasoning
            && !encrypted.starts_with(&format!("enc_{:016x}", self.bound_prefix))
        {
            self.dropped_item_ids.push(item["id"].clone());
        } else {
            self.rendering.push(encrypted);
        }
        Ok(())
    }

    /// Returns the `encrypted_content` of the reasoning item `id` for the current prefix.
    pub fn encrypt_reasoning(&self, id: &str) -> String {
        let text = format!("enc_{:016x}_{id}", self.bound_prefix);
        format!("{text}_{}", extend_hash(0, &text))
    }

    fn check_namespaces(&self) -> ProviderResult<()> {
        for entry in &self.prompt.history {
            let HistoryEntry::Call { name, namespace: None, .. } = entry else {
                continue;
            };
            let mut existing =
                self.prompt.tools.iter().filter(|tool| tool.name == *name).peekable();
            require!(
                existing.peek().is_none() || existing.any(|tool| tool.namespace.is_none()),
                "Missing namespace for function_call '{name}'. It is not in the default namespace."
            );
        }
        Ok(())
    }

    fn render(&mut self, text: &str) {
        self.bound_prefix = extend_hash(self.bound_prefix, text);
        self.rendering.push(text);
    }
}
