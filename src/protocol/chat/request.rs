//! The params and the `tools` list of a Chat Completions request.

use super::Chat;
use crate::access::ExecutionClass;
use crate::json::{self, Object, Result, malformed};
use crate::protocol::event::build_typed_object;
use crate::protocol::extension::report_tool_extensions;
use crate::protocol::json_filter::{
    filter_keeps_all, report_provider_managed, retain_elements, retain_elements_or_remove,
};
use crate::protocol::tool_list::{
    serialize_deferred, serialize_injected_tool, serialize_resident, serialize_with_cache_control,
};
use crate::protocol::types::{
    EntryWithCacheControl, ProtocolSpec, RequestEdits, RequestOptions, RoundSupport, Tool,
    ToolChoice, ToolFilter, ToolKind, ToolLimit, ToolListEntry, ToolReference,
};
use crate::protocol::{RequestAdapter, openai};

const OPTION_KEYS: [&str; 6] =
    ["tool_choice", "functions", "function_call", "n", "plugins", "web_search_options"];

impl RequestAdapter for Chat {
    fn spec(&self) -> ProtocolSpec {
        ProtocolSpec {
            journal_tag: 1,
            option_keys: &OPTION_KEYS,
            tool_wrapper_keys: &["function"],
            has_call_end_event: false,
            tool_limit: Some(ToolLimit {
                field_name: "chat_tools",
                get_value: |limits| limits.chat_tools,
            }),
            // Azure OpenAI's limit.
            max_description_chars: Some(1024),
            ..ProtocolSpec::COMMON
        }
    }

    fn parse_options(&self, params: &Object<'_>) -> Result<RequestOptions> {
        let has_several_choices = params.get("n").is_some_and(|count| count != "1");
        let round_support = if has_several_choices || params.has("functions") {
            RoundSupport::Single
        } else {
            RoundSupport::Multiple
        };
        Ok(RequestOptions {
            user_hint: openai::get_user_hint(params),
            tool_choice: parse_tool_choice(params)?,
            round_support,
            has_structured_output: openai::has_json_format(params, "response_format"),
            omits_usage_option: params.is_true("stream")
                && params
                    .get_object("stream_options")
                    .is_ok_and(|options| !options.has("include_usage")),
            ..RequestOptions::default()
        })
    }

    fn parse_tool_entry(&self, entry: &Object<'_>, tools: &mut Vec<Tool>) -> Result<()> {
        let mut tool = parse_tool(entry)?;
        // A server that also accepts the flat Responses format would use this name.
        if entry.has("name") {
            tool.identity.aliases.push(entry.get_string("name")?.into());
        }
        tool.cache_control = entry.get("cache_control").map(str::to_owned);
        tools.push(tool);
        Ok(())
    }

    fn serialize_tool_list(&self, entries: &[EntryWithCacheControl<'_>]) -> Result<String> {
        serialize_with_cache_control(entries, |entry| match entry {
            ToolListEntry::Client { tool, defer: true } => serialize_deferred(tool),
            ToolListEntry::Client { tool, defer: false } => serialize_resident(tool),
            ToolListEntry::Injected(tool) => {
                let function = serialize_injected_tool(tool, &[("parameters", &tool.schema)]);
                Ok(build_typed_object("function", &[("function", &function)]).into())
            }
            _ => malformed("Chat Completions has no tool search"),
        })
    }

    fn filter_params(
        &self,
        params: &Object<'_>,
        model: &str,
        filter: ToolFilter<'_>,
    ) -> Result<String> {
        report_unlisted_tools(params, model, filter)?;
        let mut json = filter_legacy_functions(params, filter)?;
        let mut keeps_provider_tool = |name: &str| {
            filter_keeps_all([Tool::new_builtin("", name, ExecutionClass::Provider)], filter)
        };
        if params.has("web_search_options") && !keeps_provider_tool("web_search") {
            json =
                json::edit_object(&json, |params| Ok(params.without_member("web_search_options")))?;
        }
        if params.has("plugins") {
            let keeps_plugin = |plugin: &Object<'_>| {
                Ok(keeps_provider_tool(&format!("plugin:{}", plugin.get_string("id")?)))
            };
            json = json::edit_object(&json, |params| {
                retain_elements_or_remove(&params, "plugins", keeps_plugin)
            })?;
        }
        if let Ok(choice) = params.get_object("tool_choice")
            && choice.has("allowed_tools")
        {
            let choice = choice.map_member("allowed_tools", |allowed| {
                retain_elements(&allowed, "tools", |tool| {
                    Ok(filter(ToolReference::Name(get_referenced_name(tool)?)))
                })
            })?;
            json = json::set_member(&json, "tool_choice", &choice)?;
        }
        Ok(json)
    }

