//! The `input` of an Interactions request.

use super::Interactions;
use super::step::parse_step;
use super::tools::parse_function;
use crate::json::{self, Cursor, Object, Result, malformed, quote};
use crate::protocol::HistoryAdapter;
use crate::protocol::content::{coerce_to_object, parse_content, parse_text_block};
use crate::protocol::event::build_typed_object;
use crate::protocol::json_filter::{filter_keeps_all, retain_elements};
use crate::protocol::types::{
    Block, BlockContent, Call, HistoryItem, Part, StripReason, ToolFilter, ToolResultParams,
};

/// The types of the content blocks that `input` can hold in place of steps.
const CONTENT_TYPES: [&str; 5] = ["text", "image", "audio", "video", "document"];

/// The type of the step whose `result` lists function definitions.
const SEARCH_RESULT_TYPE: &str = "tool_search_result";

/// The documented value for a call whose signature is not available, in Base64.
const PLACEHOLDER_SIGNATURE: &str = "\"c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=\"";

impl HistoryAdapter for Interactions {
    fn parse_item<'a>(&self, item: &Object<'a>) -> Result<HistoryItem<'a>> {
        let step_type = item.get_string("type")?;
        let mut parsed = HistoryItem::default();
        if matches!(&*step_type, "user_input" | "system_input" | "model_output") {
            parsed.is_from_model = step_type == "model_output";
            parsed.blocks = parse_content(item, parse_text_block)?;
            parsed.role = step_type;
        } else {
            let content = parse_step(item)?;
            parsed.is_from_model =
                !step_type.is_empty() && !matches!(content, BlockContent::Result(_));
            parsed.has_tool_references = step_type == SEARCH_RESULT_TYPE;
            parsed.blocks = vec![Block { raw: item.raw(), content }];
        }
        Ok(parsed)
    }

    fn is_single_item(&self, json: &str) -> bool {
        let Some(elements) = json.strip_prefix('[') else {
            return true;
        };
        Object::read_next(&mut Cursor::new(elements)).is_ok_and(|first| is_content(&first))
    }

    fn wrap_single_item(&self, raw: &str) -> Result<String> {
        let content = if raw.starts_with('"') {
            build_text_content(raw)
        } else {
            let blocks = Object::parse_list(raw)?;
            match blocks.as_slice() {
                _ if blocks.iter().all(is_content) => {}
                [step] => return Ok(step.to_json()),
                _ => return malformed("it mixes content blocks and steps; send only one kind"),
            }
            json::build_array(blocks.iter().map(Object::raw))
        };
        Ok(build_typed_object("user_input", &[("content", &content)]))
    }

    fn filter_item(&self, item: &Object<'_>, filter: ToolFilter<'_>) -> Result<Option<String>> {
        if item.get_string("type")? != SEARCH_RESULT_TYPE {
            return Ok(Some(item.to_json()));
        }
        let is_kept =
            |function: &Object<'_>| Ok(filter_keeps_all([parse_function(function)?], filter));
        retain_elements(item, "result", is_kept).map(Some)
    }

    fn serialize_turn(&self, parts: &[&Part], _: Option<&str>) -> Result<Vec<String>> {
        let mut steps = Vec::new();
        for part in parts {
            let step = Object::parse(&part.raw)?;
            // A stream can start an output step and add nothing to it.
            if step.get_string("type")? != "model_output" || !step.get_array("content")?.is_empty()
            {
                steps.push(part.raw.clone());
            }
        }
        Ok(steps)
    }

    fn serialize_result(&self, result: &ToolResultParams<'_>) -> Result<Vec<String>> {
        Ok(vec![build_typed_object(
            "function_result",
            &[
                ("call_id", &quote(&result.call.id)),
                ("name", &quote(&result.call.name)),
                ("is_error", &result.is_error.to_string()),
                ("result", &build_text_content(&quote(result.text))),
            ],
        )])
    }

    fn retarget_result(&self, result: &str, call: &Call) -> Result<String> {
        json::set_member(result, "name", &quote(&call.name))
    }

    fn strip_reasoning(
        &self,
        item: &Object<'_>,
        _: StripReason,
        _: &str,
    ) -> Result<Option<String>> {
        Ok(match parse_step(item)? {
            BlockContent::Reasoning => None,
            // Without the signature of a preceding thought, a call needs its own.
            BlockContent::Call(_) if !item.has("signature") => {
                Some(item.with_member("signature", PLACEHOLDER_SIGNATURE))
            }
            _ => Some(item.to_json()),
        })
    }

    fn serialize_call(&self, call: &Call, template: Option<&str>) -> Result<String> {
        Ok(Object::parse(template.unwrap_or(r#"{"type":"function_call"}"#))?.edit_members(&[
            ("id", Some(&quote(&call.id))),
            ("name", Some(&quote(&call.name))),
            ("arguments", Some(coerce_to_object(&call.arguments))),
        ]))
    }
}

fn is_content(element: &Object<'_>) -> bool {
    element.get_string("type").is_ok_and(|block_type| CONTENT_TYPES.contains(&&*block_type))
}

/// Builds a list of one text block from the string `literal`.
fn build_text_content(literal: &str) -> String {
    json::build_array([build_typed_object("text", &[("text", literal)])])
}
