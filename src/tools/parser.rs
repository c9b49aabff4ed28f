//! Finds the tool entries in a JSON value, and passes each to the adapter of its API.

use super::ToolDefinition;
use crate::access::ExecutionClass;
use crate::engine::merge_server_identity;
use crate::json::{self, MalformedJson, Object};
use crate::protocol::get_protocol;
use crate::protocol::types::{Tool, ToolKind, ToolReference};
use crate::settings::Api;

const MAX_DEPTH: usize = 16;
/// The keys under which a request or an MCP result contains tools.
const CONTAINER_KEYS: [&str; 3] = ["result", "tools", "functions"];
/// Other keys that identify an object as a request.
const REQUEST_KEYS: [&str; 4] = ["input", "messages", "contents", "toolConfig"];

/// The input of [`parse_tools`] is invalid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("byte {offset}: {message}")]
#[non_exhaustive]
pub struct ParseToolsError {
    /// The byte offset of the invalid value in the input.
    pub offset: usize,
    /// The cause.
    pub message: String,
}

/// Parses the tools in one JSON value: a tool in any API's shape, a request, an MCP `tools/list`
/// result, or a list of those. Duplicates are kept.
///
/// # Errors
///
/// Fails if `json` has none of these shapes, or contains a tool that the layer would refuse.
pub fn parse_tools(json: &str) -> Result<Vec<ToolDefinition>, ParseToolsError> {
    let mut parser = ToolParser { input: json, tools: Vec::new() };
    let value = json::parse_value(json).map_err(|error| parser.locate_error(json, error))?;
    parser.parse_value(value, 0)?;
    let is_definition =
        |tool: &Tool| !matches!(tool.kind, ToolKind::CacheControl | ToolKind::ServerTools);
    Ok(parser.tools.into_iter().filter(is_definition).map(ToolDefinition).collect())
}

struct ToolParser<'a> {
    input: &'a str,
    tools: Vec<Tool>,
}

impl<'a> ToolParser<'a> {
    fn parse_value(&mut self, value: &'a str, depth: usize) -> Result<(), ParseToolsError> {
        let first_index = self.tools.len();
        let children = self
            .parse_or_list_children(value, depth)
            .map_err(|error| self.locate_error(value, error))?;
        let children_index = self.tools.len();
        for child in children {
            self.parse_value(child, depth + 1)?;
        }
        // A Messages request has a server's URL in `mcp_servers`, and its tools in `tools`.
        let (own_tools, child_tools) = self.tools.split_at_mut(children_index);
        for server in own_tools.iter_mut().skip(first_index) {
            let merged = child_tools.iter().find_map(|tool| merge_server_identity(server, tool));
            if let Some(identity) = merged {
                server.identity = identity;
            }
        }
        Ok(())
    }

