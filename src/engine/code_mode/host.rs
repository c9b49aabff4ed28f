//! Runs a job in the script sandbox, with the granted tools of its request.

use std::sync::{Arc, Mutex};

use super::job::{CompletedCall, RequestedCall, ScriptJob, ScriptOutcome, ScriptResult};
use crate::engine::calls::{CallDecision, validation};
use crate::engine::record::SyntheticResult;
use crate::engine::tools::resolver::ToolResolver;
use crate::escape::quote_escaped;
use crate::json;
use crate::protocol::types::{Tool, ToolKind};
use crate::script::{self, Call, Finished, Host, Outcome, Runner};

/// A script that catches denials in a loop must not fill the audit log.
const MAX_RECORDED_DENIALS: usize = 64;

/// Runs scripts with the host's runner, or else on threads of this process.
#[derive(Clone, Default)]
pub(crate) struct ScriptRunner {
    host_runner: Option<Arc<dyn Runner>>,
}

/// The tools that a script can see and call.
struct ScriptHost {
    resolver: Arc<ToolResolver>,
    denials: Mutex<Vec<CallDecision>>,
}

impl ScriptRunner {
    pub(crate) fn new(host_runner: impl Runner) -> Self {
        Self { host_runner: Some(Arc::new(host_runner)) }
    }

    /// Blocks until the script finishes or waits for calls.
    pub(crate) fn run_job(&self, job: ScriptJob) -> ScriptResult {
        let batches: Vec<Vec<_>> = (job.completed_batches.into_iter())
            .map(|batch| batch.into_iter().map(convert_completed_call).collect())
            .collect();
        let host = Arc::new(ScriptHost { resolver: job.resolver, denials: Mutex::default() });
        let limits = (&job.limits).into();
        let outcome = match &self.host_runner {
            Some(runner) => runner.run(&job.code, host.clone(), &batches, limits),
            None => script::run(&job.code, host.clone(), &batches, limits),
        };
        let outcome = match outcome {
            Outcome::Calls(calls) => ScriptOutcome::PendingCalls(
                (calls.into_iter())
                    .map(|call| RequestedCall { name: call.name, arguments: call.arguments })
                    .collect(),
            ),
            Outcome::Done { text, is_error } => ScriptOutcome::Finished(SyntheticResult {
                text,
                is_error,
                ..SyntheticResult::default()
            }),
        };
        let denials = host.denials.lock().map_or_default(|denials| denials.clone());
        ScriptResult { outcome, denials }
    }
}

impl ScriptHost {
    fn get_callable_tool(&self, name: &str) -> Option<&Tool> {
        let (_, tool) = self.resolver.get_usable_by_name(name)?;
        (tool.kind == ToolKind::Function).then_some(tool)
    }

    fn record_denial(&self, decision: CallDecision) {
        if let Ok(mut denials) = self.denials.lock()
            && denials.len() < MAX_RECORDED_DENIALS
        {
            denials.push(decision);
        }
    }
}

impl Host for ScriptHost {
    fn tools(&self) -> Vec<(String, String)> {
        let granted_tools = self.resolver.plan.iter_granted();
        granted_tools
            .filter_map(|(_, tool)| self.get_callable_tool(tool.name()))
            .map(|tool| (tool.name().to_owned(), decode_description(tool)))
            .collect()
    }

    fn has(&self, name: &str) -> bool {
        self.get_callable_tool(name).is_some()
    }

    fn describe(&self, name: &str) -> Option<String> {
        let tool = self.get_callable_tool(name)?;
        Some(script::declaration(name, &decode_description(tool), tool.schema()))
    }

    /// This check only informs the script. Each call is authorized again before it is released.
    fn check(&self, name: &str, arguments: &str) -> Result<(), String> {
        let Some((_, entry)) = self.resolver.plan.catalog.get_by_name(name) else {
            return Err(format!("There is no tool named {}.", quote_escaped(name)));
        };
        let authorization =
            self.resolver.access.authorize_call(&entry.tool.identity, arguments, ());
        if let Err(message) = authorization.result {
            self.record_denial(CallDecision {
                tool: name.to_owned(),
                arguments: arguments.to_owned(),
                verdict: authorization.verdict,
                would_deny: authorization.would_deny,
            });
            return Err(message);
        }
        let validation = match self.get_callable_tool(name) {
            Some(tool) => validation::validate_arguments(&self.resolver.cache, tool, arguments),
            None => Err("a script cannot call it".to_owned()),
        };
        validation.map_err(|cause| format!("{} was not run: {cause}.", quote_escaped(name)))
    }
}

fn convert_completed_call(CompletedCall { call, output, is_error }: CompletedCall) -> Finished {
    Finished { call: Call { name: call.name, arguments: call.arguments }, output, is_error }
}

fn decode_description(tool: &Tool) -> String {
    json::parse_string(tool.description()).unwrap_or_default().into_owned()
}
