//! Tool definitions, namespaces and tool references in Responses requests.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::item::runs_in_container;
use crate::access::ExecutionClass;
use crate::json::{self, Object, Result, malformed};
use crate::protocol::json_filter::{filter_blocks, filter_keeps_all};
use crate::protocol::types::{
    Namespace, Tool, ToolFilter, ToolKind, ToolReference, qualify_name, strip_version,
};

const MAX_NAMESPACE_DEPTH: usize = 4;
const MAX_NAMESPACE_BYTES: usize = 256;

/// Prefixes of the types of the tools that the provider runs.
const PROVIDER_TOOL_TYPES: [&str; 5] =
    ["web_search", "file_search", "code_interpreter", "image_generation", "clock"];

/// A serialized tool and the namespaces that contain it, outermost first.
pub(super) struct NamespacedEntry<'a> {
    pub(super) namespaces: &'a [Arc<Namespace>],
    pub(super) json: Cow<'a, str>,
}

/// Appends the tools in `entry`, which is a member of `namespaces`, to `tools`.
pub(super) fn parse_tools(
    entry: &Object<'_>,
    namespaces: &[Arc<Namespace>],
    tools: &mut Vec<Tool>,
) -> Result<()> {
    let tool_type = entry.get_string("type")?;
    if tool_type == "namespace" {
        let namespaces = push_namespace(namespaces, entry)?;
        let members = entry.get_objects("tools")?;
        return members.iter().try_for_each(|member| parse_tools(member, &namespaces, tools));
    }
    let mut tool = parse_tool(entry, &tool_type)?;
    // A server that also accepts the nested Chat Completions format would use this name.
    if entry.has("function") {
        tool.identity.aliases.push(entry.get_object("function")?.get_string("name")?.into());
    }
    tool.is_deferred = entry.is_true("defer_loading");
    tools.push(tool.in_namespaces(namespaces));
    json::check_entry_count(tools.len())
}

/// Returns `entry` without the definitions that `filter` rejects, or `None` if none remains.
pub(super) fn filter_definition(
    entry: &Object<'_>,
    namespaces: &[Arc<Namespace>],
    filter: ToolFilter<'_>,
) -> Result<Option<String>> {
    if entry.get_string("type")? == "namespace" {
        let namespaces = push_namespace(namespaces, entry)?;
        return filter_blocks(entry, "tools", |member| {
            filter_definition(member, &namespaces, filter)
        });
    }
    let mut tools = Vec::new();
    parse_tools(entry, namespaces, &mut tools)?;
    Ok(filter_keeps_all(tools, filter).then(|| entry.to_json()))
}

/// Returns whether `filter` keeps the tool, the MCP method or the namespace that `reference` names.
pub(super) fn keeps_reference(reference: &Object<'_>, filter: ToolFilter<'_>) -> Result<bool> {
    // The reference is valid only while the namespace is in `tools`, so nothing is deferred.
    if reference.get_string("type")? == "namespace" {
        return Ok(filter(ToolReference::ClientDeferral));
    }
    let keeps_method = parse_remote_tool(reference)?.is_none_or(&mut *filter);
    Ok(keeps_method && filter(ToolReference::Name(get_referenced_name(reference)?)))
}

/// Returns the MCP method that `reference` names, if it names one.
pub(super) fn parse_remote_tool(reference: &Object<'_>) -> Result<Option<ToolReference>> {
    if reference.get_string("type")? != "mcp" || !reference.has("name") {
        return Ok(None);
    }
    let label = reference.get_string("server_label")?.into();
    Ok(Some(ToolReference::RemoteTool(label, reference.get_string("name")?.into())))
}

/// Returns the name under which [`parse_tools`] lists the tool that `reference` names.
pub(super) fn get_referenced_name(reference: &Object<'_>) -> Result<String> {
    let name = reference.get_string("name")?;
    Ok(match &*reference.get_string("type")? {
        "mcp" => reference.get_string("server_label")?.into(),
        _ if !name.is_empty() => qualify_name(&reference.get_string("namespace")?, &name),
        "computer_use_preview" | "computer_use" => "computer".to_owned(),
        tool_type => strip_version(tool_type).to_owned(),
    })
}

