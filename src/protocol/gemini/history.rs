//! The `contents` list of a Gemini request.

use super::GeminiRequestFormat;
use super::part::parse_part;
use crate::json::{self, Object, Result, build_object, quote};
use crate::protocol::HistoryAdapter;
use crate::protocol::content::{build_user_message, coerce_to_object, parse_blocks};
use crate::protocol::json_filter::filter_blocks;
use crate::protocol::types::{Call, HistoryItem, Part, StripReason, ToolFilter, ToolResultParams};

/// The documented value for a call whose signature is not available.
const PLACEHOLDER_SIGNATURE: &str = "\"skip_thought_signature_validator\"";

impl<T: GeminiRequestFormat> HistoryAdapter for T {
    fn parse_item<'a>(&self, item: &Object<'a>) -> Result<HistoryItem<'a>> {
        let role = item.get_string("role")?;
        let blocks = parse_blocks(&item.get_objects("parts")?, parse_part)?;
        Ok(HistoryItem { is_from_model: role == "model", role, blocks, ..HistoryItem::default() })
    }

    fn wrap_single_item(&self, raw: &str) -> Result<String> {
        Ok(Object::parse(raw)?.to_json())
    }

    /// No part of a Gemini history can define a tool.
    fn filter_item(&self, item: &Object<'_>, _: ToolFilter<'_>) -> Result<Option<String>> {
        Ok(Some(item.to_json()))
    }

    fn serialize_turn(&self, parts: &[&Part], _: Option<&str>) -> Result<Vec<String>> {
        let parts = json::build_array(parts.iter().map(|part| &part.raw));
        Ok(vec![build_object(&[("role", "\"model\""), ("parts", &parts)])])
    }

    fn serialize_result(&self, result: &ToolResultParams<'_>) -> Result<Vec<String>> {
        let key = if result.is_error { "error" } else { "output" };
        let response = build_object(&[(key, &quote(result.text))]);
        let part = build_object(&[("functionResponse", &build_object(&[("response", &response)]))]);
        Ok(vec![self.retarget_result(&part, result.call)?])
    }

    fn retarget_result(&self, result: &str, call: &Call) -> Result<String> {
        Object::parse(result)?
            .map_member("functionResponse", |response| Ok(set_id_and_name(&response, call)))
    }

    fn wrap_results(&self, blocks: Vec<String>, template: Option<&str>) -> Result<Vec<String>> {
        build_user_message("parts", &blocks, template)
    }

    fn strip_reasoning(
        &self,
        item: &Object<'_>,
        _: StripReason,
        _: &str,
    ) -> Result<Option<String>> {
        // Only the first call of a turn needs a signature.
        let mut call_count = 0;
        filter_blocks(item, "parts", |part| {
            let is_call = part.has("functionCall");
            call_count += usize::from(is_call);
            if is_call && call_count == 1 && !part.has("thoughtSignature") {
                return Ok(Some(part.with_member("thoughtSignature", PLACEHOLDER_SIGNATURE)));
            }
            Ok(Some(part.to_json()))
        })
    }

    fn serialize_call(&self, call: &Call, template: Option<&str>) -> Result<String> {
        Object::parse(template.unwrap_or("{}"))?.map_member("functionCall", |original| {
            let renamed = set_id_and_name(&original, call);
            Ok(Object::parse(&renamed)?.with_member("args", coerce_to_object(&call.arguments)))
        })
    }
}

/// Returns `object` with the `id` and the `name` of `call`.
fn set_id_and_name(object: &Object<'_>, call: &Call) -> String {
    let id = (!call.id.is_empty()).then(|| quote(&call.id));
    object.edit_members(&[("id", id.as_deref()), ("name", Some(&quote(&call.name)))])
}
