//! The params of a Messages request.

use super::block::HOSTED_SEARCH_PREFIX;
use super::{Messages, rounds, tools};
use crate::json::{self, Object, Result, quote};
use crate::protocol::extension::report_tool_extensions;
use crate::protocol::json_filter::{
    filter_keeps_all, report_provider_managed, retain_elements_or_remove,
};
use crate::protocol::route::Endpoint;
use crate::protocol::types::{
    EntryWithCacheControl, ProtocolSpec, RequestEdits, RequestOptions, Tool, ToolChoice, ToolFilter,
};
use crate::protocol::{EditedParams, RequestAdapter};

/// The beta that `thinking.block_binding` requires.
const BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";

impl RequestAdapter for Messages {
    fn spec(&self) -> ProtocolSpec {
        ProtocolSpec {
            journal_tag: 0,
            hosted_search_prefix: Some(HOSTED_SEARCH_PREFIX),
            option_keys: &["tool_choice", "mcp_servers", "thread"],
            supports_tool_search: true,
            loads_by_name: true,
            caches_at_markers: true,
            ..ProtocolSpec::COMMON
        }
    }

    fn parse_options(&self, params: &Object<'_>) -> Result<RequestOptions> {
        let choice = params.get_object("tool_choice")?;
        Ok(RequestOptions {
            tool_choice: match &*choice.get_string("type")? {
                "tool" => ToolChoice::forced(choice.require_string("name")?),
                mode => ToolChoice::from_mode(mode),
            },
            user_hint: params.get_object("metadata")?.get("user_id").unwrap_or_default().into(),
            uses_thread: params.has("thread"),
            has_structured_output: params.has("output_format")
                || params.get_object("output_config").is_ok_and(|config| config.has("format")),
            has_reasoning_error_policy: params
                .get_object("thinking")
                .is_ok_and(|thinking| thinking.has("block_binding")),
            ..RequestOptions::default()
        })
    }

    fn parse_tool_entry(&self, entry: &Object<'_>, tools: &mut Vec<Tool>) -> Result<()> {
        tools.push(tools::parse_tool(entry)?);
        Ok(())
    }

    fn serialize_tool_list(&self, entries: &[EntryWithCacheControl<'_>]) -> Result<String> {
        tools::serialize_tools(entries)
    }

    fn filter_params(
        &self,
        params: &Object<'_>,
        _model: &str,
        filter: ToolFilter<'_>,
    ) -> Result<String> {
        // The token holds a paused turn, whose tools the request does not show.
        if params.get_object("resumption")?.has("token") {
            report_provider_managed("resumption", filter);
        }
        report_tool_extensions(params, &["mcp_servers"], filter);
        retain_elements_or_remove(params, "mcp_servers", |server| {
            Ok(filter_keeps_all([tools::parse_mcp_server(server)?], filter))
        })
    }

    fn edit_params(&self, params: &Object<'_>, edits: &RequestEdits<'_>) -> Result<String> {
        let mut members = Vec::new();
        if edits.remove_tools {
            members.extend([("tools", None), ("tool_choice", None)]);
        } else if edits.disable_tools {
            members.push(("tool_choice", Some(r#"{"type":"none"}"#)));
        }
        let json = params.edit_members(&members);
        if edits.earlier_rounds.is_empty() {
            return Ok(json);
        }
        rounds::continue_params(&Object::parse(&json)?, edits.earlier_rounds)
    }

    fn enable_drop_block(
        &self,
        params: &Object<'_>,
        endpoint: &Endpoint,
    ) -> Result<Option<EditedParams>> {
        let thinking = Object::parse(params.get("thinking").unwrap_or(r#"{"type":"adaptive"}"#))?;
        // Other types reject `block_binding`, and a value that the client set is not overwritten.
        let accepts_binding = matches!(&*thinking.get_string("type")?, "adaptive" | "enabled");
        if !accepts_binding || thinking.has("block_binding") {
            return Ok(None);
        }
        let thinking =
            thinking.with_member("block_binding", r#"{"prefix_mismatch_behavior":"drop_block"}"#);
        if !endpoint.is_bedrock {
            let json = params.with_member("thinking", &thinking);
            let added_header = Some(("anthropic-beta", BINDING_BETA));
            return Ok(Some(EditedParams { json, added_header }));
        }
        let binding_beta = quote(BINDING_BETA);
        let mut betas = params.get_array("anthropic_beta")?;
        betas.retain(|beta| *beta != binding_beta);
        betas.push(&binding_beta);
        let betas = json::build_array(betas);
        let members = [("thinking", Some(&*thinking)), ("anthropic_beta", Some(&betas))];
        Ok(Some(EditedParams { json: params.edit_members(&members), added_header: None }))
    }
}
