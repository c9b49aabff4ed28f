//! The params and the `toolConfig` of a Converse request.

use std::borrow::Cow;

use super::Converse;
use crate::access::ExecutionClass;
use crate::json::{self, Object, Result, build_object, malformed};
use crate::protocol::RequestAdapter;
use crate::protocol::extension::report_tool_extensions;
use crate::protocol::json_filter::report_provider_managed;
use crate::protocol::tool_list::serialize_injected_tool;
use crate::protocol::types::{
    EntryWithCacheControl, ProtocolSpec, RequestEdits, RequestOptions, Tool, ToolChoice,
    ToolFilter, ToolKind, ToolListEntry,
};

/// Bedrock passes these members to and from the model's native API, unchecked.
const NATIVE_FIELDS: &str = "additionalModelRequestFields";
const NATIVE_PATHS: &str = "additionalModelResponseFieldPaths";

/// Substrings of a key in [`NATIVE_FIELDS`] that can carry tools or a history.
const NATIVE_TOOL_WORDS: [&str; 6] =
    ["tools", "toolconfig", "functions", "mcp", "messages", "contents"];

/// Prefixes of the entries of [`NATIVE_PATHS`] that cannot return a call.
const CALL_FREE_PATHS: [&str; 3] = ["/stop", "/delta/stop", "/usage"];

impl RequestAdapter for Converse {
    fn spec(&self) -> ProtocolSpec {
        ProtocolSpec {
            journal_tag: 4,
            tools_parent_key: Some("toolConfig"),
            option_keys: &[NATIVE_FIELDS, NATIVE_PATHS],
            tool_wrapper_keys: &["toolSpec", "inputSchema"],
            caches_at_markers: true,
            can_disable_tools: false,
            requires_tool_for_history: true,
            ..ProtocolSpec::COMMON
        }
    }

    fn parse_options(&self, params: &Object<'_>) -> Result<RequestOptions> {
        let choice = params.get_object("toolConfig")?.get_object("toolChoice")?;
        let tool_choice = if choice.has("tool") {
            ToolChoice::forced(choice.get_object("tool")?.require_string("name")?)
        } else {
            ToolChoice { is_required: choice.has("any"), ..ToolChoice::default() }
        };
        let has_structured_output =
            params.get_object("outputConfig").is_ok_and(|config| config.has("textFormat"));
        Ok(RequestOptions { tool_choice, has_structured_output, ..RequestOptions::default() })
    }

    fn parse_tool_entry(&self, entry: &Object<'_>, tools: &mut Vec<Tool>) -> Result<()> {
        let mut members = entry.members().filter(|(_, value)| *value != "null");
        let (Some((key, _)), None) = (members.next(), members.next()) else {
            return malformed("an entry of `toolConfig.tools` must have exactly one member");
        };
        let definition = entry.get_object(key)?;
        tools.push(match key {
            "toolSpec" => {
                let schema = definition.get_object("inputSchema")?.get("json");
                Tool::from_declaration(entry, &definition, ToolKind::Function, schema)?
            }
            "systemTool" => {
                let name = definition.require_string("name")?;
                Tool::new_builtin(entry.raw(), &name, ExecutionClass::Provider)
            }
            "cachePoint" => Tool {
                kind: ToolKind::CacheControl,
                ..Tool::new_builtin(entry.raw(), key, ExecutionClass::Ordinary)
            },
            _ => Tool::new_builtin(entry.raw(), key, ExecutionClass::Unknown),
        });
        Ok(())
    }

    fn serialize_tool_list(&self, entries: &[EntryWithCacheControl<'_>]) -> Result<String> {
        let mut elements = Vec::<Cow<'_, str>>::new();
        for (entry, cache_control) in entries {
            elements.push(match entry {
                ToolListEntry::Client { tool, .. } => tool.raw.as_str().into(),
                ToolListEntry::Injected(tool) => {
                    let schema = build_object(&[("json", &tool.schema)]);
                    let spec = serialize_injected_tool(tool, &[("inputSchema", &schema)]);
                    build_object(&[("toolSpec", &spec)]).into()
                }
                _ => return malformed("Converse has no tool search"),
            });
            elements.extend(cache_control.map(Cow::from));
        }
        Ok(json::build_array(elements))
    }

    fn filter_params(
        &self,
        params: &Object<'_>,
        model: &str,
        filter: ToolFilter<'_>,
    ) -> Result<String> {
        // A stored prompt can have its own tools.
        if model.contains(":prompt/") {
            report_provider_managed("prompt", filter);
        }
        let carries_tools = |key: &str| {
            let folded = key.to_lowercase().replace('_', "");
            NATIVE_TOOL_WORDS.iter().any(|word| folded.contains(word))
        };
        let native_fields = params.get_object(NATIVE_FIELDS)?;
        if native_fields.keys().any(carries_tools) {
            report_provider_managed(NATIVE_FIELDS, filter);
        } else {
            report_tool_extensions(&native_fields, &[], filter);
        }
        let is_call_free =
            |path: &String| CALL_FREE_PATHS.iter().any(|start| path.starts_with(start));
        if !params.get_strings(NATIVE_PATHS)?.iter().all(is_call_free) {
            report_provider_managed(NATIVE_PATHS, filter);
        }
        report_tool_extensions(params, &["toolConfig", NATIVE_FIELDS], filter);
        Ok(params.to_json())
    }

    fn edit_params(&self, params: &Object<'_>, edits: &RequestEdits<'_>) -> Result<String> {
        Ok(if edits.remove_tools { params.without_member("toolConfig") } else { params.to_json() })
    }
}
