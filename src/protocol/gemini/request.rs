//! The params and the `tools` list of a Gemini request.

use super::GeminiRequestFormat;
use crate::access::ExecutionClass;
use crate::json::{self, Object, Result, build_object, is_same_key, malformed, quote};
use crate::protocol::RequestAdapter;
use crate::protocol::extension::report_tool_extensions;
use crate::protocol::json_filter::report_provider_managed;
use crate::protocol::tool_list::serialize_injected_tool;
use crate::protocol::types::{
    EntryWithCacheControl, ProtocolSpec, RequestEdits, RequestOptions, RoundSupport, Tool,
    ToolChoice, ToolFilter, ToolKind, ToolLimit, ToolListEntry, ToolReference,
};

const CALLING_CONFIG: &str = "functionCallingConfig";
const ALLOWED_NAMES: &str = "allowedFunctionNames";
const STREAM_ARGUMENTS: &str = "streamFunctionCallArguments";

const PROVIDER_TOOLS: [&str; 10] = [
    "googleSearch",
    "googleSearchRetrieval",
    "googleMaps",
    "urlContext",
    "codeExecution",
    "fileSearch",
    "retrieval",
    "enterpriseWebSearch",
    "parallelAiSearch",
    "exaAiSearch",
];

impl<T: GeminiRequestFormat> RequestAdapter for T {
    fn spec(&self) -> ProtocolSpec {
        ProtocolSpec {
            journal_tag: T::JOURNAL_TAG,
            function_list_key: Some("functionDeclarations"),
            history_key: "contents",
            system_key: "systemInstruction",
            option_keys: &["toolConfig", "cachedContent"],
            accepts_snake_case: true,
            has_optional_call_ids: true,
            has_named_results: true,
            tool_limit: Some(ToolLimit::GEMINI),
            ..ProtocolSpec::COMMON
        }
    }

    fn parse_options(&self, params: &Object<'_>) -> Result<RequestOptions> {
        let calling_config = get_calling_config(params)?;
        let mut tool_choice =
            ToolChoice::from_mode(&calling_config.get_string("mode").unwrap_or_default());
        let allowed_names = calling_config.get_strings(ALLOWED_NAMES)?;
        tool_choice.allowed_names = (!allowed_names.is_empty()).then_some(allowed_names);
        let generation_config = params.get_object("generationConfig")?;
        let round_support = match generation_config.get("candidateCount") {
            None | Some("1") => RoundSupport::Multiple,
            Some(_) => RoundSupport::Single,
        };
        let has_structured_output =
            generation_config.get("responseMimeType") == Some("\"application/json\"");
        Ok(RequestOptions {
            tool_choice,
            round_support,
            has_structured_output,
            ..RequestOptions::default()
        })
    }

    fn parse_tool_entry(&self, entry: &Object<'_>, tools: &mut Vec<Tool>) -> Result<()> {
        for (key, value) in entry.members().filter(|(_, value)| *value != "null") {
            if is_same_key(key, "mcpServers") {
                for server in entry.get_objects(key)? {
                    tools.push(parse_mcp_server(&server)?);
                }
                continue;
            }
            let raw = Object::empty().with_member(key, value);
            let provider_tool = PROVIDER_TOOLS.into_iter().find(|name| is_same_key(key, name));
            tools.push(match provider_tool {
                Some(name) => Tool::new_builtin(&raw, name, ExecutionClass::Provider),
                None if is_same_key(key, "computerUse") => Tool {
                    kind: ToolKind::OpenEnded,
                    ..Tool::new_builtin(&raw, "computerUse", ExecutionClass::Unknown)
                },
                None => Tool::new_builtin(&raw, key, ExecutionClass::Unknown),
            });
        }
        Ok(())
    }

    fn parse_function(&self, function: &Object<'_>, tools: &mut Vec<Tool>) -> Result<()> {
        let schema = function.get("parametersJsonSchema").or(function.get("parameters"));
        tools.push(Tool::from_declaration(function, function, ToolKind::Function, schema)?);
        Ok(())
    }

    fn serialize_tool_list(&self, entries: &[EntryWithCacheControl<'_>]) -> Result<String> {
        let mut functions = Vec::new();
        let mut elements = Vec::new();
        for (entry, _) in entries {
            match entry {
                ToolListEntry::Client { tool, .. } if tool.kind == ToolKind::Function => {
                    functions.push(tool.raw.clone());
                }
                ToolListEntry::Client { tool, .. } => elements.push(tool.raw.clone()),
                ToolListEntry::Injected(tool) => {
                    let schema = ("parametersJsonSchema", &*tool.schema);
                    functions.push(serialize_injected_tool(tool, &[schema]));
                }
                _ => return malformed("Gemini has no tool search"),
            }
        }
        if !functions.is_empty() {
            elements.push(build_object(&[("functionDeclarations", &json::build_array(functions))]));
        }
        Ok(json::build_array(elements))
    }

    fn filter_params(
        &self,
        params: &Object<'_>,
        _model: &str,
        filter: ToolFilter<'_>,
    ) -> Result<String> {
        if params.has("cachedContent") {
            report_provider_managed("cachedContent", filter);
        }
        report_tool_extensions(params, &["toolConfig"], filter);
        let mut names = get_calling_config(params)?.get_strings(ALLOWED_NAMES)?;
        let original_count = names.len();
        names.retain(|name| filter(ToolReference::Name(name.clone())));
        if names.len() == original_count {
            return Ok(params.to_json());
        }
        let names = json::build_array(names.iter().map(|name| quote(name)));
        edit_calling_config(params, &[(ALLOWED_NAMES, Some(&names))])
    }

    fn edit_params(&self, params: &Object<'_>, edits: &RequestEdits<'_>) -> Result<String> {
        let json = if edits.remove_tools {
            params.edit_members(&[("tools", None), ("toolConfig", None)])
        } else if edits.disable_tools {
            let mode = ("mode", Some("\"NONE\""));
            edit_calling_config(params, &[mode, (ALLOWED_NAMES, None), (STREAM_ARGUMENTS, None)])?
        } else if edits.buffers_calls && get_calling_config(params)?.has(STREAM_ARGUMENTS) {
            // Partial arguments have no use when each call is buffered until it is complete.
            edit_calling_config(params, &[(STREAM_ARGUMENTS, None)])?
        } else {
            params.to_json()
        };
        if edits.earlier_rounds.is_empty() {
            return Ok(json);
        }
        // The token is valid only for the request body that it was issued for.
        Ok(Object::parse(&json)?.without_member("continuationToken"))
    }
}

fn parse_mcp_server(server: &Object<'_>) -> Result<Tool> {
    let url = server.get_object("streamableHttpTransport")?.require_string("url")?;
    let raw = build_object(&[("mcpServers", &json::build_array([server.raw()]))]);
    Ok(Tool::new_server(&raw, &server.get_string("name")?, &url, None))
}

fn get_calling_config<'a>(params: &Object<'a>) -> Result<Object<'a>> {
    params.get_object("toolConfig")?.get_object(CALLING_CONFIG)
}

fn edit_calling_config(params: &Object<'_>, edits: &[(&str, Option<&str>)]) -> Result<String> {
    params.map_member("toolConfig", |tool_config| {
        tool_config.map_member(CALLING_CONFIG, |config| Ok(config.edit_members(edits)))
    })
}
