//! `toolgate verify`.

use std::process::Output;

use rstest::rstest;
use serde_json::{Value, json};

use crate::harness::{TestDirectory, assert_contains};

const CONFIG: &str = r#"
[policy]
deny = ["*_delete_*"]
[[policy.arguments]]
tool = "Read"
pointer = "/file_path"
under = "/work"
[accounts.ci]
allow = ["Read", "mcp__git__*", "exec"]
[accounts.dev]
"#;

const GROUP_CONFIG: &str = r#"
[groups.interns]
deny = ["mcp__db__query"]
[groups.sandboxed]
enforce = true
files = { under = ["/work"], deny = ["**/.env"], except = [], read_only = true }
shell = { allow = ["git"], deny = ["git push -f"] }
web = { allow = ["docs.rs"], deny = ["example.com"] }
[accounts.alice]
groups = ["interns"]
[accounts.bob]
groups = ["sandboxed"]
"#;

const JWT: &str = r#"
[auth.jwt]
issuer = "https://login.example.com"
audience = "toolgate"
jwks_url = "https://login.example.com/keys"
groups_claim = "groups"
"#;

fn build_tools() -> Value {
    let build_function = |name: &str, parameter: &str| {
        let schema =
            json!({"properties": {parameter: {"type": "string"}}, "required": [parameter]});
        json!({"name": name, "parameters": schema})
    };
    json!([
        build_function("Bash", "command"),
        build_function("Read", "file_path"),
        build_function("mcp__git__get_issue", "id"),
        build_function("mcp__git__delete_repo", "id"),
        build_function("mcp__db__query", "sql"),
        {"type": "custom", "name": "exec"},
        {"type": "web_search_20250305", "name": "web_search"},
    ])
}

fn run_verify(old_config: &str, new_config: &str, options: &str) -> Output {
    let directory = TestDirectory::new();
    directory.write("old.toml", old_config).write("new.toml", new_config);
    directory.write("tools.json", build_tools().to_string());
    directory
        .run(&format!("verify --config new.toml --against old.toml --tools tools.json {options}"))
}

/// Returns the entries of the list at `key` in the JSON output, each as its `fields` joined by
/// spaces. Asserts that the exit status is 1 if there are any, and 0 otherwise.
fn extract_findings(output: &Output, key: &str, fields: &[&str]) -> Vec<String> {
    let findings: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let format_entry = |entry: &Value| {
        let values: Vec<_> =
            fields.iter().map(|field| entry[field].as_str().unwrap_or("-")).collect();
        values.join(" ")
    };
    let entries: Vec<_> = findings[key].as_array().unwrap().iter().map(format_entry).collect();
    assert_eq!(
        output.status.code(),
        Some(i32::from(!entries.is_empty())),
        "{}",
        findings["breaches"]
    );
    entries
}

fn find_widenings(old_config: &str, new_config: &str) -> Vec<String> {
    extract_findings(
        &run_verify(old_config, new_config, "--json"),
        "widened",
        &["account", "subject"],
    )
}

