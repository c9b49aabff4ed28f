//! The `input` list of a Responses request.

use super::Responses;
use super::item::{REASONING_ID_PREFIX, parse_item};
use super::tools::{NamespacedEntry, filter_definition, keeps_reference, serialize_nested};
use crate::json::{self, Object, Result, build_object, quote};
use crate::protocol::HistoryAdapter;
use crate::protocol::content::{parse_content, parse_text_block};
use crate::protocol::event::build_typed_object;
use crate::protocol::json_filter::{filter_map_array, filter_server_listing};
use crate::protocol::tool_list::serialize_deferred;
use crate::protocol::types::{
    Block, BlockContent, Call, HistoryItem, Part, StripReason, ToolFilter, ToolReference,
    ToolResultParams,
};

/// The types of the items, other than messages and results, that the client writes.
const CLIENT_ITEM_TYPES: [&str; 3] =
    ["additional_tools", "configuration_update", "compaction_trigger"];

impl HistoryAdapter for Responses {
    fn parse_item<'a>(&self, item: &Object<'a>) -> Result<HistoryItem<'a>> {
        let item_type = item.get_string("type")?;
        let mut parsed = HistoryItem {
            role: item.get_string("role")?,
            has_tool_references: item.has("tools"),
            ..HistoryItem::default()
        };
        if item_type == "message" || (item_type.is_empty() && item.has("role")) {
            parsed.is_from_model = parsed.role == "assistant";
            parsed.blocks = parse_content(item, parse_text_block)?;
        } else {
            let content = parse_item(item)?;
            parsed.is_from_model = !matches!(content, BlockContent::Result(_))
                && !CLIENT_ITEM_TYPES.contains(&&*item_type);
            parsed.blocks = vec![Block { raw: item.raw(), content }];
        }
        Ok(parsed)
    }

    fn wrap_single_item(&self, raw: &str) -> Result<String> {
        json::strip_quotes(raw).map(|_| build_object(&[("role", "\"user\""), ("content", raw)]))
    }

    fn filter_item(&self, item: &Object<'_>, filter: ToolFilter<'_>) -> Result<Option<String>> {
        let item_type = item.get_string("type")?;
        if item_type == "mcp_list_tools" {
            return filter_server_listing(item, &item.get_string("server_label")?, filter);
        }
        if item_type == "configuration_update" && item.has("tools") {
            return filter_configuration_update(item, filter).map(Some);
        }
        Ok(match filter_map_array(item, "tools", |entry| filter_definition(entry, &[], filter))? {
            None => Some(item.to_json()),
            Some(tools) if tools.is_empty() && item_type == "additional_tools" => None,
            Some(tools) => Some(item.with_member("tools", &json::build_array(tools))),
        })
    }

    fn serialize_turn(&self, parts: &[&Part], _: Option<&str>) -> Result<Vec<String>> {
        // The provider returns `created_by`, but rejects it as input.
        let to_input = |part: &&Part| {
            if part.raw.contains("created_by") {
                return Ok(Object::parse(&part.raw)?.without_member("created_by"));
            }
            Ok(part.raw.clone())
        };
        parts.iter().map(to_input).collect()
    }

    fn get_item_id(&self, part: &Part) -> Option<String> {
        Some(Object::parse(&part.raw).ok()?.require_string("id").ok()?.into_owned())
    }

    fn blames_detached_reasoning(&self, error: &str, items: &[&str]) -> bool {
        // The gateway never removes the id of a message that the client receives.
        let is_blamed_pair = |[item, next_item]: &[&str; 2]| -> Result<bool> {
            let id = Object::parse(item)?.get_string("id")?;
            let next_item = Object::parse(next_item)?;
            let is_blamed = id.starts_with(REASONING_ID_PREFIX) && error.contains(&*id);
            Ok(is_blamed && next_item.has("role") && !next_item.has("id"))
        };
        items.array_windows().any(|pair| is_blamed_pair(pair).unwrap_or(false))
    }

    fn serialize_result(&self, result: &ToolResultParams<'_>) -> Result<Vec<String>> {
        if result.call.wire_type == "tool_search_call" {
            return Ok(vec![build_search_output(&result.call.id, result)?]);
        }
        let mut items = vec![build_call_output(result)];
        // Only a search output can load tools, so a search call is synthesized for it.
        if !result.loads.is_empty() {
            let id = format!("load_{:.58}", result.call.id);
            let arguments = ("arguments", r#"{"query":""}"#);
            items.push(build_search_item("tool_search_call", &id, arguments));
            items.push(build_search_output(&id, result)?);
        }
        Ok(items)
    }

    fn result_holds_text(&self, result: &ToolResultParams<'_>) -> bool {
        result.call.wire_type != "tool_search_call"
    }

    fn serialize_notes(&self, texts: &[&str], _turn: &[Part]) -> Vec<String> {
        // A user message would start a new turn, which discards the model's reasoning.
        let build_note = |text: &&str| {
            build_typed_object("message", &[("role", "\"developer\""), ("content", &quote(text))])
        };
        texts.iter().map(build_note).collect()
    }

    fn strip_reasoning(
        &self,
        item: &Object<'_>,
        _: StripReason,
        _: &str,
    ) -> Result<Option<String>> {
        Ok(match parse_item(item)? {
            BlockContent::Reasoning => None,
            BlockContent::ItemReference(id) if id.starts_with(REASONING_ID_PREFIX) => None,
            // An item with an id is valid only after its reasoning item.
            BlockContent::Call(_) | BlockContent::HostedSearch => Some(item.without_member("id")),
            _ if item.has("role") => Some(item.without_member("id")),
            _ => Some(item.to_json()),
        })
    }

    fn serialize_call(&self, call: &Call, template: Option<&str>) -> Result<String> {
        let item_id = quote(&format!("fc_{}", call.id));
        let new_item =
            build_typed_object("function_call", &[("id", &item_id), ("status", "\"completed\"")]);
        let namespace = (!call.namespace.is_empty()).then(|| quote(&call.namespace));
        let arguments_key = if call.wire_type.is_empty() { "arguments" } else { "input" };
        Ok(Object::parse(template.unwrap_or(&new_item))?.edit_members(&[
            ("call_id", Some(&quote(&call.id))),
            ("name", Some(&quote(&call.name))),
            ("namespace", namespace.as_deref()),
            (arguments_key, Some(&quote(&call.arguments))),
        ]))
    }
}

