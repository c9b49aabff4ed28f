//! Clients' tools are recognised by name and declared schema.

use serde_json::{Map, Value, json};
use tower_toolgate::Policy;
use tower_toolgate::access::ArgumentRule;

use crate::harness::*;

/// Declares `tool` with the required `parameters`, and returns whether the client gets the call.
fn is_call_released(policy: Policy, tool: &str, parameters: &[&str], arguments: Value) -> bool {
    let properties: Map<_, _> =
        parameters.iter().map(|name| (name.to_string(), json!({}))).collect();
    let schema = json!({"type": "object", "properties": properties, "required": parameters});
    let body = json!({"messages": [], "tools": [{"name": tool, "input_schema": schema}, {"name": "noop"}]});
    let call = json!({"type": "tool_use", "id": "toolu_1", "name": tool, "input": arguments});
    let reply = json!({"type": "message", "role": "assistant", "content": [call], "stop_reason": "tool_use"});
    let request = build_request(MESSAGES_PATH, body);
    let exchange = send_with_replies(&build_eager_layer(policy), request, &[&reply.to_string()]);
    exchange.body.contains("toolu_1")
}

#[test]
fn tool_with_another_schema_is_not_the_standard_tool() {
    let build_policy = || Policy::allow_all().deny(["Edit"]);
    assert!(!is_call_released(
        build_policy(),
        "replace",
        &["file_path"],
        json!({"file_path": "a"})
    ));
    assert!(is_call_released(build_policy(), "replace", &["text"], json!({"text": "a"})));
}

#[test]
fn argument_rule_follows_the_declared_spelling() {
    let rule = ArgumentRule::deny("Edit", "/new_string", "TODO").unwrap();
    let is_released = |text: &str| {
        let policy = Policy::allow_all().argument_rule(rule.clone());
        let arguments = json!({"filePath": "a", "newString": text});
        is_call_released(policy, "edit", &["filePath", "newString"], arguments)
    };
    assert!(is_released("done"));
    assert!(!is_released("TODO"));
}

#[cfg(feature = "agent-rules")]
#[test]
fn file_rules_apply_to_the_filesystem_server_and_not_to_remote_storage() {
    let files = tower_toolgate::access::FileRules::new().under(["/work"]).unwrap();
    let is_released = |parameters: &[&str], path: &str| {
        let policy = Policy::allow_all().files(files.clone());
        is_call_released(policy, "mcp__a__write_file", parameters, json!({"path": path}))
    };
    assert!(is_released(&["path", "content"], "/work/a"));
    assert!(!is_released(&["path", "content"], "/srv/a"));
    assert!(is_released(&["bucket", "path", "content"], "/srv/a"));
}

#[cfg(feature = "agent-rules")]
#[test]
fn undeclared_argument_does_not_replace_an_omitted_directory() {
    let files = tower_toolgate::access::FileRules::new().under(["/work"]).unwrap();
    let is_released = |arguments| {
        let policy = Policy::allow_all().files(files.clone());
        is_call_released(policy, "glob", &["pattern", "path"], arguments)
    };
    assert!(is_released(json!({"pattern": "*", "path": "/work"})));
    assert!(!is_released(json!({"pattern": "*", "dir_path": "/work"})));
}
