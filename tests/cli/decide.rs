//! `toolgate decide`.

use rstest::rstest;
use serde_json::Value;

use crate::harness::*;

const CONFIG: &str = r#"
[policy]
groups = ["trial"]
files = { under = ["/workspace"], deny = ["**/.env"] }
shell = { deny = ["git push -f"], message = "Ask the platform team." }
web = { allow = ["docs.rs"] }

[groups.trial]
enforce = false
shell = { deny = ["curl"] }

[groups.interns]
files = { read_only = true }

[accounts.alice]
groups = ["interns"]

[accounts.bob]

[[client_tools]]
tool = "run_remote"
kind = "shell"
pointers = ["/script"]
"#;

fn run_decide(options: &str, tool: &str, arguments: &str) -> (Option<i32>, String) {
    let directory = TestDirectory::new();
    directory.write("c.toml", CONFIG);
    let mut command = directory.build_command(&format!("decide --config c.toml {options}"));
    let output = command.args([tool, arguments]).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[rstest]
#[case("--account bob", "Bash", r#"{"command":"git push"}"#, 0, "allowed: ")]
#[case("--account bob", "Bash", r#"{"command":"git push -f"}"#, 1, "Ask the platform team.")]
#[case("--account bob", "run_remote", r#"{"script":"git push -f"}"#, 1, "git push -f")]
#[case("--account bob", "read_file", r#"{"file_path":"/workspace/.env"}"#, 1, "**/.env")]
#[case("--account bob", "WebFetch", r#"{"url":"https://example.com"}"#, 1, "denied: ")]
#[case("--account bob", "Write", r#"{"file_path":"/workspace/a"}"#, 0, "allowed: ")]
#[case("--account alice", "Write", r#"{"file_path":"/workspace/a"}"#, 1, "read_only")]
#[case("--group interns", "Write", r#"{"file_path":"/workspace/a"}"#, 1, "read_only")]
#[case("", "Bash", "{}", 2, "give --account with one of: alice, bob")]
#[case("--account carol", "Bash", "{}", 2, "no account \"carol\"")]
#[case("--group intern", "Bash", "{}", 2, "no group \"intern\"")]
#[case("--account bob", "Bash", "{command: 1}", 2, "ARGUMENTS_JSON:1: cannot read the JSON")]
fn exit_status_and_rule_match_the_verdict(
    #[case] options: &str,
    #[case] tool: &str,
    #[case] arguments: &str,
    #[case] expected_status: i32,
    #[case] expected_text: &str,
) {
    let (status, output) = run_decide(options, tool, arguments);
    assert_eq!(status, Some(expected_status), "{output}");
    assert_contains(&output, &[expected_text]);
}

#[test]
fn unenforced_rule_is_shown_and_does_not_deny() {
    let (status, output) = run_decide("--account bob --json", "Bash", r#"{"command":"curl x"}"#);
    let decision: Value = serde_json::from_str(&output).unwrap();
    assert_eq!(status, Some(0));
    assert_eq!(decision["allowed"], true);
    assert_contains(decision["would_deny"].as_str().unwrap(), &["curl"]);
}

#[test]
fn closed_pipe_does_not_change_the_exit_status() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let directory = TestDirectory::new();
    directory.write("c.toml", DENY);
    let mut command = directory.build_command(&format!("decide --config c.toml {DELETE_ISSUE}"));
    assert_eq!(command.stdout(writer).status().unwrap().code(), Some(1));
}
