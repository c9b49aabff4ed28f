//! The `messages` list of a Converse request.

use super::Converse;
use super::block::parse_block;
use crate::json::{self, Object, Result, build_object, quote};
use crate::protocol::HistoryAdapter;
use crate::protocol::content::{
    build_user_message, coerce_to_object, parse_content, remove_blank_text,
};
use crate::protocol::json_filter::filter_blocks;
use crate::protocol::types::{
    Call, HistoryItem, Part, StripReason, ToolFilter, ToolReference, ToolResultParams,
};

impl HistoryAdapter for Converse {
    fn parse_item<'a>(&self, message: &Object<'a>) -> Result<HistoryItem<'a>> {
        let role = message.get_string("role")?;
        let mut item =
            HistoryItem { is_from_model: role == "assistant", role, ..HistoryItem::default() };
        item.blocks = parse_content(message, |block| {
            if block.has("cachePoint") {
                item.cache_control = Some(block.raw());
            }
            item.has_tool_references |= block.has("toolAddition") || block.has("toolRemoval");
            parse_block(block)
        })?;
        Ok(item)
    }

    fn filter_item(&self, message: &Object<'_>, filter: ToolFilter<'_>) -> Result<Option<String>> {
        filter_blocks(message, "content", |block| {
            let get_tool_name = |key| -> Result<String> {
                Ok(block.get_object(key)?.get_object("tool")?.get_string("name")?.into_owned())
            };
            let keeps_addition = !block.has("toolAddition")
                || filter(ToolReference::Name(get_tool_name("toolAddition")?));
            let keeps_removal = !block.has("toolRemoval")
                || filter(ToolReference::Removal(get_tool_name("toolRemoval")?));
            Ok((keeps_addition && keeps_removal).then(|| block.to_json()))
        })
    }

    fn serialize_turn(&self, parts: &[&Part], cache_control: Option<&str>) -> Result<Vec<String>> {
        let blocks = remove_blank_text(parts).into_iter().map(|part| &*part.raw);
        let content = json::build_array(blocks.chain(cache_control));
        Ok(vec![build_object(&[("role", "\"assistant\""), ("content", &content)])])
    }

    fn serialize_result(&self, result: &ToolResultParams<'_>) -> Result<Vec<String>> {
        // Only some models accept `status`, so an error is stated in the text alone.
        let content = json::build_array([build_object(&[("text", &quote(result.text))])]);
        let members = [("toolUseId", &*quote(&result.call.id)), ("content", &content)];
        Ok(vec![build_object(&[("toolResult", &build_object(&members))])])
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
            Ok((!block.has("reasoningContent")).then(|| block.to_json()))
        })
    }

    fn serialize_call(&self, call: &Call, _template: Option<&str>) -> Result<String> {
        let tool_use = build_object(&[
            ("toolUseId", &quote(&call.id)),
            ("name", &quote(&call.name)),
            ("input", coerce_to_object(&call.arguments)),
        ]);
        Ok(build_object(&[("toolUse", &tool_use)]))
    }
}
