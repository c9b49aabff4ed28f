//! Extracts the call inside a `ToolCall`.

use crate::engine::record::SyntheticResult;
use crate::escape::quote_escaped;
use crate::json::{self, MalformedJson, Object, malformed};
use crate::protocol::types::Call;

/// Returns the call that `wrapper` stands for, or the corrective result for the model.
pub(super) fn unwrap_call(wrapper: &Call) -> Result<Call, SyntheticResult> {
    parse_wrapper(wrapper).map_err(|cause| {
        SyntheticResult::error(format!(
            r#"Nothing was run: {cause}. Send {{"name":"…","arguments":{{…}}}}."#
        ))
    })
}

fn parse_wrapper(wrapper: &Call) -> json::Result<Call> {
    let members = Object::parse(&wrapper.arguments)?;
    // Ignoring such a member could drop an argument such as `dry_run` from a call that then runs.
    let is_expected =
        |key: &str| json::is_same_key(key, "name") || json::is_same_key(key, "arguments");
    if let Some(key) = members.keys().find(|key| !is_expected(key)) {
        let key = quote_escaped(key);
        return malformed(format!("{key} is not allowed; put every argument inside `arguments`"));
    }
    let raw = members.get("arguments").unwrap_or("{}");
    let text = if raw.starts_with('"') { json::parse_string(raw)? } else { raw.into() };
    let text = if text.trim().is_empty() { "{}" } else { &text };
    let arguments = Object::parse_allowing_duplicates(text)
        .map_err(|cause| MalformedJson(format!("`arguments`: {cause}")))?;
    Ok(Call {
        name: members.require_string("name")?.into(),
        arguments: arguments.raw().into(),
        ..wrapper.clone()
    })
}