/// Serializes `entries` as a list. Each namespace takes the position of its first member.
pub(super) fn serialize_nested(entries: Vec<NamespacedEntry<'_>>) -> Result<String> {
    enum Element<'a> {
        Tool(Cow<'a, str>),
        Namespace(&'a Namespace),
    }
    let mut elements = Vec::new();
    let mut members_by_namespace = HashMap::<_, Vec<_>>::new();
    for NamespacedEntry { namespaces, json } in entries {
        let Some((outermost, namespaces)) = namespaces.split_first() else {
            elements.push(Element::Tool(json));
            continue;
        };
        let members = members_by_namespace.entry(&outermost.name).or_default();
        if members.is_empty() {
            elements.push(Element::Namespace(outermost));
        }
        members.push(NamespacedEntry { namespaces, json });
    }
    let serialized = elements.into_iter().map(|element| match element {
        Element::Tool(json) => Ok(json),
        Element::Namespace(namespace) => {
            let members = members_by_namespace.remove(&namespace.name).unwrap_or_default();
            let members = serialize_nested(members)?;
            Ok(Object::parse(&namespace.base_json)?.with_member("tools", &members).into())
        }
    });
    Ok(json::build_array(serialized.collect::<Result<Vec<_>>>()?))
}

fn parse_tool(entry: &Object<'_>, tool_type: &str) -> Result<Tool> {
    let raw = entry.raw();
    Ok(match tool_type {
        "function" | "" => {
            Tool::from_declaration(entry, entry, ToolKind::Function, entry.get("parameters"))?
        }
        "custom" => Tool::from_declaration(entry, entry, ToolKind::Freeform, entry.get("format"))?,
        "mcp" => parse_mcp_server(entry)?,
        "tool_search" => {
            let is_client_run = entry.get_string("execution")? == "client";
            let kind = if is_client_run { ToolKind::Builtin } else { ToolKind::HostedSearch };
            Tool { kind, ..Tool::new_builtin(raw, tool_type, ExecutionClass::Search) }
        }
        "shell" if runs_in_container(entry)? => {
            Tool::new_builtin(raw, tool_type, ExecutionClass::Provider)
        }
        "shell" | "local_shell" | "apply_patch" | "computer" => {
            Tool::new_builtin(raw, tool_type, ExecutionClass::Ordinary)
        }
        "computer_use_preview" => {
            let mut tool = Tool::new_builtin(raw, "computer", ExecutionClass::Ordinary);
            tool.identity.versioned_type = Some(tool_type.to_owned());
            tool
        }
        _ => {
            let is_known = PROVIDER_TOOL_TYPES.iter().any(|prefix| tool_type.starts_with(prefix));
            let class = if is_known { ExecutionClass::Provider } else { ExecutionClass::Unknown };
            let mut tool = Tool::from_versioned_type(raw, tool_type, class);
            if tool_type.starts_with("web_search") {
                tool.identity.aliases.push("web_search".into());
            }
            if entry.has("name") {
                tool.identity.aliases.push(get_referenced_name(entry)?);
            }
            tool
        }
    })
}

fn parse_mcp_server(entry: &Object<'_>) -> Result<Tool> {
    entry.require_exact_keys(&["allowed_tools"])?;
    let enabled_names = if entry.get("allowed_tools").is_some_and(|raw| raw.starts_with('[')) {
        entry.get_strings("allowed_tools")?
    } else {
        let tool_filter = entry.get_object("allowed_tools")?;
        tool_filter.require_exact_keys(&["tool_names"])?;
        tool_filter.get_strings("tool_names")?
    };
    let mut address_keys =
        ["server_url", "connector_id", "tunnel_id"].into_iter().filter(|key| entry.has(key));
    let (Some(address_key), None) = (address_keys.next(), address_keys.next()) else {
        return malformed(
            "an `mcp` tool needs one of `server_url`, `connector_id` and `tunnel_id`",
        );
    };
    Ok(Tool::new_server(
        entry.raw(),
        &entry.require_string("server_label")?,
        &entry.require_string(address_key)?,
        (!enabled_names.is_empty()).then_some(enabled_names),
    ))
}

/// Returns `parents` followed by the namespace `entry`.
fn push_namespace(parents: &[Arc<Namespace>], entry: &Object<'_>) -> Result<Vec<Arc<Namespace>>> {
    let name = entry.require_string("name")?;
    if parents.len() >= MAX_NAMESPACE_DEPTH || name.len() > MAX_NAMESPACE_BYTES {
        return malformed(format!(
            "namespaces may nest {MAX_NAMESPACE_DEPTH} deep, and their names have up to \
             {MAX_NAMESPACE_BYTES} bytes"
        ));
    }
    let namespace = Namespace { name: name.into(), base_json: entry.with_member("tools", "[]") };
    Ok([parents, &[Arc::new(namespace)]].concat())
}
