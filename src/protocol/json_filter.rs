//! Removal of denied tools from lists inside a request.

use std::sync::Arc;

use crate::access::ExecutionClass;
use crate::json::{self, Object, Result, malformed};
use crate::protocol::types::{Tool, ToolFilter, ToolReference};

/// Maximum length of an MCP server label in a listing. Each listed tool gets a copy of the label.
const MAX_LABEL_BYTES: usize = 256;

/// Passes each object of the list `parent[key]` to `edit`, which returns its new JSON, or `None`
/// to remove it. Returns the new elements if any changed.
pub(super) fn filter_map_array(
    parent: &Object<'_>,
    key: &str,
    mut edit: impl FnMut(&Object<'_>) -> Result<Option<String>>,
) -> Result<Option<Vec<String>>> {
    let original = parent.get_objects(key)?;
    let edited = original.iter().filter_map(|element| edit(element).transpose());
    let edited = edited.collect::<Result<Vec<_>>>()?;
    Ok((!original.iter().map(Object::raw).eq(&edited)).then_some(edited))
}

/// As [`filter_map_array`], for a `predicate` that only keeps or removes elements.
pub(super) fn filter_array(
    parent: &Object<'_>,
    key: &str,
    mut predicate: impl FnMut(&Object<'_>) -> Result<bool>,
) -> Result<Option<Vec<String>>> {
    filter_map_array(parent, key, |element| Ok(predicate(element)?.then(|| element.to_json())))
}

/// Returns `parent` with only those elements of the list `key` for which `predicate` is true.
pub(super) fn retain_elements(
    parent: &Object<'_>,
    key: &str,
    predicate: impl FnMut(&Object<'_>) -> Result<bool>,
) -> Result<String> {
    Ok(match filter_array(parent, key, predicate)? {
        None => parent.to_json(),
        Some(elements) => parent.with_member(key, &json::build_array(elements)),
    })
}

/// As [`retain_elements`], and removes the member `key` if its list becomes empty.
pub(super) fn retain_elements_or_remove(
    parent: &Object<'_>,
    key: &str,
    predicate: impl FnMut(&Object<'_>) -> Result<bool>,
) -> Result<String> {
    Ok(match filter_array(parent, key, predicate)? {
        None => parent.to_json(),
        Some(elements) if elements.is_empty() => parent.without_member(key),
        Some(elements) => parent.with_member(key, &json::build_array(elements)),
    })
}

/// Returns `message` with `edit` applied to each block under `key`, or `None` if no block remains.
pub(super) fn filter_blocks(
    message: &Object<'_>,
    key: &str,
    edit: impl FnMut(&Object<'_>) -> Result<Option<String>>,
) -> Result<Option<String>> {
    if message.get(key).is_some_and(|raw| raw.starts_with('"')) {
        return Ok(Some(message.to_json()));
    }
    Ok(match filter_map_array(message, key, edit)? {
        None => Some(message.to_json()),
        Some(blocks) if blocks.is_empty() => None,
        Some(blocks) => Some(message.with_member(key, &json::build_array(blocks))),
    })
}

/// Passes every one of `tools` to `filter`, and returns whether it kept them all.
pub(super) fn filter_keeps_all(
    tools: impl IntoIterator<Item = Tool>,
    filter: ToolFilter<'_>,
) -> bool {
    let mut keeps_all = true;
    for tool in tools {
        keeps_all &= filter(ToolReference::Definition(Arc::new(tool)));
    }
    keeps_all
}

/// Returns the `listing` of the MCP server `label` without its denied tools, or `None` if the
/// server is denied.
pub(super) fn filter_server_listing(
    listing: &Object<'_>,
    label: &str,
    filter: ToolFilter<'_>,
) -> Result<Option<String>> {
    if label.len() > MAX_LABEL_BYTES {
        return malformed(format!("a remote server's label has up to {MAX_LABEL_BYTES} bytes"));
    }
    let filtered = retain_elements(listing, "tools", |tool| {
        Ok(filter(ToolReference::RemoteTool(label.into(), tool.get_string("name")?.into())))
    })?;
    Ok(filter(ToolReference::Name(label.into())).then_some(filtered))
}

/// Reports to `filter` that the feature `name` gives the model tools that the request does not list.
pub(super) fn report_provider_managed(name: &str, filter: ToolFilter<'_>) {
    let tool = Tool::new_builtin("", name, ExecutionClass::Provider);
    filter(ToolReference::ProviderManaged(Arc::new(tool)));
}
