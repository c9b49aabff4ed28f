//! Applies the policy to the tool calls inside a client's script tool.
//!
//! Codex and opencode 2 run tools from JavaScript that the model writes. `analysis` finds the calls
//! in a script, and this module checks each like a direct call. If all are allowed, `wrapper`
//! builds the script that the client receives, in which no other call is possible.

mod analysis;
mod literal;
mod name_filter;
#[cfg(all(test, feature = "code-mode"))]
mod tests;
mod wrapper;

use super::identity::ScriptRuntime;
use super::subject::Subject;
use super::{Access, Authorization, Checker, Decision, Granted, ToolIdentity, Verdict};
use crate::escape::quote_escaped;
use crate::json::{self, Object};
use analysis::{Analysis, CallSite, Callee};
use wrapper::{Binding, Wrapper};

/// The result of checking a script.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScriptDecision {
    /// The decision on the script as a whole. It is denied if any of its calls is.
    pub decision: Decision,
    /// The calls in the script, in source order.
    pub calls: Vec<NestedCall>,
    /// The script to run instead. `None` if it is denied, or if the policy restricts nothing.
    pub wrapped_source: Option<String>,
}

/// One call expression in a script. The client can evaluate it any number of times.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NestedCall {
    /// The tool's name: `mcp__S__T` in Codex and `S_T` in opencode, where `fetch` is `webfetch`.
    pub tool: String,
    /// The arguments as JSON text, or `None` if the script computes them.
    pub arguments: Option<String>,
    /// The decision on this call.
    pub decision: Decision,
}