    /// Parses the tools that `value` defines directly, and returns the values nested in it that
    /// can contain more.
    fn parse_or_list_children(
        &mut self,
        value: &'a str,
        depth: usize,
    ) -> json::Result<Vec<&'a str>> {
        if depth > MAX_DEPTH {
            return json::malformed(format!("tools are nested more than {MAX_DEPTH} levels deep"));
        }
        if value.starts_with('[') {
            return json::parse_array(value);
        }
        if !value.starts_with('{') {
            return json::malformed("expected a tool or a list of tools");
        }
        let object = Object::parse(value)?;
        if object.has("functionDeclarations") {
            self.parse_gemini_entry(&object)?;
            return Ok(Vec::new());
        }
        if !is_container(&object)? {
            self.parse_entry(&object, depth)?;
            return Ok(Vec::new());
        }
        if object.has("mcp_servers") {
            self.parse_remote_servers(&object)?;
        }
        let mut children: Vec<_> =
            CONTAINER_KEYS.iter().filter_map(|key| object.get(key)).collect();
        // Gemini's `toolConfig` has only options, and Converse's has the tools.
        children.extend(object.get_object("toolConfig")?.get("tools"));
        // Codex defines its tools in items of `input`.
        if object.get("input").is_some_and(|input| input.starts_with('[')) {
            for item in object.get_objects("input")? {
                if item.get_string("type")? != "mcp_list_tools" {
                    children.extend(item.get("tools"));
                }
            }
        }
        Ok(children)
    }

    fn parse_entry(&mut self, entry: &Object<'_>, depth: usize) -> json::Result<()> {
        let tool_type = entry.get_string("type")?;
        let has_name = entry.has("name");
        let api = if has_name && entry.has("parametersJsonSchema") {
            return get_protocol(Api::Gemini).parse_function(entry, &mut self.tools);
        } else if ["toolSpec", "systemTool", "cachePoint"].iter().any(|key| entry.has(key)) {
            Api::Converse
        } else if !has_name && (entry.has("function") || entry.has("custom")) {
            Api::Chat
        } else if is_anthropic_type(&tool_type)
            || (entry.has("input_schema") && tool_type != "function")
        {
            Api::Messages
        } else if has_name || !tool_type.is_empty() {
            Api::Responses
        } else if is_gemini_builtin(entry) && (depth > 0 || is_known_to_gemini(entry)) {
            Api::Gemini
        } else {
            return json::malformed(r#"expected a tool with a "name", or a list under "tools""#);
        };
        get_protocol(api).parse_tool_entry(entry, &mut self.tools)
    }

    fn parse_gemini_entry(&mut self, entry: &Object<'_>) -> json::Result<()> {
        let protocol = get_protocol(Api::Gemini);
        for function in entry.get_objects("functionDeclarations")? {
            protocol.parse_function(&function, &mut self.tools)?;
        }
        let builtin_tools = entry.without_member("functionDeclarations");
        protocol.parse_tool_entry(&Object::parse(&builtin_tools)?, &mut self.tools)
    }

    fn parse_remote_servers(&mut self, request: &Object<'_>) -> json::Result<()> {
        let mut collect_definition = |reference| {
            if let ToolReference::Definition(tool) = reference {
                self.tools.push(Tool::clone(&tool));
            }
            true
        };
        get_protocol(Api::Messages).filter_params(request, "", &mut collect_definition).map(drop)
    }

    fn locate_error(&self, value: &str, error: MalformedJson) -> ParseToolsError {
        ParseToolsError { offset: json::get_span(self.input, value).start, message: error.0 }
    }
}

/// Whether `object` contains tools without being an entry of a tool list itself.
fn is_container(object: &Object<'_>) -> json::Result<bool> {
    if matches!(&*object.get_string("type")?, "namespace" | "mcp_toolset") {
        return Ok(false);
    }
    let is_request = !object.has("name") && REQUEST_KEYS.iter().any(|key| object.has(key));
    Ok(is_request || object.has("mcp_servers") || CONTAINER_KEYS.iter().any(|key| object.has(key)))
}

/// Only Anthropic's tool types end in a date of eight digits.
fn is_anthropic_type(tool_type: &str) -> bool {
    let suffix = tool_type.rsplit('_').next().unwrap_or_default();
    tool_type == "mcp_toolset" || (suffix.len() == 8 && suffix.starts_with("20"))
}

/// Whether `entry` has the shape of `{"googleSearch": {}}`.
fn is_gemini_builtin(entry: &Object<'_>) -> bool {
    let mut members = entry.members().filter(|(_, value)| *value != "null").peekable();
    members.peek().is_some()
        && members
            .all(|(key, value)| value.starts_with('{') || json::is_same_key(key, "mcpServers"))
}

/// Outside a list, an unknown key more likely means a wrong file than a new Gemini tool.
fn is_known_to_gemini(entry: &Object<'_>) -> bool {
    let mut tools = Vec::new();
    let result = get_protocol(Api::Gemini).parse_tool_entry(entry, &mut tools);
    let is_known = |tool: &Tool| {
        tool.identity.class != ExecutionClass::Unknown || tool.kind == ToolKind::OpenEnded
    };
    result.is_ok() && tools.iter().all(is_known)
}
