//! The `messages` list of a Messages request.

use std::collections::HashSet;

use super::Messages;
use super::block::parse_block;
use super::tools::parse_tool;
use crate::json::{self, Object, Result, build_object, quote};
use crate::protocol::HistoryAdapter;
use crate::protocol::content::{
    build_user_message, coerce_to_object, parse_content, remove_blank_text,
};
use crate::protocol::event::build_typed_object;
use crate::protocol::json_filter::{
    filter_array, filter_blocks, filter_keeps_all, filter_server_listing, retain_elements,
};
use crate::protocol::types::{
    Call, HistoryItem, Part, PartKind, StripReason, ToolFilter, ToolReference, ToolResultParams,
};

impl HistoryAdapter for Messages {
    fn parse_item<'a>(&self, message: &Object<'a>) -> Result<HistoryItem<'a>> {
        let role = message.get_string("role")?;
        let mut item =
            HistoryItem { is_from_model: role == "assistant", role, ..HistoryItem::default() };
        item.blocks = parse_content(message, |block| {
            item.cache_control = block.get("cache_control").or(item.cache_control);
            item.has_tool_references |= match &*block.get_string("type")? {
                "tool_addition"
                | "tool_removal"
                | "compaction"
                | "mcp_tool_listing"
                | "tool_search_tool_result" => true,
                "tool_result" => has_content_list(block),
                _ => false,
            };
            parse_block(block)
        })?;
        Ok(item)
    }

    fn filter_item(&self, message: &Object<'_>, filter: ToolFilter<'_>) -> Result<Option<String>> {
        filter_blocks(message, "content", |block| filter_block(block, filter))
    }

    fn serialize_turn(&self, parts: &[&Part], cache_control: Option<&str>) -> Result<Vec<String>> {
        let parts = remove_blank_text(parts);
        let mut blocks: Vec<&str> = parts.iter().map(|part| &*part.raw).collect();
        // A thinking block cannot have `cache_control`.
        let last_cacheable = parts.iter().rposition(|part| part.kind != PartKind::Reasoning);
        let cached_block;
        if let Some(cache_control) = cache_control
            && let Some(block) = last_cacheable.and_then(|index| blocks.get_mut(index))
        {
            cached_block = self.set_cache_control(block, cache_control)?;
            *block = &cached_block;
        }
        let content = json::build_array(blocks);
        Ok(vec![build_object(&[("role", "\"assistant\""), ("content", &content)])])
    }

    fn is_pending_search(&self, part: &Part, turn: &[Part]) -> bool {
        is_unpaired_search(part, turn, "id", "tool_use_id")
    }

    fn is_late_search_result(&self, part: &Part, turn: &[Part]) -> bool {
        is_unpaired_search(part, turn, "tool_use_id", "id")
    }

    fn serialize_result(&self, result: &ToolResultParams<'_>) -> Result<Vec<String>> {
        // The API rejects a result that mixes references with other content.
        let content = match result.loads {
            [] => quote(result.text),
            tools => json::build_array(tools.iter().map(|tool| {
                build_typed_object("tool_reference", &[("tool_name", &quote(tool.name()))])
            })),
        };
        let id = quote(&result.call.id);
        let toolset_name = quote(&result.call.namespace);
        let mut members = vec![("tool_use_id", &*id), ("content", &content)];
        if !result.call.namespace.is_empty() {
            members.push(("toolset_name", &toolset_name));
        }
        if result.is_error {
            members.push(("is_error", "true"));
        }
        Ok(vec![build_typed_object("tool_result", &members)])
    }

    fn result_holds_text(&self, result: &ToolResultParams<'_>) -> bool {
        result.loads.is_empty()
    }

    fn set_cache_control(&self, block: &str, cache_control: &str) -> Result<String> {
        Ok(Object::parse(block)?.with_member("cache_control", cache_control))
    }

    fn serialize_notes(&self, texts: &[&str], turn: &[Part]) -> Vec<String> {
        // While a provider-run call is pending, the next message may contain only results.
        if texts.is_empty() || has_pending_server_call(turn) {
            return Vec::new();
        }
        texts.iter().map(|text| build_typed_object("text", &[("text", &quote(text))])).collect()
    }

    fn wrap_results(&self, blocks: Vec<String>, template: Option<&str>) -> Result<Vec<String>> {
        build_user_message("content", &blocks, template)
    }

    fn strip_reasoning(
        &self,
        message: &Object<'_>,
        _: StripReason,
        _: &str,
    ) -> Result<Option<String>> {
        filter_blocks(message, "content", |block| {
            Ok((parse_block(block)?.kind() != PartKind::Reasoning).then(|| block.to_json()))
        })
    }

    fn serialize_call(&self, call: &Call, template: Option<&str>) -> Result<String> {
        Ok(Object::parse(template.unwrap_or(r#"{"type":"tool_use"}"#))?.edit_members(&[
            ("id", Some(&quote(&call.id))),
            ("name", Some(&quote(&call.name))),
            ("input", Some(coerce_to_object(&call.arguments))),
        ]))
    }
}

