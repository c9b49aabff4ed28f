//! Asks `access` for the verdict on a call, and on the calls inside a client's script.

use super::CallDecision;
use crate::access::{Access, Authorization, ToolIdentity};
use crate::protocol::types::Call;

/// Checks `call`, whose `arguments` are JSON text. If it runs a script in a known runtime, the
/// granted call has the wrapped script, and the list has the decision on each call in the script.
pub(super) fn authorize_with_nested_calls(
    access: &Access,
    identity: &ToolIdentity,
    arguments: &str,
    call: Call,
) -> (Authorization<Call>, Vec<CallDecision>) {
    #[cfg(feature = "agent-rules")]
    if let Some(runtime) = identity.script_runtime {
        let replace_input = |input: Option<String>| match input {
            Some(arguments) => Call { arguments, ..call },
            None => call,
        };
        let (authorization, nested_calls) =
            access.authorize_script_call(identity, runtime, arguments, replace_input);
        let decisions = nested_calls.into_iter().map(|nested| CallDecision {
            tool: nested.tool,
            arguments: nested.arguments.unwrap_or_else(|| "null".to_owned()),
            verdict: nested.decision.verdict,
            would_deny: nested.decision.would_deny,
        });
        return (authorization, decisions.collect());
    }
    (access.authorize_call(identity, arguments, call), Vec::new())
}
