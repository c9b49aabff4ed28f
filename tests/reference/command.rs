//! Properties of the shell command analysis that hold for any text.

use std::sync::LazyLock;

use serde_json::json;
use tower_toolgate::access::{Access, FileRules, Policy, ShellRules};

/// Only denies commands.
static LENIENT: LazyLock<Access> =
    LazyLock::new(|| Access::new(Policy::allow_all().shell(build_deny_rules()), None).unwrap());

/// Adds an allow list and file rules to `LENIENT`.
static STRICT: LazyLock<Access> = LazyLock::new(|| {
    let shell = build_deny_rules().allow(["cat", "cd", "find", "git", "ls"]).unwrap();
    let files = FileRules::new().deny(["**/.env"]).unwrap();
    Access::new(Policy::allow_all().shell(shell).files(files), None).unwrap()
});

fn build_deny_rules() -> ShellRules {
    ShellRules::new().deny(["curl", "git push --force", "rm -rf"]).unwrap()
}

fn is_allowed(access: &Access, script: &str) -> bool {
    access.call("Bash", &json!({"command": script}).to_string()).is_allowed()
}

pub fn check_input(bytes: &[u8]) {
    let script = String::from_utf8_lossy(bytes);
    let expected = is_allowed(&LENIENT, &script);
    assert!(expected || !is_allowed(&STRICT, &script), "more rules allowed more");

    let codex_verdict = LENIENT.call("exec_command", &json!({"cmd": script}).to_string());
    assert_eq!(codex_verdict.is_allowed(), expected, "the verdict depends on the client");

    let nested = format!("sh -c -- '{}'", script.replace('\'', r"'\''"));
    assert!(expected || !is_allowed(&LENIENT, &nested), "`sh -c` hid a denied script");
    assert!(!is_allowed(&LENIENT, &format!("curl a\n{script}")), "later text hid a command");
    // Without a here-document, a script that is complete leaves the parser in its initial state.
    if expected && !script.contains("<<") {
        assert!(
            !is_allowed(&LENIENT, &format!("{script}\n\ncurl a")),
            "earlier text hid a command"
        );
    }
}
