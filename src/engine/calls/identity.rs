//! Maps a call back to the client's declaration, which is what the policy's rules name.

use std::borrow::Cow;

use crate::access::{ExecutionClass, ToolIdentity};
use crate::audit::Style;
use crate::engine::record::LoadMethod;
use crate::engine::tools::loaded_tools::LoadedTools;
use crate::engine::tools::resolver::{ResolvedTool, ToolResolver};
use crate::json;
use crate::protocol::types::{Call, CallKind, ProtocolSpec, ToolKind, qualify_name};

pub(super) struct IdentifiedCall<'a> {
    /// `None` if the client never declared the tool.
    pub(super) declaration: Option<ResolvedTool<'a>>,
    /// What the verdict is about.
    pub(super) identity: Cow<'a, ToolIdentity>,
    /// The call under the name and the namespace that the client declared.
    pub(super) call: Call,
}

pub(super) fn identify_call<'a>(resolver: &'a ToolResolver, call: &Call) -> IdentifiedCall<'a> {
    let qualified_name = qualify_name(&call.namespace, &call.name);
    let has_tool_name = call.kind != CallKind::Builtin;
    let declaration = resolver.resolve_name(&call.namespace, &call.name).filter(|resolved| {
        let tool = &resolved.entry.tool;
        let is_remote = matches!(tool.kind, ToolKind::Server | ToolKind::ServerTools);
        !is_remote && (has_tool_name || tool.namespaces.is_empty())
    });
    let Some(resolved) = declaration else {
        // A client could run it as any tool that has this name, in any namespace or in none.
        let mut identity = ToolIdentity::new(qualified_name);
        identity.class = classify_undeclared_call(call);
        let namesakes = resolver.iter_by_wire_name(&call.name);
        identity.aliases.extend(namesakes.map(|tool| tool.entry.tool.name().to_owned()));
        identity.aliases.push(call.name.clone());
        return IdentifiedCall { declaration, identity: Cow::Owned(identity), call: call.clone() };
    };

    let tool = resolved.entry.tool;
    let mut identity = Cow::Borrowed(&tool.identity);
    if matches!(call.class, ExecutionClass::Script | ExecutionClass::Unknown)
        && identity.class != call.class
    {
        identity.to_mut().class = call.class;
    }
    // The provider puts a tool that a search loaded into a namespace of the tool's own name. If
    // that search is the client's, the client must send the namespace back.
    let is_deferred = resolved.index.is_some_and(|index| resolver.plan.is_deferred(index));
    let has_loaded_namespace =
        !is_deferred && tool.namespaces.is_empty() && call.namespace == call.name;
    let mut declared_call = call.clone();
    if tool.kind == ToolKind::Toolset {
        identity.to_mut().called_member = Some(call.name.as_str().into());
    }
    if tool.kind == ToolKind::Toolset || has_loaded_namespace {
        identity.to_mut().aliases.push(qualified_name);
    } else if has_tool_name && matches!(tool.kind, ToolKind::Function | ToolKind::Freeform) {
        declared_call.name.clone_from(&tool.wire_name);
        declared_call.namespace = tool.namespace().to_owned();
    } else {
        declared_call.namespace.clear();
    }
    IdentifiedCall { declaration, identity, call: declared_call }
}

/// A client can run `functions.execute` as its script tool, and nothing would wrap that script.
fn classify_undeclared_call(call: &Call) -> ExecutionClass {
    match (call.class, call.kind) {
        (ExecutionClass::Ordinary, CallKind::Freeform) => {
            ToolIdentity::from_call(&call.name, &json::quote(&call.arguments)).class
        }
        (ExecutionClass::Ordinary, _) => ToolIdentity::from_call(&call.name, &call.arguments).class,
        (class, _) => class,
    }
}

/// The namespace that the model left out of `call`, if the provider would reject a history that
/// has the call without it.
pub(in crate::engine) fn find_missing_namespace(
    call: &Call,
    resolver: &ToolResolver,
    loaded: &LoadedTools,
    spec: &ProtocolSpec,
) -> Option<String> {
    if !spec.supports_tool_search || spec.loads_by_name || !call.namespace.is_empty() {
        return None;
    }
    let resolved = resolver.resolve_name("", &call.name)?;
    let tool = resolved.entry.granted.filter(|tool| tool.wire_name == call.name)?;
    if !tool.namespace().is_empty() {
        return Some(tool.namespace().to_owned());
    }
    let index = resolved.index?;
    let is_loaded_by_search = resolver.plan.style == Style::Native
        && resolver.plan.is_deferred(index)
        && loaded.get_method(index) != Some(LoadMethod::Declared);
    is_loaded_by_search.then(|| call.name.clone())
}