/// Builds the output item that matches the type of `result.call`.
fn build_call_output(result: &ToolResultParams<'_>) -> String {
    let id = quote(&result.call.id);
    let text = quote(result.text);
    let call_id = ("call_id", &*id);
    let output = ("output", &*text);
    match &*result.call.wire_type {
        "" => build_typed_object("function_call_output", &[call_id, output]),
        "apply_patch_call" => {
            let status = ("status", "\"failed\"");
            build_typed_object("apply_patch_call_output", &[call_id, status, output])
        }
        "local_shell_call" => build_typed_object("local_shell_call_output", &[("id", &id), output]),
        "shell_call" => {
            let outcome = ("outcome", r#"{"type":"exit","exit_code":1}"#);
            let command = build_object(&[("stdout", "\"\""), ("stderr", &text), outcome]);
            let output = ("output", &*json::build_array([command]));
            build_typed_object("shell_call_output", &[call_id, output])
        }
        call_type => build_typed_object(&format!("{call_type}_output"), &[call_id, output]),
    }
}

/// Builds the `tool_search_output` that loads `result.loads`.
fn build_search_output(call_id: &str, result: &ToolResultParams<'_>) -> Result<String> {
    let entries = result.loads.iter().map(|tool| {
        Ok(NamespacedEntry { namespaces: &tool.namespaces, json: serialize_deferred(tool)? })
    });
    let tools = serialize_nested(entries.collect::<Result<_>>()?)?;
    Ok(build_search_item("tool_search_output", call_id, ("tools", &tools)))
}

fn build_search_item(item_type: &str, call_id: &str, member: (&str, &str)) -> String {
    let call_id = ("call_id", &*quote(call_id));
    let members = [("execution", "\"client\""), call_id, ("status", "\"completed\""), member];
    build_typed_object(item_type, &members)
}

fn filter_configuration_update(item: &Object<'_>, filter: ToolFilter<'_>) -> Result<String> {
    filter(ToolReference::ClientDeferral);
    let changes = item.get_object("tools")?;
    let mut edits = Vec::new();
    for key in ["add", "replace", "remove"] {
        let filtered = filter_map_array(&changes, key, |change| match key {
            "remove" if !change.has("definition") => filter_removal(change, filter),
            _ => filter_addition(change, filter),
        })?;
        edits.extend(filtered.map(|elements| (key, json::build_array(elements))));
    }
    let edits: Vec<_> = edits.iter().map(|(key, list)| (*key, Some(&**list))).collect();
    Ok(item.with_member("tools", &changes.edit_members(&edits)))
}

fn filter_addition(change: &Object<'_>, filter: ToolFilter<'_>) -> Result<Option<String>> {
    if change.has("definition") {
        let definition = filter_definition(&change.get_object("definition")?, &[], filter)?;
        return Ok(definition.map(|definition| change.with_member("definition", &definition)));
    }
    if change.has("reference") {
        let is_kept = keeps_reference(&change.get_object("reference")?, filter)?;
        return Ok(is_kept.then(|| change.to_json()));
    }
    filter_definition(change, &[], filter)
}

/// A removal only narrows access, so it is dropped only if its target is no longer declared.
fn filter_removal(reference: &Object<'_>, filter: ToolFilter<'_>) -> Result<Option<String>> {
    let is_kept = keeps_reference(reference, &mut |reference| {
        matches!(reference, ToolReference::RemoteTool(..)) || filter(reference)
    })?;
    Ok(is_kept.then(|| reference.to_json()))
}
