//! `toolgate check --tools`, and the formats of tool files.

use rstest::rstest;
use serde_json::{Value, json};

use crate::harness::*;
use crate::support::Endpoint;

const COMMAND: &str = "check --json --config c.toml --tools t.json";

fn run_check(config: impl AsRef<[u8]>, tools: impl AsRef<[u8]>) -> Value {
    TestDirectory::new().write("c.toml", config).write("t.json", tools).run_json(COMMAND)
}

/// Asserts that `tools` defines `Read` and [`GET_ISSUE`].
#[track_caller]
fn assert_tools_are_found(tools: &str) {
    let findings = run_check(format!("policy.allow = ['Read', 'absent', '{GET_ISSUE}']"), tools);
    let unmatched = findings["unmatched"].as_array().unwrap();
    let rules: Vec<_> = unmatched.iter().map(|each| &each["rule"]).collect();
    assert_eq!(rules, ["absent"], "{tools}");
}

fn build_namespace() -> Value {
    let member = json!({"type": "function", "name": "get_issue"});
    json!({"type": "namespace", "name": "mcp__tracker", "tools": [member]})
}

#[test]
fn tool_file_can_be_a_request_of_any_api() {
    for endpoint in Endpoint::EACH_API {
        let request = create_client(endpoint).build_request();
        assert_tools_are_found(str::from_utf8(request.body()).unwrap());
    }
}

#[test]
fn gemini_tool_config_is_not_read_as_a_tool() {
    let request = json!({
        "tools": [{"functionDeclarations": [{"name": "Read"}, {"name": GET_ISSUE}]}],
        "toolConfig": {"includeServerSideToolInvocations": true},
    });
    assert_tools_are_found(&request.to_string());
}

#[test]
fn tool_file_can_be_mcp_results() {
    let build_result = |name| json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": name, "inputSchema": {}}]}});
    assert_tools_are_found(&format!("{}\n{}", build_result("Read"), build_result(GET_ISSUE)));
}

#[test]
fn tool_file_can_be_a_codex_request() {
    let tools = json!([{"type": "function", "name": "Read"}, build_namespace()]);
    let input = json!([
        {"type": "additional_tools", "role": "developer", "tools": tools},
        {"role": "user", "content": "hello"},
    ]);
    assert_tools_are_found(&json!({"model": "gpt-5.4", "input": input}).to_string());
}

#[test]
fn tool_file_can_mix_apis_and_repeat_names() {
    let tools = json!([
        {"type": "web_search"},
        {"googleSearch": {}},
        {"name": "Read", "input_schema": {}},
        {"type": "function", "function": {"name": "Read", "description": "Another client's"}},
        build_namespace(),
    ]);
    assert_tools_are_found(&tools.to_string());
    let lines: Vec<_> = tools.as_array().unwrap().iter().map(Value::to_string).collect();
    assert_tools_are_found(&lines.join("\n"));
}

#[rstest]
#[case("[\n{\"name\":\"a\"},\n{\"title\":\"b\"}]", "t.json:3: expected a tool with a \"name\"")]
#[case("{\"name\":\"a\"}\n\n[\"a\"]", "t.json:3: expected a tool")]
#[case("[\n{\"name\":\"a\"},\n]", "t.json:3: cannot read the JSON")]
#[case::deep_nesting(&("[".repeat(100_000) + &"]".repeat(100_000)), "nested")]
#[case("{\"error\":{\"code\":401}}", "t.json:1: expected a tool")]
#[case(" ", "is empty")]
fn invalid_tool_file_is_reported(#[case] tools: &str, #[case] expected_message: &str) {
    let error = TestDirectory::new().write("c.toml", "").write("t.json", tools).run_error(COMMAND);
    assert_contains(&error, &[expected_message]);
}

fn encode_utf8(text: &str) -> Vec<u8> {
    text.into()
}

fn encode_with_bom_and_crlf(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").replace('\n', "\r\n").into()
}

fn encode_utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[rstest]
fn unmatched_rules_are_reported_in_every_encoding(
    #[values(encode_utf8, encode_with_bom_and_crlf, encode_utf16)] encode: fn(&str) -> Vec<u8>,
) {
    let config = r#"# Für alle
[servers.tracker]
enabled = false
[servers.trakcer]
enabled = false
[policy]
deny = ["READ", "mcp__tracker__get_isue", "provider:*", "Bash"]
[accounts.ci]
allow = ["read", "mcp__*"]
"#;
    let shell = json!({"name": "run_shell_command", "parameters": {"properties": {"command": {}}}});
    let tools = json!([{"name": "Read"}, {"name": GET_ISSUE}, shell]).to_string();
    assert_eq!(
        run_check(encode(config), encode(&tools))["unmatched"],
        json!([
            {"line": 4, "key": "servers", "rule": "trakcer", "nearest": null},
            {"line": 7, "key": "policy.deny", "rule": "mcp__tracker__get_isue", "nearest": GET_ISSUE},
            {"line": 9, "key": "accounts.ci.allow", "rule": "read", "nearest": "Read"},
        ])
    );
}

#[test]
fn latin1_file_is_reported_with_its_line() {
    let directory = TestDirectory::new();
    directory.write("c.toml", b"\n# F\xfcr alle");
    assert_contains(&directory.run_error("check --config c.toml"), &["c.toml:2:", "UTF-8"]);
}

#[test]
fn pointer_that_no_schema_has_is_reported() {
    let config = r#"policy.arguments = [
    { tool = "query", pointer = "/sql", deny = "DROP" },
    { tool = "query", pointer = "/statement", deny = "DROP" },
]"#;
    let tools = json!([{"name": "query", "inputSchema": {"properties": {"sql": {}}}}]);
    assert_eq!(
        run_check(config, tools.to_string())["unmatched_pointers"],
        json!([{"line": 3, "key": "policy.arguments", "tool": "query", "pointer": "/statement"}])
    );
}
