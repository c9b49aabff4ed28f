//! The params and the `tools` list of an Interactions request.

use super::Interactions;
use super::tools::{parse_tool, serialize_entry};
use crate::json::{self, Object, Result, quote};
use crate::protocol::RequestAdapter;
use crate::protocol::extension::report_tool_extensions;
use crate::protocol::json_filter::report_provider_managed;
use crate::protocol::types::{
    EntryWithCacheControl, ProtocolSpec, RequestEdits, RequestOptions, RoundSupport, Tool,
    ToolChoice, ToolFilter, ToolLimit, ToolReference,
};

const GENERATION_CONFIG: &str = "generation_config";
const PREVIOUS_ID: &str = "previous_interaction_id";

impl RequestAdapter for Interactions {
    fn spec(&self) -> ProtocolSpec {
        ProtocolSpec {
            journal_tag: 5,
            history_key: "input",
            system_key: "system_instruction",
            option_keys: &[GENERATION_CONFIG, PREVIOUS_ID, "background", "store"],
            has_named_results: true,
            stores_replies: true,
            tool_limit: Some(ToolLimit::GEMINI),
            ..ProtocolSpec::COMMON
        }
    }

    fn parse_options(&self, params: &Object<'_>) -> Result<RequestOptions> {
        let round_support = if params.is_true("background") {
            RoundSupport::Detached
        } else if params.has("webhook_config") {
            // The client would be notified of each hidden round.
            RoundSupport::Single
        } else {
            RoundSupport::Multiple
        };
        let previous_id = params.get_string(PREVIOUS_ID)?;
        Ok(RequestOptions {
            tool_choice: parse_tool_choice(params)?,
            round_support,
            previous_response_id: (!previous_id.is_empty()).then(|| previous_id.into()),
            is_stored: params.get("store") != Some("false"),
            has_structured_output: requests_json(params),
            ..RequestOptions::default()
        })
    }

    fn parse_tool_entry(&self, entry: &Object<'_>, tools: &mut Vec<Tool>) -> Result<()> {
        tools.push(parse_tool(entry)?);
        Ok(())
    }

    fn serialize_tool_list(&self, entries: &[EntryWithCacheControl<'_>]) -> Result<String> {
        let entries = entries.iter().map(|(entry, _)| serialize_entry(*entry));
        Ok(json::build_array(entries.collect::<Result<Vec<_>>>()?))
    }

    fn filter_params(
        &self,
        params: &Object<'_>,
        _model: &str,
        filter: ToolFilter<'_>,
    ) -> Result<String> {
        report_stored_tools(params, filter)?;
        let mut names = parse_tool_choice(params)?.allowed_names.unwrap_or_default();
        let original_count = names.len();
        names.retain(|name| filter(ToolReference::Name(name.clone())));
        if names.len() == original_count {
            return Ok(params.to_json());
        }
        let names = json::build_array(names.iter().map(|name| quote(name)));
        params.map_member(GENERATION_CONFIG, |config| {
            config.map_member("tool_choice", |choice| {
                choice.map_member("allowed_tools", |list| Ok(list.with_member("tools", &names)))
            })
        })
    }

    fn edit_params(&self, params: &Object<'_>, edits: &RequestEdits<'_>) -> Result<String> {
        let config = params.get_object(GENERATION_CONFIG)?;
        let edited_config = if edits.remove_tools {
            config.has("tool_choice").then(|| config.without_member("tool_choice"))
        } else {
            edits.disable_tools.then(|| config.with_member("tool_choice", "\"none\""))
        };
        let previous_id = edits.previous_response_id.map(quote);
        let mut members = Vec::new();
        if edits.remove_tools {
            members.push(("tools", None));
        }
        if !edits.earlier_rounds.is_empty() {
            // The token is valid only for the request body that it was issued for.
            members.push(("continuation_token", None));
        }
        if edited_config.is_some() {
            members.push((GENERATION_CONFIG, edited_config.as_deref()));
        }
        if previous_id.is_some() {
            members.push((PREVIOUS_ID, previous_id.as_deref()));
        }
        Ok(params.edit_members(&members))
    }
}

/// Reports to `filter` each member of `params` that gives the model tools which `tools` omits.
fn report_stored_tools(params: &Object<'_>, filter: ToolFilter<'_>) -> Result<()> {
    if params.has("agent") || params.has("agent_config") {
        report_provider_managed(&format!("agent:{}", params.get_string("agent")?), filter);
    }
    if params.has("environment") {
        report_provider_managed("environment", filter);
    }
    if params.has("cached_content") {
        report_provider_managed("cachedContent", filter);
    }
    let known_keys = [GENERATION_CONFIG, "agent", "agent_config", "environment"];
    report_tool_extensions(params, &known_keys, filter);
    Ok(())
}

/// Returns whether `params` requires the reply's text to be JSON.
fn requests_json(params: &Object<'_>) -> bool {
    let json_type = Some("\"application/json\"");
    let formats = params.get_objects("response_format").unwrap_or_default();
    params.get("response_mime_type") == json_type
        || formats.iter().any(|format| format.has("schema") || format.get("mime_type") == json_type)
}

fn parse_tool_choice(params: &Object<'_>) -> Result<ToolChoice> {
    let config = params.get_object(GENERATION_CONFIG)?;
    if config.get("tool_choice").is_none_or(|raw| raw.starts_with('"')) {
        return Ok(ToolChoice::from_mode(&config.get_string("tool_choice")?));
    }
    let allowed_tools = config.get_object("tool_choice")?.get_object("allowed_tools")?;
    let names = allowed_tools.get_strings("tools")?;
    Ok(ToolChoice {
        allowed_names: (!names.is_empty()).then_some(names),
        ..ToolChoice::from_mode(&allowed_tools.get_string("mode")?)
    })
}
