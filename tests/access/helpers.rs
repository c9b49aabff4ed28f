//! Assertions that the test modules share.

use serde_json::Value;
use tower_toolgate::access::{Access, Policy};

pub fn build_access(policy: Policy) -> Access {
    Access::new(policy, None).unwrap()
}

/// Asserts the verdict on each `(tool, arguments)` pair, and reports every mismatch at once.
#[track_caller]
pub fn assert_calls(access: &Access, allowed: &[(&str, Value)], denied: &[(&str, Value)]) {
    let mut mismatches = Vec::new();
    for (calls, expected) in [(allowed, true), (denied, false)] {
        for (tool, arguments) in calls {
            let decision = access.decide(tool, &arguments.to_string());
            if decision.verdict.is_allowed() != expected {
                mismatches.push(format!("{tool} {arguments}: {decision:?}"));
            }
        }
    }
    assert!(mismatches.is_empty(), "unexpected verdicts:\n{}", mismatches.join("\n"));
}

/// Returns the text that the model receives for a call that must be denied.
#[track_caller]
pub fn get_explanation(access: &Access, tool: &str, arguments: &Value) -> String {
    access.decide(tool, &arguments.to_string()).explanation.expect("the call was allowed")
}