/// Returns the text output for an unchanged `config`, with each run of whitespace as one space.
fn get_passing_output(config: &str) -> String {
    let output = run_verify(config, config, "");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_very_large_catalog_is_distributed_over_the_routes_and_the_output_says_so() {
    let directory = TestDirectory::new();
    let build_tool = |index| json!({"name": format!("tool_{index}"), "parameters": {}});
    directory.write("tools.json", Value::from_iter((0..1100).map(build_tool)).to_string());
    directory.write("toolgate.toml", "[policy]\ndeny = [\"tool_7\"]");
    let output = directory.run("verify --config toolgate.toml --tools tools.json");
    assert!(output.status.success(), "{output:?}");
    assert_contains(&String::from_utf8(output.stdout).unwrap(), &["only some routes", "P4 hold"]);
    assert!(!get_passing_output(CONFIG).contains("only some routes"));
}

#[test]
fn table_shows_each_verdict_and_warns_of_a_script_tool() {
    assert_contains(
        &get_passing_output(CONFIG),
        &[
            "TOOL ci dev",
            "Read yes, within argument rules yes, within argument rules",
            "exec yes no: a script tool",
            "mcp__db__query no: not on the allow list yes",
            "web_search no: not on the allow list yes",
            "warning: ci may use exec, a script tool",
            "P1 to P4 hold",
            "Nothing has widened.",
        ],
    );
}

#[test]
fn table_shows_groups_and_rules_on_calls() {
    assert_contains(
        &get_passing_output(&format!("{GROUP_CONFIG}{JWT}")),
        &[
            "TOOL alice bob (no group) group:interns group:sandboxed",
            "Bash yes yes, within rules on calls yes yes yes, within rules on calls",
            "git push -f",
            "P1 to P4 hold",
        ],
    );
}

#[rstest]
#[case("mode = 'code'")]
#[case("threshold = 1")]
#[case("on_demand = ['*']\nsearch = 'gateway'\ndelivery = 'inline'")]
fn promises_hold_in_every_mode_and_delivery(#[case] loading: &str) {
    let output = get_passing_output(&format!("{CONFIG}[loading]\n{loading}"));
    assert_contains(&output, &["P1 to P4 hold"]);
}

#[test]
fn unreachable_tool_is_a_breach() {
    // The model can reach these tools only from a script, which fails for lack of memory.
    let config = format!("{CONFIG}[loading]\nmode = 'code'\n[limits]\nscript_memory_bytes = 1024");
    let output = run_verify(CONFIG, &config, "--json");
    let breaches = extract_findings(&output, "breaches", &["promise", "account", "tool"]);
    assert_contains(&breaches.join("\n"), &["P4 ci mcp__git__get_issue", "P4 dev mcp__db__query"]);
}

#[rstest]
#[case::denial(
    "*_delete_*",
    "*_erase_*",
    &["ci mcp__git__delete_repo", "dev mcp__git__delete_repo", "dev *_delete_*"]
)]
#[case::argument_rule("/work", "/", &["ci Read", "dev Read"])]
#[case::grant("\"exec\"]", "\"exec\", \"web_search\", \"https://*\"]", &["ci web_search", "ci https://*"])]
#[case::account("[accounts.dev]", "[accounts.new]\nallow = ['Read']", &["new Read"])]
#[case::route("[policy]", "[policy]\nexempt_routes = ['/b']", &["- the route /b"])]
#[case::narrower("\"mcp__git__*\", ", "", &[])]
fn widening_of_a_tool_rule_is_found(
    #[case] from: &str,
    #[case] to: &str,
    #[case] expected: &[&str],
) {
    assert_eq!(find_widenings(CONFIG, &CONFIG.replace(from, to)), expected);
}

#[rstest]
#[case::membership("groups = [\"interns\"]", "", "alice mcp__db__query")]
#[case::enforce("[groups.interns]", "[groups.interns]\nenforce = false", "alice mcp__db__query")]
#[case::enforce_shell("enforce = true", "enforce = false", "bob shell.deny")]
#[case::under("[\"/work\"]", "[\"/work\", \"/etc\"]", "bob files.under")]
#[case::except("except = []", "except = [\"/work/.env\"]", "bob files.deny")]
#[case::read_only("read_only = true", "read_only = false", "bob files.read_only")]
#[case::shell_allow("[\"git\"]", "[\"git\", \"sh\"]", "bob shell.allow")]
#[case::web_allow("[\"docs.rs\"]", "[\"docs.rs\", \"*.rs\"]", "bob web.allow")]
#[case::web_deny("[\"example.com\"]", "[]", "bob web.deny")]
fn widening_of_a_group_is_found(#[case] from: &str, #[case] to: &str, #[case] expected: &str) {
    let widenings = find_widenings(GROUP_CONFIG, &GROUP_CONFIG.replace(from, to));
    assert!(widenings.iter().any(|widening| widening == expected), "{widenings:?}");
}

#[test]
fn stricter_group_is_no_widening() {
    let config = GROUP_CONFIG.replace("[\"git push -f\"]", "[\"git push -f\", \"rm\"]");
    assert_eq!(find_widenings(GROUP_CONFIG, &config), [""; 0]);
}

#[rstest]
#[case::overlapping_wildcards(
    "policy = { allow = ['*_row'], deny = ['drop_*'] }",
    "policy = { allow = ['*_row'] }",
    "- deny"
)]
#[case::grant_by_type(
    "policy.deny = ['a']",
    "policy = { deny = ['a'], allow = ['*', 'https://*'] }",
    "- https://*"
)]
#[case::authorizer("authorizer.url = 'http://127.0.0.1:1/'", "", "- authorizer")]
fn widening_outside_the_tool_file_is_found(
    #[case] old_config: &str,
    #[case] new_config: &str,
    #[case] expected: &str,
) {
    assert_eq!(find_widenings(old_config, new_config), [expected]);
}

#[rstest]
#[case::removed_account("accounts.bob.deny = ['Bash']", "", "bob Bash")]
#[case::union_of_groups(
    "groups = { a = { allow = ['Read'] }, b = {} }",
    "groups = { a = { allow = ['Read'] }, b = { allow = ['Bash'] } }",
    "group:a+b Bash"
)]
fn widening_for_a_token_holder_is_found(
    #[case] old_config: &str,
    #[case] new_config: &str,
    #[case] expected: &str,
) {
    let widenings = find_widenings(&format!("{old_config}{JWT}"), &format!("{new_config}{JWT}"));
    assert!(widenings.iter().any(|widening| widening == expected), "{widenings:?}");
}