fn get_member<'a>(part: &'a Part, key: &str) -> Option<&'a str> {
    Object::parse(&part.raw).ok()?.get(key)
}

/// Returns whether `part` belongs to a hosted search, and no part of `turn` has the value of its
/// `own_key` under `paired_key`.
fn is_unpaired_search(part: &Part, turn: &[Part], own_key: &str, paired_key: &str) -> bool {
    let mut searches = turn.iter().filter(|part| part.kind == PartKind::HostedSearch);
    part.kind == PartKind::HostedSearch
        && get_member(part, own_key)
            .is_some_and(|id| searches.all(|other| get_member(other, paired_key) != Some(id)))
}

fn has_content_list(block: &Object<'_>) -> bool {
    block.get("content").is_some_and(|content| content.starts_with('['))
}

/// Returns whether `turn` has a `server_tool_use` or an `mcp_tool_use` without a result.
fn has_pending_server_call(turn: &[Part]) -> bool {
    let answered_ids: HashSet<_> =
        turn.iter().filter_map(|part| get_member(part, "tool_use_id")).collect();
    turn.iter().any(|part| {
        get_member(part, "type").is_some_and(|block_type| block_type.ends_with("_tool_use\""))
            && get_member(part, "id").is_none_or(|id| !answered_ids.contains(id))
    })
}

fn filter_block(block: &Object<'_>, filter: ToolFilter<'_>) -> Result<Option<String>> {
    let keeps_reference = |element: &Object<'_>| {
        Ok(element.get_string("type")? != "tool_reference"
            || filter(ToolReference::Name(element.get_string("tool_name")?.into())))
    };
    Ok(match &*block.get_string("type")? {
        "tool_result" if has_content_list(block) => {
            Some(match filter_array(block, "content", keeps_reference)? {
                None => block.to_json(),
                Some(content) if content.is_empty() => {
                    block.with_member("content", "\"These tools are not available.\"")
                }
                Some(content) => block.with_member("content", &json::build_array(content)),
            })
        }
        "tool_search_tool_result" if block.has("content") => {
            Some(block.map_member("content", |content| {
                retain_elements(&content, "tool_references", keeps_reference)
            })?)
        }
        "mcp_tool_listing" => {
            let label = block.get("mcp_server_name").or(block.get("server_name")).unwrap_or("\"\"");
            filter_server_listing(block, &json::parse_string(label)?, filter)?
        }
        // The block is signed, so its definitions cannot be removed.
        "compaction" => {
            for change in block.get_objects("tool_changes")? {
                filter_block(&change, &mut |reference| match reference {
                    ToolReference::Definition(tool) => filter(ToolReference::ProviderManaged(tool)),
                    other => filter(other),
                })?;
            }
            Some(block.to_json())
        }
        "tool_addition" => {
            keeps_tool_change(block, ToolReference::Name, filter)?.then(|| block.to_json())
        }
        "tool_removal" => {
            keeps_tool_change(block, ToolReference::Removal, filter)?.then(|| block.to_json())
        }
        _ => Some(block.to_json()),
    })
}

/// Returns whether `filter` keeps the tool that a `tool_addition` or a `tool_removal` names.
fn keeps_tool_change(
    block: &Object<'_>,
    build_reference: fn(String) -> ToolReference,
    filter: ToolFilter<'_>,
) -> Result<bool> {
    let target = block.get_object("tool")?;
    if target.has("definition") {
        return Ok(filter_keeps_all([parse_tool(&target.get_object("definition")?)?], filter));
    }
    let name = target.get_string("name")?.into_owned();
    if !target.has("server_name") {
        return Ok(filter(build_reference(name)));
    }
    let label = target.get_string("server_name")?.into_owned();
    let keeps_tool = name.is_empty() || filter(ToolReference::RemoteTool(label.clone(), name));
    Ok(filter(build_reference(label)) && keeps_tool)
}
