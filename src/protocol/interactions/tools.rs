//! The entries of the `tools` list of an interaction.

use std::borrow::Cow;

use crate::access::ExecutionClass;
use crate::json::{Object, Result, malformed};
use crate::protocol::tool_list::{serialize_deferred, serialize_injected_tool, serialize_resident};
use crate::protocol::types::{Tool, ToolKind, ToolListEntry};

/// The type of each provider-run tool, and its name on `generateContent`. Rules match either.
const PROVIDER_TOOLS: [(&str, &str); 5] = [
    ("google_search", "googleSearch"),
    ("google_maps", "googleMaps"),
    ("url_context", "urlContext"),
    ("code_execution", "codeExecution"),
    ("file_search", "fileSearch"),
];

/// The values of `retrieval_types` that search the web, and their names on `generateContent`.
const WEB_RETRIEVAL_TYPES: [(&str, &str); 2] =
    [("exa_ai_search", "exaAiSearch"), ("parallel_ai_search", "parallelAiSearch")];

pub(super) fn parse_tool(entry: &Object<'_>) -> Result<Tool> {
    entry.require_exact_keys(&["type"])?;
    let tool_type = entry.require_string("type")?;
    let new_builtin = |name: &str, class| {
        let mut tool = Tool::new_builtin(entry.raw(), name, class);
        tool.identity.versioned_type = Some(tool_type.to_string());
        Tool { wire_name: tool_type.to_string(), ..tool }
    };
    Ok(match &*tool_type {
        "function" => parse_function(entry)?,
        "mcp_server" => parse_mcp_server(entry)?,
        "retrieval" => parse_retrieval(entry)?,
        "tool_search" => parse_tool_search(entry)?,
        "computer_use" => Tool {
            kind: ToolKind::OpenEnded,
            ..new_builtin("computerUse", ExecutionClass::Unknown)
        },
        _ => match PROVIDER_TOOLS.iter().find(|(known_type, _)| *known_type == tool_type) {
            Some((_, name)) => new_builtin(name, ExecutionClass::Provider),
            None => Tool::new_builtin(entry.raw(), &tool_type, ExecutionClass::Unknown),
        },
    })
}

pub(super) fn parse_function(entry: &Object<'_>) -> Result<Tool> {
    Tool::from_declaration(entry, entry, ToolKind::Function, entry.get("parameters"))
}

pub(super) fn serialize_entry(entry: ToolListEntry<'_>) -> Result<Cow<'_, str>> {
    match entry {
        ToolListEntry::Client { tool, defer: true } => serialize_deferred(tool),
        ToolListEntry::Client { tool, defer: false } => serialize_resident(tool),
        ToolListEntry::Injected(tool) => {
            let members = [("type", "\"function\""), ("parameters", &*tool.schema)];
            Ok(serialize_injected_tool(tool, &members).into())
        }
        _ => malformed("the gateway does not use the provider's tool search on this API"),
    }
}

fn parse_mcp_server(entry: &Object<'_>) -> Result<Tool> {
    let label = entry.get_string("name")?;
    let url = entry.require_string("url")?;
    let server = Tool::new_server(entry.raw(), &label, &url, parse_enabled_names(entry)?);
    Ok(Tool { is_deferred: entry.is_true("defer_loading"), ..server })
}

/// Returns the only tools of the MCP `server` that the model can call, if the request lists them.
fn parse_enabled_names(server: &Object<'_>) -> Result<Option<Vec<String>>> {
    server.require_exact_keys(&["allowed_tools"])?;
    let mut enabled_names = Vec::new();
    for group in server.get_objects("allowed_tools")? {
        group.require_exact_keys(&["tools"])?;
        let names = group.get_strings("tools")?;
        // With the mode `none`, the list may name the tools that are disabled.
        if names.is_empty() || group.get_string("mode")?.eq_ignore_ascii_case("none") {
            return Ok(None);
        }
        enabled_names.extend(names);
    }
    Ok((!enabled_names.is_empty()).then_some(enabled_names))
}

/// A `retrieval` tool that searches the web gets the name of that search, so that web rules apply.
fn parse_retrieval(entry: &Object<'_>) -> Result<Tool> {
    let retrieval_types = entry.get_strings("retrieval_types")?;
    let is_enabled = |search_type: &str| {
        entry.has(&format!("{search_type}_config"))
            || retrieval_types.iter().any(|listed| listed.eq_ignore_ascii_case(search_type))
    };
    let mut names = (WEB_RETRIEVAL_TYPES.into_iter())
        .filter(|(search_type, _)| is_enabled(search_type))
        .map(|(_, name)| name)
        .chain(["retrieval"]);
    let name = names.next().unwrap_or_default();
    let mut tool = Tool::new_builtin(entry.raw(), name, ExecutionClass::Provider);
    tool.identity.aliases.extend(names.map(String::from));
    Ok(Tool { wire_name: "retrieval".to_owned(), ..tool })
}

/// A search that the client runs is called by the name that the client gives it.
fn parse_tool_search(entry: &Object<'_>) -> Result<Tool> {
    if !entry.has("name") {
        let tool = Tool::new_builtin(entry.raw(), "tool_search", ExecutionClass::Search);
        return Ok(Tool { kind: ToolKind::HostedSearch, ..tool });
    }
    let mut tool =
        Tool::new_builtin(entry.raw(), &entry.require_string("name")?, ExecutionClass::Search);
    tool.identity.aliases.push("tool_search".to_owned());
    Ok(tool)
}
