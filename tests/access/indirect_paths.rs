//! The `files` rules, on paths that a call names indirectly or that a client rewrites.

use serde_json::{Value, json};
use tower_toolgate::access::{Access, FileRules, Policy};

use crate::helpers::{assert_calls, build_access};

fn build_file_rules() -> FileRules {
    FileRules::new()
        .under(["/workspace"])
        .and_then(|rules| rules.deny([".env", ".env.*", ".ssh", "/workspace/a/keys"]))
        .and_then(|rules| rules.except([".env.example"]))
        .unwrap()
}

fn build_workspace_access() -> Access {
    build_access(
        Policy::allow_all().files(build_file_rules().working_directory("/workspace").unwrap()),
    )
}

fn build_calls(tool: &'static str, key: &str, values: &[&str]) -> Vec<(&'static str, Value)> {
    values.iter().map(|value| (tool, json!({key: value}))).collect()
}

#[track_caller]
fn assert_commands(rules: FileRules, allowed: &[&str], denied: &[&str]) {
    assert_calls(
        &build_access(Policy::allow_all().files(rules)),
        &build_calls("Bash", "command", allowed),
        &build_calls("Bash", "command", denied),
    );
}

#[test]
fn rules_apply_to_every_spelling_of_an_undeclared_tool_name() {
    let list_calls = |path: &str| {
        [
            ("BASH", json!({"command": format!("cat {path}")})),
            ("Exec-Command ", json!({"cmd": format!("cat {path}")})),
            ("READ", json!({"filePath": path})),
            ("Grep", json!({"pattern": "a", "include": path})),
            ("Apply_Patch", json!({"patchText": format!("*** Add File: {path}")})),
            ("mcp__fs__readTextFile", json!({"path": path})),
        ]
    };
    assert_calls(&build_workspace_access(), &list_calls("a"), &list_calls(".env"));
}

#[test]
fn absolute_deny_entry_applies_after_an_unknown_directory() {
    let entries = [
        "/home/ada/.aws",
        "/Users/*/.ssh",
        "/workspace/.env",
        "/workspace/config/prod.yml",
        "/var/log",
        "/srv/*",
        "/dev",
    ];
    let rules = FileRules::new().deny(entries).unwrap();
    let allowed = ["cat ~/notes", "cat $PWD/a", "git log", "npm run dev", "ls /* ../a"];
    let denied = [
        "cat ~/.aws/credentials",
        "cat ~ada/.aws/$name",
        "cat /home/$USER/.aws/credentials",
        "cat $HOME/.ssh/id",
        "cat \"$(pwd)/.env\"",
        "cat $PWD/../.env",
        "cat /*/.env",
        "cat .env",
        "git -C config diff prod.yml",
        "env -C config cat prod.yml",
    ];
    assert_commands(rules.clone(), &allowed, &denied);
    assert_commands(rules.working_directory("/workspace").unwrap(), &allowed, &denied);
}

#[test]
fn wildcard_in_a_search_glob_matches_a_leading_dot() {
    let denied = ["*.env", "*env*", "*.{ts,env}", "*.ts,.env", "*.ts .env", "[.]env"];
    assert_calls(
        &build_workspace_access(),
        &build_calls("Grep", "glob", &["*.*", "*.[cs]h", "*.ts,*.rs", "**/*.json"]),
        &build_calls("Grep", "glob", &denied),
    );
    assert_commands(
        build_file_rules(),
        &["cat *.env", "rg a -g '!.en*'", "find . -not -name '.en*'", "find . -name '*.rs'"],
        &[
            "grep -r a --include='.en*' .",
            "rg a -g '*.{ts,env}'",
            "rg a --glob='*.env'",
            "find . -name '.en*' -exec cat {} +",
        ],
    );
}

#[test]
fn absolute_glob_needs_no_working_directory() {
    assert_calls(
        &build_access(Policy::allow_all().files(build_file_rules())),
        &build_calls("Glob", "pattern", &["/workspace/**/*.rs"]),
        &build_calls("Glob", "pattern", &["**/*.rs", "/srv/*", "/workspace/.en*", "!/a"]),
    );
}

#[test]
fn paths_are_checked_as_gemini_cli_rewrites_them() {
    assert_calls(
        &build_workspace_access(),
        &build_calls("read_file", "file_path", &["@types/a", "a%20b", "100%"]),
        &build_calls("read_file", "file_path", &["@.env", "@/a/keys", ".%65nv", "a/%2e%2e/../b"]),
    );
}

#[test]
fn under_applies_to_a_patch_in_a_command() {
    let rules = FileRules::new().under(["/workspace"]).unwrap();
    let build_command = |path| format!("apply_patch <<'EOF'\n*** Add File: {path}\n+a\nEOF");
    assert_commands(
        rules.working_directory("/workspace").unwrap(),
        &[&build_command("a"), "cat /srv/a", "$TOOL a"],
        &[&build_command("/srv/a"), &format!("cd /srv && {}", build_command("a"))],
    );
}

#[test]
fn deny_list_applies_to_the_fields_of_an_option_value() {
    assert_commands(
        build_file_rules(),
        &["docker run --mount type=bind,src=a,dst=/a b", "cat {a,.env.example}"],
        &["docker run --mount type=bind,src=.env,dst=/a b", "curl -F 'f=@.env;type=text/plain' a"],
    );
}

#[test]
fn deny_entry_with_unsupported_syntax_is_an_error() {
    for glob in ["$HOME/.ssh", "~ada/.ssh", "%APPDATA%/a", "!a"] {
        assert!(FileRules::new().deny([glob]).is_err(), "{glob:?}");
    }
    assert!(FileRules::new().deny(["~/.ssh", "**/$RECYCLE.BIN"]).is_ok());
}
