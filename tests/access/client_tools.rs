//! Rules that are written for one client's spelling of a tool apply to every client's.

use serde_json::json;
use tower_toolgate::access::{
    ArgumentRule, ClientTool, ClientToolKind, InvalidRule, Policy, Verdict,
};

use crate::helpers::{assert_calls, build_access};

#[track_caller]
fn assert_tools(policy: Policy, allowed: &[&str], denied: &[&str]) {
    let access = build_access(policy);
    for (names, expected) in [(allowed, true), (denied, false)] {
        for name in names {
            assert_eq!(access.tool(name).is_allowed(), expected, "{name}");
        }
    }
}

#[test]
fn denial_of_a_standard_tool_covers_its_equivalents() {
    let shells = ["bash", "exec_command", "write_stdin", "run_shell_command", "shell", "Monitor"];
    assert_tools(Policy::allow_all().deny(["Bash"]), &["Read", "mcp__ci__shell"], &shells);
    assert_tools(Policy::allow_all().deny(["Read"]), &["write_file"], &["read_file", "view_image"]);
    assert_tools(Policy::allow_all().deny(["Edit"]), &["write"], &["replace", "apply_patch"]);
    assert_tools(Policy::allow_all().deny(["Grep"]), &["glob"], &["grep_search"]);
}

#[test]
fn allow_pattern_stays_exact() {
    let policy = Policy::allow_all().allow(["Bash", "mcp__db__*"]);
    assert_tools(
        policy,
        &["Bash"],
        &["exec_command", "functions.Bash", "mcp_db_query", "db_query"],
    );
}

#[test]
fn denial_covers_names_with_a_call_prefix() {
    let denied = ["functions.Bash", "Functions.functions.bash", "default_api:mcp_db_query"];
    assert_tools(Policy::allow_all().deny(["Bash", "mcp__db__*"]), &["functions.Read"], &denied);
}

#[test]
fn server_denial_covers_every_spelling() {
    let spellings = ["mcp__db__query", "mcp_db_query", "db_query", "db.query", "tools.db.query"];
    let others = ["mcp__db_replica__query", "mcp_dbx_query", "query_db"];
    assert_tools(Policy::allow_all().disable_server("db"), &others, &spellings);
    for pattern in ["mcp__db__*", "mcp__db__query", "mcp__d?__query"] {
        assert_tools(Policy::allow_all().deny([pattern]), &others, &spellings);
    }
}

#[test]
fn server_denial_does_not_cover_builtin_tools() {
    assert_tools(Policy::allow_all().deny(["mcp__*__*"]), &["save_note"], &["mcp_db_query"]);
    assert_tools(Policy::allow_all().deny(["mcp__web__*"]), &["web_fetch"], &["web_crawl"]);
}

#[test]
fn argument_rule_uses_the_argument_name_of_each_client() {
    let policy = Policy::allow_all()
        .argument_rule(ArgumentRule::under("Read", "/file_path", "/work").unwrap())
        .argument_rule(ArgumentRule::under("Edit", "/file_path", "/work").unwrap());
    let list_calls = |path: &str| {
        let patch =
            format!("*** Begin Patch\n*** Add File: /work/b\n+x\n*** Delete File: {path}\n");
        [
            ("Read", json!({"file_path": path})),
            ("read", json!({"filePath": path})),
            ("read", json!({"path": path})),
            ("read_file", json!({"file_path": path})),
            ("view_image", json!({"path": path})),
            ("NotebookEdit", json!({"notebook_path": path})),
            ("apply_patch", json!(patch)),
            ("patch", json!({"patchText": patch})),
        ]
    };
    let access = build_access(policy);
    assert_calls(&access, &list_calls("/work/a"), &list_calls("/srv/a"));
    let two_spellings = json!({"path": "/work/a", "filePath": "/srv/a"});
    assert_calls(&access, &[], &[("read", two_spellings), ("read", json!({}))]);
}

#[test]
fn command_rule_ignores_calls_that_run_nothing() {
    let rule = ArgumentRule::allow("Bash", "/command", "^ls$").unwrap();
    assert_calls(
        &build_access(Policy::allow_all().argument_rule(rule)),
        &[("exec_command", json!({"cmd": "ls"})), ("write_stdin", json!({"chars": ""}))],
        &[("exec_command", json!({"cmd": "id"})), ("write_stdin", json!({"chars": "id\n"}))],
    );
}

#[test]
fn operator_row_extends_the_table() {
    let terminal = ClientTool::new("terminal", ClientToolKind::Shell, ["/line"]).unwrap();
    let runner = ClientTool::new("run_js", ClientToolKind::Script, [""; 0]).unwrap();
    let rule = ArgumentRule::deny("Bash", "/command", "rm").unwrap();
    let policy = Policy::allow_all().client_tool(terminal).client_tool(runner).argument_rule(rule);
    let access = build_access(policy);
    assert_calls(
        &access,
        &[("terminal", json!({"line": "ls"}))],
        &[("terminal", json!({"line": "rm"}))],
    );
    assert_eq!(access.tool("run_js"), Verdict::NeedsExactGrant);

    let without_pointer = ClientTool::new("load", ClientToolKind::Read, [""; 0]);
    assert!(matches!(without_pointer, Err(InvalidRule::MissingPointer(_))));
}

#[test]
fn denial_of_a_server_name_covers_its_tools() {
    let denied = ["mcp__db__query", "mcp_db_query"];
    assert_tools(Policy::allow_all().deny(["mcp__db"]), &["mcp__db_replica__query"], &denied);
}

#[test]
fn resources_of_a_denied_server_are_denied() {
    let list_calls = |server: &str| {
        ["ReadMcpResourceTool", "read_mcp_resource", "list_mcp_resources"]
            .map(|tool| (tool, json!({"server": server, "uri": "table://a"})))
    };
    let base_policy = Policy::allow_all().deny(["mcp__wiki__edit"]);
    for policy in [base_policy.clone().disable_server("db"), base_policy.deny(["mcp__db__*"])] {
        assert_calls(&build_access(policy), &list_calls("wiki"), &list_calls("db"));
    }
}

#[test]
fn under_rule_applies_to_the_percent_decoded_path() {
    let rule = ArgumentRule::under("Read", "/file_path", "/work").unwrap();
    assert_calls(
        &build_access(Policy::allow_all().argument_rule(rule)),
        &[("read_file", json!({"file_path": "/work/a%20b"}))],
        &[("read_file", json!({"file_path": "/work/%2e%2e/srv"}))],
    );
}

#[test]
fn deny_entry_with_an_argument_in_parentheses_is_an_error() {
    let parse_policy =
        |entry| serde_json::from_value::<Policy>(json!({"policy": {"deny": [entry]}}));
    let error = parse_policy("Bash(git push:*)").unwrap_err().to_string();
    assert!(error.contains("`shell.deny`"), "{error}");
    assert!(parse_policy("Bash").is_ok());
}
