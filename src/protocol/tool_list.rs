//! Serialization of tool list entries, where several APIs share their format.

use std::borrow::Cow;

use crate::json::{self, Object, Result, build_object, quote};
use crate::protocol::types::{EntryWithCacheControl, InjectedTool, Tool, ToolListEntry};

/// Serializes the name and the description of `tool`, followed by `extra_members`.
pub(super) fn serialize_injected_tool(
    tool: &InjectedTool,
    extra_members: &[(&str, &str)],
) -> String {
    let name = quote(&tool.name);
    let description = quote(&tool.description);
    build_object(&[&[("name", &*name), ("description", &*description)], extra_members].concat())
}

/// Returns the JSON of `tool` with `defer_loading` set to true.
pub(super) fn serialize_deferred(tool: &Tool) -> Result<Cow<'_, str>> {
    if tool.is_deferred {
        return Ok(tool.raw.as_str().into());
    }
    if tool.lacks_defer_loading
        && let Some(members) = tool.raw.strip_suffix('}')
    {
        return Ok([members, r#","defer_loading":true}"#].concat().into());
    }
    Ok(Object::parse(&tool.raw)?.with_member("defer_loading", "true").into())
}

/// Returns the JSON of `tool` without `defer_loading: true`.
pub(super) fn serialize_resident(tool: &Tool) -> Result<Cow<'_, str>> {
    if tool.is_deferred {
        return Ok(Object::parse(&tool.raw)?.without_member("defer_loading").into());
    }
    Ok(tool.raw.as_str().into())
}

/// Serializes `entries` as a list in which each entry has its own `cache_control` member.
pub(super) fn serialize_with_cache_control<'a>(
    entries: &[EntryWithCacheControl<'a>],
    serialize_entry: impl Fn(ToolListEntry<'a>) -> Result<Cow<'a, str>>,
) -> Result<String> {
    let serialized = entries.iter().map(|&(entry, cache_control)| {
        let json = serialize_entry(entry)?;
        match entry {
            ToolListEntry::Client { tool, .. }
                if tool.cache_control.as_deref() == cache_control =>
            {
                Ok(json)
            }
            _ => Ok(Object::parse(&json)?.edit_members(&[("cache_control", cache_control)]).into()),
        }
    });
    Ok(json::build_array(serialized.collect::<Result<Vec<Cow<'_, str>>>>()?))
}
