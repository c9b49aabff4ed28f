//! Refuses a request when removing its denied tools would silently change what it is for.

use crate::access::{ExecutionClass, Verdict};
use crate::engine::journal::JournalState;
use crate::engine::plan::catalog::Catalog;
use crate::engine::record::LoadMethod;
use crate::engine::tools::resolver::ToolResolver;
use crate::escape::quote_escaped;
use crate::protocol::types::ToolChoice;
use crate::protocol::types::ToolReference;
use crate::{ErrorCode, Refusal};

/// Whether `tool_choice` lists tools and the policy denies all of them.
pub(super) fn has_only_denied_choices(resolver: &ToolResolver, tool_choice: &ToolChoice) -> bool {
    let is_denied = |name: &String| match resolver.resolve_name("", name) {
        Some(tool) => tool.entry.granted.is_none(),
        None => !resolver.access.tool(name).is_allowed(),
    };
    let names = tool_choice.allowed_names.as_deref().unwrap_or_default();
    !names.is_empty() && names.iter().all(is_denied)
}

/// Refuses a request that requires a call but has no granted tool to make it with.
pub(super) fn check_tool_choice(
    resolver: &ToolResolver,
    tool_choice: &ToolChoice,
) -> Result<(), Refusal> {
    if !tool_choice.is_required {
        return Ok(());
    }
    let has_denials =
        resolver.plan.counts.denied > 0 || resolver.out_of_band_tools.count_denials() > 0;
    let cause = if has_only_denied_choices(resolver, tool_choice)
        && let Some(name) = tool_choice.allowed_names.iter().flatten().next()
    {
        format!("`tool_choice` requires {}, which the gateway's policy denies", quote_escaped(name))
    } else if let Some(method @ ToolReference::RemoteTool(_, name)) = &tool_choice.remote_tool
        && resolver.access.is_restrictive()
        && !resolver.keeps_reference(method)
    {
        format!("`tool_choice` requires {}, which the gateway's policy denies", quote_escaped(name))
    } else if has_denials && !resolver.has_tools() {
        "`tool_choice` requires a call, and the gateway's policy denies every tool".to_owned()
    } else {
        return Ok(());
    };
    let message = format!("{cause}; choose another tool, or ask the operator for a grant");
    Err(Refusal::new(ErrorCode::ToolDenied, message))
}

/// Refuses to fetch a stored reply that the client received in another form. The provider's copy
/// has calls to injected tools, and a `ToolCall` in it hides the call that must be authorized.
pub(in crate::engine) fn check_stored_reply(journal: &JournalState) -> Result<(), Refusal> {
    let Some(entry) = &journal.previous_response else {
        return Ok(());
    };
    let has_gateway_calls = entry.continuation.as_ref().is_some_and(|continuation| {
        continuation.pending_turn.is_some()
            || continuation.loads.iter().any(|(_, method)| *method == LoadMethod::Inline)
    });
    if !has_gateway_calls {
        return Ok(());
    }
    let message = "the provider's copy of this response has calls that the gateway answered or \
                   unwrapped; use the reply that the gateway returned, or send `background`";
    Err(Refusal::new(ErrorCode::RouteNotInspected, message))
}

/// Refuses a request that would lose its script tool, or all of its provider-run tools.
///
/// A client that runs every tool through its script tool would continue with no tools at all. A
/// request with only a web search would return the model's guess as search results.
pub(super) fn check_essential_tools(resolver: &ToolResolver) -> Result<(), Refusal> {
    let catalogs = [&resolver.plan.catalog, &resolver.out_of_band_tools];
    let iter_denials = || catalogs.into_iter().flat_map(Catalog::iter_denials);
    // A denial by name is the operator's decision to run the client without that tool.
    let closed_script_tool = iter_denials().find(|(tool, verdict)| {
        matches!(verdict, Verdict::NeedsExactGrant | Verdict::NoGrant)
            && tool.identity.class == ExecutionClass::Script
    });
    if let Some((tool, _)) = closed_script_tool {
        let name = quote_escaped(tool.name());
        let message = if tool.identity.script_runtime.is_some() {
            format!(
                "the client runs tools from scripts through {name}, which is not on the allow \
                 list; have the operator add {name} to `allow` (each call in a script still needs \
                 its own grant) or to `deny` (the client then runs without it)"
            )
        } else {
            format!(
                "the client runs tools from scripts through {name}, whose calls the gateway cannot \
                 check; turn the client's code mode off, or have the operator add {name} to \
                 `allow` (its scripts then run unchecked) or to `deny` (the client then runs \
                 without it)"
            )
        };
        return Err(Refusal::new(ErrorCode::ToolDenied, message));
    }
    let has_only_removed_provider_tools = !resolver.has_tools()
        && iter_denials().all(|(tool, _)| {
            matches!(tool.identity.class, ExecutionClass::Provider | ExecutionClass::Unknown)
        });
    if has_only_removed_provider_tools && let Some((tool, _)) = iter_denials().next() {
        let name = quote_escaped(tool.name());
        let message = format!(
            "the request has only tools that the provider runs, such as {name}, and the gateway's \
             policy denies them; ask the operator to allow {name}, or send the request without it"
        );
        return Err(Refusal::new(ErrorCode::ToolDenied, message));
    }
    Ok(())
}
