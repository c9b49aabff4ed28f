//! The `tools` list and the MCP servers of a Messages request.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::access::ExecutionClass;
use crate::json::{self, Object, Result, malformed};
use crate::protocol::json_filter::retain_elements;
use crate::protocol::tool_list::{
    serialize_deferred, serialize_injected_tool, serialize_resident, serialize_with_cache_control,
};
use crate::protocol::types::{EntryWithCacheControl, Tool, ToolKind, ToolListEntry};

const HOSTED_SEARCH_TOOL: &str =
    r#"{"type":"tool_search_tool_bm25_20251119","name":"tool_search_tool_bm25"}"#;

pub(super) fn parse_tool(entry: &Object<'_>) -> Result<Tool> {
    let tool = match &*entry.get_string("type")? {
        "" | "custom" => {
            Tool::from_declaration(entry, entry, ToolKind::Function, entry.get("input_schema"))?
        }
        "function" if !entry.has("name") => {
            return malformed(
                "a tool has the Chat Completions format; send `name` and `input_schema`",
            );
        }
        "mcp_toolset" => parse_mcp_toolset(entry)?,
        tool_type => parse_builtin(entry, tool_type)?,
    };
    Ok(Tool { cache_control: entry.get("cache_control").map(str::to_owned), ..tool })
}

/// Parses an entry of `mcp_servers`. Its JSON is not stored, since it may contain a token.
pub(super) fn parse_mcp_server(server: &Object<'_>) -> Result<Tool> {
    let config = server.get_object("tool_configuration")?;
    server.require_exact_keys(&["tool_configuration"])?;
    config.require_exact_keys(&["allowed_tools"])?;
    let enabled_names =
        config.has("allowed_tools").then(|| config.get_strings("allowed_tools")).transpose()?;
    let label = server.require_string("name")?;
    Ok(Tool::new_server("", &label, &server.require_string("url")?, enabled_names))
}

pub(super) fn serialize_tools(entries: &[EntryWithCacheControl<'_>]) -> Result<String> {
    serialize_with_cache_control(entries, |entry| match entry {
        ToolListEntry::Client { tool, defer } => {
            let json = if defer { serialize_deferred(tool)? } else { serialize_resident(tool)? };
            if tool.kind == ToolKind::Builtin && json.contains("url_sources") {
                return remove_dangling_url_sources(&json, entries).map(Cow::Owned);
            }
            Ok(json)
        }
        ToolListEntry::Namespaced { tool, .. } => serialize_deferred(tool),
        ToolListEntry::Injected(tool) | ToolListEntry::NativeSearch(tool) => {
            Ok(serialize_injected_tool(tool, &[("input_schema", &tool.schema)]).into())
        }
        ToolListEntry::HostedSearch => Ok(HOSTED_SEARCH_TOOL.into()),
    })
}

fn parse_builtin(entry: &Object<'_>, tool_type: &str) -> Result<Tool> {
    let mut tool = Tool::from_versioned_type(entry.raw(), tool_type, ExecutionClass::Unknown);
    let name = entry.get_string("name")?.into_owned();
    match tool.identity.name.as_str() {
        // The client runs these tools, and their calls use `name`.
        "bash" | "text_editor" | "computer" | "memory" | "wait" if !name.is_empty() => {
            tool = Tool::new_builtin(entry.raw(), &name, ExecutionClass::Ordinary);
            tool.identity.aliases.push(tool_type.to_owned());
        }
        family @ ("computer_toolset" | "browser_toolset") => {
            let toolset_name = family.trim_end_matches("_toolset");
            tool = Tool::new_builtin(entry.raw(), toolset_name, ExecutionClass::Ordinary);
            tool.identity.aliases.push(tool_type.to_owned());
            tool.kind = ToolKind::Toolset;
        }
        "web_search" | "web_fetch" | "code_execution" | "advisor" => {
            tool.identity.class = ExecutionClass::Provider;
        }
        "tool_search_tool_regex" | "tool_search_tool_bm25" => {
            tool.identity.class = ExecutionClass::Search;
            tool.kind = ToolKind::HostedSearch;
        }
        _ => {}
    }
    if !name.is_empty() {
        tool.identity.aliases.push(name.clone());
        tool.wire_name = name;
    }
    Ok(Tool { is_deferred: entry.is_true("defer_loading"), ..tool })
}

fn parse_mcp_toolset(entry: &Object<'_>) -> Result<Tool> {
    let default_config = entry.get_object("default_config")?;
    entry.require_exact_keys(&["default_config"])?;
    default_config.require_exact_keys(&["enabled"])?;
    let configs = Object::parse_allowing_duplicates(entry.get("configs").unwrap_or("{}"))?;
    let mut enabled_names = Vec::new();
    for (name, config) in configs.members() {
        if config != "null" && Object::parse(config)?.get("enabled") != Some("false") {
            enabled_names.push(name.to_owned());
        }
    }
    // A pinned listing is sent upstream unchanged, including its disabled tools.
    for pinned in entry.get_objects("tools")? {
        enabled_names.push(pinned.get_string("name")?.into());
    }
    let is_allow_list = default_config.get("enabled") == Some("false");
    let label = entry.require_string("mcp_server_name")?;
    let enabled_names = is_allow_list.then_some(enabled_names);
    let tool = Tool::new_server(entry.raw(), &label, "mcp_toolset", enabled_names);
    Ok(Tool { kind: ToolKind::ServerTools, ..tool })
}

/// Removes from `url_sources` in the `web_fetch` tool `json` the names that are not in `entries`,
/// which the API would reject.
fn remove_dangling_url_sources(
    json: &str,
    entries: &[EntryWithCacheControl<'_>],
) -> Result<String> {
    let declared_names: HashSet<&str> = (entries.iter())
        .filter_map(|(entry, _)| match entry {
            ToolListEntry::Client { tool, .. } | ToolListEntry::Namespaced { tool, .. } => {
                Some(tool.wire_name.as_str())
            }
            _ => None,
        })
        .collect();
    let has_injected_tools =
        entries.iter().any(|entry| matches!(entry.0, ToolListEntry::Injected(_)));
    let filter_source = |source: Object<'_>| {
        let filtered = retain_elements(&source, "tools", |reference| {
            Ok(declared_names.contains(&*reference.get_string("name")?))
        })?;
        let is_emptied = Object::parse(&filtered)?.get("tools") == Some("[]");
        Ok(match &*source.get_string("type")? {
            _ if filtered == source.raw() => filtered,
            // An excluded tool may be deferred, and then its results arrive under the name of the
            // gateway's tool. Excluding every result keeps the client's restriction.
            "except" if has_injected_tools => r#"{"type":"none"}"#.to_owned(),
            "except" if is_emptied => r#"{"type":"all"}"#.to_owned(),
            _ if is_emptied => r#"{"type":"none"}"#.to_owned(),
            _ => filtered,
        })
    };
    let tool = Object::parse(json)?;
    let Some(mut sources) = tool.get("url_sources").map(str::to_owned) else {
        return Ok(json.to_owned());
    };
    for key in ["client_tool_results", "server_tool_results"] {
        sources = json::edit_object(&sources, |sources| {
            if sources.has(key) {
                sources.map_member(key, filter_source)
            } else {
                Ok(sources.to_json())
            }
        })?;
    }
    Ok(tool.with_member("url_sources", &sources))
}
