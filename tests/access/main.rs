//! Tests of verdicts, through the public `Access` API alone.

mod helpers;

mod argument_rules;
#[cfg(all(feature = "agent-rules", unix))]
mod bash_differential;
mod client_tools;
#[cfg(feature = "agent-rules")]
mod file_rules;
#[cfg(feature = "agent-rules")]
mod indirect_paths;
mod rule_sets;
#[cfg(feature = "agent-rules")]
mod shell_rules;
#[cfg(feature = "agent-rules")]
mod web_rules;
