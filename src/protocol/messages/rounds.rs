//! The members of a Messages reply that later rounds and the client need from a hidden round.

use std::collections::BTreeMap;

use crate::json::{Object, Result, build_object};

/// Returns the round metadata in `message` and `usage_parent`, or an empty string if there is none.
/// In a stream, `message` is the `delta` of `message_delta`.
pub(super) fn extract_metadata(message: &Object<'_>, usage_parent: &Object<'_>) -> Result<String> {
    let server_tool_use = usage_parent.get_object("usage")?.get("server_tool_use");
    if !message.has("container") && server_tool_use.is_none() {
        return Ok(String::new());
    }
    Ok(build_object(&[
        ("container", message.get("container").unwrap_or("null")),
        ("server_tool_use", server_tool_use.unwrap_or("null")),
    ]))
}

/// Edits `params` for a request that follows `earlier_rounds`.
pub(super) fn continue_params(params: &Object<'_>, earlier_rounds: &[String]) -> Result<String> {
    // These tokens are valid only for the request body that they were issued for.
    let resumption = params.get_object("resumption")?.without_member("token");
    let mut edits = vec![("fallback_credit_token", None)];
    if params.has("resumption") {
        edits.push(("resumption", Some(&*resumption)));
    }
    // Pending code execution can only continue in its container.
    let container = match find_container(earlier_rounds).map(Object::parse).transpose()? {
        Some(container) => container.get("id").map(|id| match params.get_object("container") {
            Ok(requested) if params.has("container") => requested.with_member("id", id),
            _ => id.to_owned(),
        }),
        None => None,
    };
    if let Some(container) = &container {
        edits.push(("container", Some(container)));
    }
    Ok(params.edit_members(&edits))
}

/// Returns `message`, or the `delta` of `message_delta`, as it ends a reply with `earlier_rounds`.
pub(super) fn merge_message(message: &Object<'_>, earlier_rounds: &[String]) -> Result<String> {
    let mut edits = Vec::new();
    if let Some(container) = message.get("container").or(find_container(earlier_rounds)) {
        edits.push(("container", Some(container)));
    }
    // The tokens belong to a request with hidden rounds, which the client cannot send again.
    let details = message.get_object("stop_details")?;
    let revocations = [
        ("fallback_credit_token", Some("null")),
        ("resumption", Some(r#"{"type":"unavailable"}"#)),
    ];
    let revocations: Vec<_> = revocations.into_iter().filter(|(key, _)| details.has(key)).collect();
    let details = details.edit_members(&revocations);
    if !revocations.is_empty() {
        edits.push(("stop_details", Some(&details)));
    }
    Ok(message.edit_members(&edits))
}

/// Returns `usage` with the billed server tool requests of `earlier_rounds` added.
pub(super) fn merge_server_tool_use(
    usage: &Object<'_>,
    earlier_rounds: &[String],
) -> Result<String> {
    let mut sources = vec![usage.get_object("server_tool_use")?];
    for metadata in iter_metadata(earlier_rounds) {
        sources.push(metadata.get_object("server_tool_use")?);
    }
    let mut totals = BTreeMap::<&str, u64>::new();
    for (key, value) in sources.iter().flat_map(Object::members) {
        if let Ok(count) = value.parse() {
            let total = totals.entry(key).or_default();
            *total = total.saturating_add(count);
        }
    }
    if totals.is_empty() {
        return Ok(usage.to_json());
    }
    let totals: Vec<_> = totals.into_iter().map(|(key, total)| (key, total.to_string())).collect();
    let edits: Vec<_> = totals.iter().map(|(key, total)| (*key, Some(&**total))).collect();
    usage.map_member("server_tool_use", |counts| Ok(counts.edit_members(&edits)))
}

fn find_container(earlier_rounds: &[String]) -> Option<&str> {
    iter_metadata(earlier_rounds).filter_map(|metadata| metadata.get("container")).last()
}

fn iter_metadata(earlier_rounds: &[String]) -> impl Iterator<Item = Object<'_>> {
    earlier_rounds.iter().filter_map(|metadata| Object::parse(metadata).ok())
}
