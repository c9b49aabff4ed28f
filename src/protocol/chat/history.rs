//! The `messages` list of a Chat Completions request.

use super::Chat;
use super::call::parse_calls;
use super::message::{REASONING_KEYS, build_input_message};
use crate::json::{self, Object, Result, build_object, quote};
use crate::protocol::content::{parse_content, parse_text_block};
use crate::protocol::event::build_typed_object;
use crate::protocol::json_filter::{filter_keeps_all, retain_elements_or_remove};
use crate::protocol::types::{
    Block, BlockContent, Call, HistoryItem, Part, StripReason, ToolFilter, ToolResult,
    ToolResultParams,
};
use crate::protocol::{HistoryAdapter, RequestAdapter};

/// Gemini's documented `extra_content` for a call whose signature is not available.
const PLACEHOLDER_SIGNATURE: &str =
    r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

impl HistoryAdapter for Chat {
    fn parse_item<'a>(&self, message: &Object<'a>) -> Result<HistoryItem<'a>> {
        let role = message.get_string("role")?;
        let mut item = HistoryItem {
            is_from_model: role == "assistant",
            role,
            has_tool_references: message.has("tools"),
            ..HistoryItem::default()
        };
        if item.role == "tool" {
            let result = ToolResult {
                id: message.get_string("tool_call_id")?,
                body: message.get("content").unwrap_or_default(),
                ..ToolResult::default()
            };
            item.blocks.push(Block { raw: message.raw(), content: BlockContent::Result(result) });
            return Ok(item);
        }
        item.blocks = parse_content(message, |block| {
            item.cache_control = block.get("cache_control").or(item.cache_control);
            parse_text_block(block)
        })?;
        for raw in REASONING_KEYS.iter().filter_map(|key| message.get(key)) {
            item.blocks.push(Block { raw, content: BlockContent::Reasoning });
        }
        item.blocks.extend(parse_calls(message, &message.get_objects("tool_calls")?)?);
        Ok(item)
    }

    fn filter_item(&self, message: &Object<'_>, filter: ToolFilter<'_>) -> Result<Option<String>> {
        let filtered = retain_elements_or_remove(message, "tools", |entry| {
            let mut tools = Vec::new();
            self.parse_tool_entry(entry, &mut tools)?;
            Ok(filter_keeps_all(tools, filter))
        })?;
        let has_only_role = Object::parse(&filtered)?.keys().count() <= 1;
        Ok((!has_only_role).then_some(filtered))
    }

    fn serialize_turn(&self, parts: &[&Part], cache_control: Option<&str>) -> Result<Vec<String>> {
        let json = build_input_message(parts)?;
        let message = Object::parse(&json)?;
        let text = message.get("content").filter(|content| content.starts_with('"'));
        let (Some(text), Some(cache_control)) = (text, cache_control) else {
            return Ok(vec![message.to_json()]);
        };
        let block = build_typed_object("text", &[("text", text), ("cache_control", cache_control)]);
        Ok(vec![message.with_member("content", &json::build_array([block]))])
    }

    fn serialize_result(&self, result: &ToolResultParams<'_>) -> Result<Vec<String>> {
        Ok(vec![build_object(&[
            ("role", "\"tool\""),
            ("tool_call_id", &quote(&result.call.id)),
            ("content", &quote(result.text)),
        ])])
    }

    fn strip_reasoning(
        &self,
        message: &Object<'_>,
        reason: StripReason,
        model: &str,
    ) -> Result<Option<String>> {
        // Gemini requires a signature on the first call, and DeepSeek requires `reasoning_content`.
        // Other servers reject unknown keys, so placeholders are added only after a rejection.
        let calls = message.get_array("tool_calls")?;
        let (Some((first_call, other_calls)), StripReason::Rejected) =
            (calls.split_first(), reason)
        else {
            return Ok(Some(message.to_json()));
        };
        let call = Object::parse(first_call)?;
        let signature = call.get("extra_content").unwrap_or(PLACEHOLDER_SIGNATURE);
        let signed_call = call.with_member("extra_content", signature);
        let calls = [&*signed_call].into_iter().chain(other_calls.iter().copied());
        let placeholder_reasoning = (!model.contains("gemini")).then_some("\"\"");
        Ok(Some(message.edit_members(&[
            ("reasoning_content", message.get("reasoning_content").or(placeholder_reasoning)),
            ("tool_calls", Some(&json::build_array(calls))),
        ])))
    }

    fn serialize_call(&self, call: &Call, template: Option<&str>) -> Result<String> {
        let function =
            build_object(&[("name", &quote(&call.name)), ("arguments", &quote(&call.arguments))]);
        Ok(Object::parse(template.unwrap_or("{}"))?.edit_members(&[
            ("id", Some(&quote(&call.id))),
            ("type", Some("\"function\"")),
            ("function", Some(&function)),
            ("custom", None),
        ]))
    }
}