impl Access {
    /// Checks every tool call in the script `source`. It does not check the script tool itself.
    ///
    /// ```
    /// use tower_toolgate::access::{Access, Policy, ScriptRuntime};
    ///
    /// let access = Access::new(Policy::allow_all().deny(["*_delete_*"]), None)?;
    /// let is_allowed =
    ///     |source| access.decide_script(ScriptRuntime::Codex, source).decision.verdict.is_allowed();
    ///
    /// assert!(is_allowed("text(await tools.mcp__tracker__get_issue({ id: 7 }))"));
    /// assert!(!is_allowed("await tools.mcp__tracker__delete_issue({ id: 7 })"));
    /// assert!(!is_allowed("await tools[ALL_TOOLS[0].name]({ id: 7 })"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn decide_script(&self, runtime: ScriptRuntime, source: &str) -> ScriptDecision {
        let analysis = match analysis::analyze_script(runtime, source) {
            Ok(analysis) => analysis,
            Err(error) => {
                let explanation = format!("The script was not run: {error}.");
                let decision = self.reject_script(error.get_summary(), explanation);
                return ScriptDecision { decision, calls: Vec::new(), wrapped_source: None };
            }
        };
        let mut calls = Vec::new();
        let mut bindings = Vec::new();
        for site in &analysis.call_sites {
            let identity = identify_callee(runtime, &site.callee);
            let needs_literal = self.has_authorizer || self.has_call_rules(&identity);
            wrapper::add_binding(&mut bindings, site, needs_literal);
            calls.push(self.decide_nested_call(identity, site, needs_literal));
        }
        let decision = self.combine_decisions(&analysis, &calls);
        let wrapped_source = (self.is_restrictive() && decision.verdict.is_allowed())
            .then(|| self.build_wrapper(runtime, &analysis, &bindings).wrap_script(source));
        ScriptDecision { decision, calls, wrapped_source }
    }

    /// Checks a call to a script tool and the calls in its script. `arguments` is JSON text.
    ///
    /// `build_call` receives the input that the client must get in place of the model's, if any:
    /// free text for Codex, and JSON text for opencode.
    pub(crate) fn authorize_script_call<T>(
        &self,
        identity: &ToolIdentity,
        runtime: ScriptRuntime,
        arguments: &str,
        build_call: impl FnOnce(Option<String>) -> T,
    ) -> (Authorization<T>, Vec<NestedCall>) {
        let Authorization { verdict, would_deny, result } =
            self.authorize_outer_call(identity, arguments, ());
        let has_rules = self.is_restrictive() || self.rules.with_unenforced.is_some();
        if result.is_err() || !has_rules {
            let result = result.map(|_| Granted(build_call(None)));
            return (Authorization { verdict, would_deny, result }, Vec::new());
        }
        let ScriptDecision { decision, calls, wrapped_source } =
            match extract_source(runtime, arguments) {
                Ok(source) => self.decide_script(runtime, &source),
                Err(error) => {
                    let explanation = format!("The script was not run: {error}.");
                    let decision = self.reject_script("the input is malformed", explanation);
                    ScriptDecision { decision, calls: Vec::new(), wrapped_source: None }
                }
            };
        let result = match decision.explanation {
            Some(explanation) => Err(explanation),
            None => Ok(Granted(build_call(wrapped_source.map(|text| encode_input(runtime, text))))),
        };
        // A denial is reported once: on the nested call if it has one, else on the script tool.
        let authorization = match (calls.is_empty(), &result) {
            (true, Err(_)) => Authorization { verdict: decision.verdict, would_deny: None, result },
            (true, Ok(_)) => {
                Authorization { verdict, would_deny: would_deny.or(decision.would_deny), result }
            }
            (false, _) => Authorization { verdict, would_deny, result },
        };
        (authorization, calls)
    }

    /// Returns one decision for a call to a script tool and the calls in its script.
    pub(super) fn decide_script_call(
        &self,
        identity: ToolIdentity,
        runtime: ScriptRuntime,
        arguments: &str,
    ) -> Decision {
        let identity = ToolIdentity { script_runtime: Some(runtime), ..identity };
        let (authorization, calls) =
            self.authorize_script_call(&identity, runtime, arguments, drop);
        let decisions = || calls.iter().map(|call| &call.decision);
        let denied_call = decisions().find(|decision| !decision.verdict.is_allowed());
        Decision {
            verdict: denied_call.map_or(authorization.verdict, |denial| denial.verdict.clone()),
            would_deny: authorization
                .would_deny
                .or_else(|| decisions().find_map(|decision| decision.would_deny.clone())),
            explanation: authorization.result.err(),
        }
    }

    fn decide_nested_call(
        &self,
        identity: ToolIdentity,
        site: &CallSite,
        needs_literal: bool,
    ) -> NestedCall {
        let arguments = get_checked_arguments(site);
        let decision = match &arguments {
            Some(arguments) => {
                let Authorization { verdict, would_deny, result } =
                    self.authorize_call(&identity, arguments, ());
                Decision { verdict, would_deny, explanation: result.err() }
            }
            None => self.decide_computed_arguments(&identity, needs_literal),
        };
        NestedCall { tool: identity.name, arguments, decision }
    }

    fn decide_computed_arguments(&self, identity: &ToolIdentity, needs_literal: bool) -> Decision {
        const SUMMARY: &str = "the arguments of a call are computed";
        let subject = Subject::for_definition(identity, &self.policy.client_tools);
        let verdict = match self.check_enforced(|checker| checker.check_tool(&subject)) {
            Ok(verdict) => verdict,
            Err(denial) => {
                let explanation = Some(denial.format_explanation(&identity.name));
                return Decision { verdict: denial.verdict, would_deny: None, explanation };
            }
        };
        if needs_literal {
            let explanation = format!(
                "{} was not run: the gateway checks its arguments first, so they must be literal. \
                 Write the values out, with no variables, `${{...}}` or spread. If a value comes \
                 from another call, print it and use it in the next script.",
                quote_escaped(&identity.name)
            );
            return self.reject_script(SUMMARY, explanation);
        }
        let would_deny = self.rules.with_unenforced.as_ref().and_then(|rule_sets| {
            let checker = Checker { rule_sets, ..self.get_checker() };
            match checker.check_tool(&subject) {
                Ok(_) => checker.has_call_rules(&subject).then_some(Verdict::Script(SUMMARY)),
                Err(denial) => Some(denial.verdict),
            }
        });
        Decision { verdict, would_deny, explanation: None }
    }

    /// Returns the first denial among `calls`, or an allowing decision if there is none.
    fn combine_decisions(&self, analysis: &Analysis, calls: &[NestedCall]) -> Decision {
        for (site, call) in analysis.call_sites.iter().zip(calls) {
            if let Some(explanation) = &call.decision.explanation {
                let text = format!("No part of the script ran. Line {}: {explanation}", site.line);
                return Decision { explanation: Some(text), ..call.decision.clone() };
            }
        }
        let verdict = if self.is_restrictive() { Verdict::NotDenied } else { Verdict::Open };
        let would_deny = calls.iter().find_map(|call| call.decision.would_deny.clone());
        Decision { verdict, would_deny, explanation: None }
    }

    /// Returns the decision on a script that cannot be checked. Only enforced rules deny it.
    fn reject_script(&self, summary: &'static str, explanation: String) -> Decision {
        let verdict = Verdict::Script(summary);
        if self.is_restrictive() {
            return Decision { verdict, would_deny: None, explanation: Some(explanation) };
        }
        let would_deny = self.rules.with_unenforced.is_some().then_some(verdict);
        Decision { verdict: Verdict::Open, would_deny, explanation: None }
    }

    fn build_wrapper<'a>(
        &self,
        runtime: ScriptRuntime,
        analysis: &Analysis,
        bindings: &'a [Binding],
    ) -> Wrapper<'a> {
        Wrapper {
            runtime,
            bindings,
            // An approval can be a person's, and a loop must not multiply it.
            is_single_use: self.has_authorizer,
            name_filter: analysis.reads_catalog.then(|| name_filter::serialize_name_filter(self)),
            final_expression_offset: analysis.final_expression_offset,
        }
    }
}

