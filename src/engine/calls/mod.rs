//! Decides whether one tool call is released to the client or answered by the gateway.
//!
//! The verdict comes first, from the call and its declaration alone ([`identity`] and
//! [`crate::access`]). Load state is read after it, and can only withhold an allowed call.

mod authorization;
mod identity;
pub(crate) mod tool_search;
pub(crate) mod validation;
mod work;
mod wrapper;

pub(super) use identity::find_missing_namespace;
pub(super) use work::CallBudget;

use super::record::{LoadMethod, SyntheticResult};
use super::tools::loaded_tools::LoadedTools;
use super::tools::resolver::ResolvedTool;
use crate::access::{Granted, Verdict};
use crate::audit::Style;
use crate::escape::quote_escaped;
use crate::json::{self, Object};
use crate::protocol::types::{Call, CallKind, InjectedTool};
use authorization::authorize_with_nested_calls;
use identity::{IdentifiedCall, identify_call};
use tool_search::{SearchOutcome, ToolSearchHandler};

pub(super) struct CallResolver<'a> {
    pub(super) search: ToolSearchHandler<'a>,
    /// The tools that the model had been shown when it made the call.
    pub(super) shown_tools: &'a LoadedTools,
    /// The gateway can answer the call itself and ask the model again.
    pub(super) can_answer: bool,
}

/// The action for a call, and the verdicts that determined it.
pub(super) struct Resolution {
    pub(super) action: CallAction,
    /// Empty for a call to an injected tool. The calls in a client's script follow the call itself.
    pub(super) decisions: Vec<CallDecision>,
}

pub(super) enum CallAction {
    /// The client receives this call, once the host's authorizer has approved it.
    Release(Granted<Call>),
    /// The call is denied or must be corrected. The model receives this result, and the client
    /// does not receive the call.
    Answer(SyntheticResult),
    /// The call is a `ToolSearch` with this result.
    Search { result: SyntheticResult, has_matches: bool },
    /// The call is a `ToolScript` with this source code.
    RunScript(String),
}

/// The policy's verdict on one call.
#[derive(Debug, Clone)]
pub(crate) struct CallDecision {
    /// The tool, as the policy names it.
    pub(crate) tool: String,
    /// The arguments that the verdict is about, as JSON. `null` if a client's script computes them.
    pub(crate) arguments: String,
    pub(crate) verdict: Verdict,
    pub(crate) would_deny: Option<Verdict>,
}

/// How the model made a call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Invocation {
    Direct,
    /// Through `ToolCall`.
    Wrapped,
}

impl CallResolver<'_> {
    pub(super) fn resolve_call(&mut self, call: &Call) -> Resolution {
        let injected = &self.search.loader.resolver.plan.injected;
        if !self.can_answer {
            self.authorize_call(call, Invocation::Direct)
        } else if is_call_to(call, injected.search.as_ref()) {
            self.run_search(call)
        } else if is_call_to(call, injected.script.as_ref()) {
            Resolution { action: parse_script_call(call), decisions: Vec::new() }
        } else if is_call_to(call, injected.call.as_ref()) {
            match wrapper::unwrap_call(call) {
                Ok(inner) if is_call_to(&inner, injected.search.as_ref()) => {
                    self.run_search(&inner)
                }
                Ok(inner) => self.authorize_call(&inner, Invocation::Wrapped),
                Err(result) => {
                    Resolution { action: CallAction::Answer(result), decisions: Vec::new() }
                }
            }
        } else {
            self.authorize_call(call, Invocation::Direct)
        }
    }

    fn run_search(&mut self, call: &Call) -> Resolution {
        let SearchOutcome { result, has_matches } = self.search.run_search(&call.arguments);
        Resolution { action: CallAction::Search { result, has_matches }, decisions: Vec::new() }
    }

    fn authorize_call(&mut self, call: &Call, invocation: Invocation) -> Resolution {
        let resolver = self.search.loader.resolver;
        let IdentifiedCall { declaration, identity, call } = identify_call(resolver, call);
        let arguments = match call.kind {
            // Rules read JSON, in which free text is one string.
            CallKind::Freeform => json::quote(&call.arguments),
            CallKind::Function | CallKind::Builtin if call.arguments.trim().is_empty() => {
                "{}".to_owned()
            }
            CallKind::Function | CallKind::Builtin => call.arguments.clone(),
        };
        let (authorization, nested_decisions) =
            authorize_with_nested_calls(&resolver.access, &identity, &arguments, call);
        let correction =
            self.check_preconditions(declaration, &identity.name, &arguments, invocation);
        let action = match (correction, authorization.result) {
            (Some(result), _) => CallAction::Answer(result),
            (None, Ok(call)) => CallAction::Release(call),
            (None, Err(message)) => CallAction::Answer(SyntheticResult::error(message)),
        };
        let decision = CallDecision {
            tool: identity.into_owned().name,
            arguments,
            verdict: authorization.verdict,
            would_deny: authorization.would_deny,
        };
        let decisions = std::iter::once(decision).chain(nested_decisions).collect();
        Resolution { action, decisions }
    }

    /// The corrective result for a call that the model must make again, whatever its verdict.
    fn check_preconditions(
        &mut self,
        declaration: Option<ResolvedTool<'_>>,
        name: &str,
        arguments: &str,
        invocation: Invocation,
    ) -> Option<SyntheticResult> {
        let resolver = self.search.loader.resolver;
        let plan = &*resolver.plan;
        if plan.style == Style::Eager || !self.can_answer {
            return None;
        }
        let is_wrapped = invocation == Invocation::Wrapped;
        let Some(declaration) = declaration else {
            let is_unknown = is_wrapped || !plan.has_open_ended_tools;
            return is_unknown.then(|| self.search.report_unknown_tool(name));
        };
        let tool = declaration.entry.granted?;
        let reject = |cause: &str| {
            Some(SyntheticResult::error(format!("{} was not run: {cause}.", quote_escaped(name))))
        };
        let validate = || validation::validate_arguments(&resolver.cache, tool, arguments);

        let deferred_index = declaration.index.filter(|index| plan.is_deferred(*index));
        if (is_wrapped || deferred_index.is_some()) && resolver.get_usable(declaration).is_none() {
            return reject("it is not available now");
        }
        let load_method = deferred_index.and_then(|index| self.shown_tools.get_method(index));
        if let Some(index) = deferred_index
            && load_method.is_none()
        {
            if let Some(script) = &plan.injected.script {
                return reject(&format!("call it from {}", script.name));
            }
            // A server that ignores deferral shows the model every definition.
            if plan.style == Style::Hosted && validate().is_ok() {
                return None;
            }
            return Some(self.search.load_before_call(index, tool));
        }
        if is_wrapped && !tool.is_wrappable() {
            return reject("call it directly");
        }
        // The provider never had this schema, so it did not constrain the arguments.
        if is_wrapped || load_method == Some(LoadMethod::Inline) {
            return reject(&validate().err()?);
        }
        None
    }
}

/// Whether `call` is a call to the injected tool `tool`.
pub(super) fn is_call_to(call: &Call, tool: Option<&InjectedTool>) -> bool {
    call.namespace.is_empty() && tool.is_some_and(|tool| tool.name == call.name)
}

fn parse_script_call(call: &Call) -> CallAction {
    match Object::parse(&call.arguments).and_then(|arguments| arguments.require_string("code")) {
        Ok(code) => CallAction::RunScript(code.into()),
        Err(cause) => {
            CallAction::Answer(SyntheticResult::error(format!("The script did not run: {cause}.")))
        }
    }
}