    fn edit_params(&self, params: &Object<'_>, edits: &RequestEdits<'_>) -> Result<String> {
        let json = openai::edit_params(params, edits);
        if !edits.requests_usage {
            return Ok(json);
        }
        Object::parse(&json)?.map_member("stream_options", |options| {
            Ok(options.with_member("include_usage", "true"))
        })
    }
}

fn parse_tool(entry: &Object<'_>) -> Result<Tool> {
    match (&*entry.get_string("type")?, entry.has("function"), entry.has("custom")) {
        ("function" | "", true, false) => parse_function(entry, &entry.get_object("function")?),
        ("custom", false, true) => {
            Tool::from_declaration(entry, &entry.get_object("custom")?, ToolKind::Freeform, None)
        }
        ("function" | "custom" | "", ..) | (_, true, true) => {
            malformed("a tool must hold either `function` or `custom`, as its `type` says")
        }
        (name @ "openrouter:tool_search", false, false) => Ok(Tool {
            kind: ToolKind::HostedSearch,
            ..Tool::new_builtin(entry.raw(), name, ExecutionClass::Search)
        }),
        (tool_type, ..) => {
            let mut tool =
                Tool::from_versioned_type(entry.raw(), tool_type, ExecutionClass::Unknown);
            tool.identity.aliases.push(get_referenced_name(entry)?);
            Ok(tool)
        }
    }
}

fn parse_function(entry: &Object<'_>, function: &Object<'_>) -> Result<Tool> {
    Tool::from_declaration(entry, function, ToolKind::Function, function.get("parameters"))
}

fn parse_tool_choice(params: &Object<'_>) -> Result<ToolChoice> {
    // If both members are present, one that names a tool takes precedence over a mode.
    let choices = ["tool_choice", "function_call"].into_iter().filter_map(|key| params.get(key));
    let choice = match choices.min_by_key(|raw| raw.starts_with('"')) {
        None => return Ok(ToolChoice::default()),
        Some(raw) if raw.starts_with('"') => {
            return Ok(ToolChoice::from_mode(&json::parse_string(raw)?));
        }
        Some(raw) => Object::parse(raw)?,
    };
    if !choice.has("allowed_tools") {
        return Ok(ToolChoice::forced(get_referenced_name(&choice)?));
    }
    let allowed = choice.get_object("allowed_tools")?;
    let names: Result<_> = allowed.get_objects("tools")?.iter().map(get_referenced_name).collect();
    Ok(ToolChoice {
        allowed_names: Some(names?),
        ..ToolChoice::from_mode(&allowed.get_string("mode")?)
    })
}

/// Returns the name of the tool in `reference`, or its type if it has no name.
fn get_referenced_name(reference: &Object<'_>) -> Result<String> {
    let nested = reference.get("function").or(reference.get("custom")).map(Object::parse);
    let nested = nested.transpose()?;
    let tool = nested.as_ref().unwrap_or(reference);
    Ok(tool.get_string(if tool.has("name") { "name" } else { "type" })?.into())
}

/// Reports the models and the options that give the model tools which `tools` does not list.
fn report_unlisted_tools(params: &Object<'_>, model: &str, filter: ToolFilter<'_>) -> Result<()> {
    let fallback_models = params.get_strings("models")?;
    for model in fallback_models.iter().map(String::as_str).chain([model]) {
        if model.contains(":online") || model.contains("-search-") {
            report_provider_managed("web_search", filter);
        }
        if model.contains("@preset/") {
            report_provider_managed("preset", filter);
        }
    }
    if params.has("preset") {
        report_provider_managed("preset", filter);
    }
    if params.get_object("extra_body")?.get_object("google")?.has("cached_content") {
        report_provider_managed("cachedContent", filter);
    }
    if params.has("deferred_tools") {
        filter(ToolReference::ClientDeferral);
    }
    let known_keys = ["functions", "plugins", "web_search_options", "deferred_tools"];
    report_tool_extensions(params, &known_keys, filter);
    Ok(())
}

/// Filters the list `functions`, and removes `function_call` if no function remains.
fn filter_legacy_functions(params: &Object<'_>, filter: ToolFilter<'_>) -> Result<String> {
    let json = retain_elements_or_remove(params, "functions", |function| {
        Ok(filter_keeps_all([parse_function(function, function)?], filter))
    })?;
    if params.has("functions") && !Object::parse(&json)?.has("functions") {
        return Ok(Object::parse(&json)?.without_member("function_call"));
    }
    Ok(json)
}