fn identify_callee(runtime: ScriptRuntime, callee: &Callee) -> ToolIdentity {
    let Callee::Tool(path) = callee else {
        // opencode applies its own `webfetch` permission to `fetch` too.
        return ToolIdentity::new("webfetch");
    };
    // opencode reads `tools["a.b"]` as `tools.a.b`.
    let dotted_path = path.join(".");
    match (runtime, dotted_path.split_once('.')) {
        (ScriptRuntime::Opencode, Some((server, tool))) => {
            let tool = tool.replace('.', "_");
            let aliases = vec![format!("mcp__{server}__{tool}")];
            ToolIdentity { aliases, ..ToolIdentity::new(format!("{server}_{tool}")) }
        }
        _ => ToolIdentity::new(dotted_path),
    }
}

/// Returns the JSON arguments that rules are checked against, or `None` if they are not known.
fn get_checked_arguments(site: &CallSite) -> Option<String> {
    match (&site.callee, site.arguments.as_deref()?) {
        (Callee::Tool(_), []) => Some("{}".to_owned()),
        (Callee::Tool(_), [input]) => Some(input.clone()),
        (Callee::Fetch, [url]) => Some(format!(r#"{{"url":{url}}}"#)),
        (Callee::Fetch, [url, options]) => Some(format!(r#"{{"url":{url},"options":{options}}}"#)),
        _ => None,
    }
}

fn extract_source(runtime: ScriptRuntime, arguments: &str) -> json::Result<String> {
    match runtime {
        ScriptRuntime::Codex => Ok(json::parse_string(arguments)?.into()),
        ScriptRuntime::Opencode => Ok(Object::parse(arguments)?.require_string("code")?.into()),
    }
}

fn encode_input(runtime: ScriptRuntime, source: String) -> String {
    match runtime {
        ScriptRuntime::Codex => source,
        ScriptRuntime::Opencode => format!(r#"{{"code":{}}}"#, json::quote(&source)),
    }
}
