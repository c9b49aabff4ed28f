//! The params and the `tools` list of a Responses request.

use super::Responses;
use super::item::REASONING_ID_PREFIX;
use super::tools::{
    NamespacedEntry, get_referenced_name, keeps_reference, parse_remote_tool, parse_tools,
    serialize_nested,
};
use crate::json::{self, Object, Result, quote};
use crate::protocol::event::build_typed_object;
use crate::protocol::extension::report_tool_extensions;
use crate::protocol::json_filter::{report_provider_managed, retain_elements};
use crate::protocol::tool_list::{serialize_deferred, serialize_injected_tool, serialize_resident};
use crate::protocol::types::{
    EntryWithCacheControl, ProtocolSpec, RequestEdits, RequestOptions, RoundSupport, Tool,
    ToolChoice, ToolFilter, ToolListEntry,
};
use crate::protocol::{RequestAdapter, openai};

/// The members that refer to tools which the provider stores.
const PROVIDER_MANAGED_KEYS: [&str; 2] = ["prompt", "multi_agent"];

impl RequestAdapter for Responses {
    fn spec(&self) -> ProtocolSpec {
        ProtocolSpec {
            journal_tag: 2,
            history_key: "input",
            system_key: "instructions",
            option_keys: &[
                "tool_choice",
                "previous_response_id",
                "conversation",
                "background",
                "prompt",
            ],
            supports_tool_search: true,
            stores_replies: true,
            echoes_request: true,
            native_search_name: Some("tool_search"),
            reasoning_id_prefix: Some(REASONING_ID_PREFIX),
            ..ProtocolSpec::COMMON
        }
    }

    fn parse_options(&self, params: &Object<'_>) -> Result<RequestOptions> {
        let round_support = if params.is_true("background") {
            RoundSupport::Detached
        } else if params.has("conversation") {
            RoundSupport::Single
        } else {
            RoundSupport::Multiple
        };
        let previous_id = params.get_string("previous_response_id")?;
        Ok(RequestOptions {
            user_hint: openai::get_user_hint(params),
            tool_choice: parse_tool_choice(params)?,
            round_support,
            has_structured_output: params
                .get_object("text")
                .is_ok_and(|text| openai::has_json_format(&text, "format")),
            previous_response_id: (!previous_id.is_empty()).then(|| previous_id.into()),
            conversation_id: parse_conversation_id(params)?,
            is_stored: params.get("store") != Some("false"),
            ..RequestOptions::default()
        })
    }

    fn parse_tool_entry(&self, entry: &Object<'_>, tools: &mut Vec<Tool>) -> Result<()> {
        parse_tools(entry, &[], tools)
    }

    fn serialize_tool_list(&self, entries: &[EntryWithCacheControl<'_>]) -> Result<String> {
        let entries = entries.iter().map(|(entry, _)| serialize_entry(*entry));
        serialize_nested(entries.collect::<Result<_>>()?)
    }

    fn filter_params(
        &self,
        params: &Object<'_>,
        _model: &str,
        filter: ToolFilter<'_>,
    ) -> Result<String> {
        for key in PROVIDER_MANAGED_KEYS.into_iter().filter(|key| params.has(key)) {
            report_provider_managed(key, filter);
        }
        report_tool_extensions(params, &PROVIDER_MANAGED_KEYS, filter);
        if !params.get_object("tool_choice").is_ok_and(|choice| choice.has("tools")) {
            return Ok(params.to_json());
        }
        params.map_member("tool_choice", |choice| {
            retain_elements(&choice, "tools", |reference| keeps_reference(reference, filter))
        })
    }

    fn edit_params(&self, params: &Object<'_>, edits: &RequestEdits<'_>) -> Result<String> {
        Ok(openai::edit_params(params, edits))
    }
}

fn parse_conversation_id(params: &Object<'_>) -> Result<Option<String>> {
    let id = match params.get("conversation") {
        None => return Ok(None),
        Some(raw) if raw.starts_with('{') => Object::parse(raw)?.get_string("id")?,
        Some(_) => params.get_string("conversation")?,
    };
    Ok(Some(id.into_owned()))
}

fn parse_tool_choice(params: &Object<'_>) -> Result<ToolChoice> {
    let choice = match params.get("tool_choice") {
        None => return Ok(ToolChoice::default()),
        Some(raw) if raw.starts_with('"') => {
            return Ok(ToolChoice::from_mode(&json::parse_string(raw)?));
        }
        Some(raw) => Object::parse(raw)?,
    };
    if choice.get_string("type")? != "allowed_tools" {
        let remote_tool = parse_remote_tool(&choice)?;
        return Ok(ToolChoice { remote_tool, ..ToolChoice::forced(get_referenced_name(&choice)?) });
    }
    let mut tool_choice = ToolChoice::from_mode(&choice.get_string("mode")?);
    let references = choice.get_objects("tools")?;
    // A namespace reference allows tools that it does not name, so only the provider can apply it.
    if references.iter().all(|reference| reference.get("type") != Some("\"namespace\"")) {
        let names = references.iter().map(get_referenced_name);
        tool_choice.allowed_names = Some(names.collect::<Result<_>>()?);
    }
    Ok(tool_choice)
}

fn serialize_entry(entry: ToolListEntry<'_>) -> Result<NamespacedEntry<'_>> {
    let json = match entry {
        ToolListEntry::Client { tool, defer } => {
            let json = if defer { serialize_deferred(tool)? } else { serialize_resident(tool)? };
            return Ok(NamespacedEntry { namespaces: &tool.namespaces, json });
        }
        ToolListEntry::Namespaced { tool, group } => {
            let json = serialize_deferred(tool)?;
            return Ok(NamespacedEntry { namespaces: std::slice::from_ref(group), json });
        }
        ToolListEntry::Injected(tool) => serialize_injected_tool(
            tool,
            &[("type", "\"function\""), ("parameters", &tool.schema), ("strict", "false")],
        ),
        ToolListEntry::NativeSearch(tool) => build_typed_object(
            "tool_search",
            &[
                ("execution", "\"client\""),
                ("description", &quote(&tool.description)),
                ("parameters", &tool.schema),
            ],
        ),
        ToolListEntry::HostedSearch => build_typed_object("tool_search", &[]),
    };
    Ok(NamespacedEntry { namespaces: &[], json: json.into() })
}
