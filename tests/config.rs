//! Deserialization of `Policy`, `Grants` and `Settings`.

use std::time::Duration;

use rstest::rstest;
use tower_toolgate::access::Access;
use tower_toolgate::settings::Mode;
use tower_toolgate::{Grants, Policy, Settings};

const DOCUMENT: &str = r#"
listen = "127.0.0.1:8787"

[[upstream]]
url = "https://api.example.com"

[loading]
mode = "eager"

[limits]
request_bytes = "2 MiB"
keep_alive = "3s"

[policy]
deny = ["*delete*"]

[[policy.arguments]]
tool = ["move_file", "copy_file"]
pointer = "/paths/*"
under = ["/a", "/b"]
optional = true

[groups.readers]
allow = ["get_*", "copy_file", "delete_row"]

[accounts.alice]
key_env = "ALICE_KEY"
groups = ["readers"]
"#;

fn convert_to_json(toml_text: &str) -> String {
    serde_json::to_string(&toml_text.parse::<toml::Table>().unwrap()).unwrap()
}

#[test]
fn policy_is_the_same_from_toml_and_json() {
    let from_toml: Policy = toml::from_str(DOCUMENT).unwrap();
    let from_json: Policy = serde_json::from_str(&convert_to_json(DOCUMENT)).unwrap();
    for policy in [from_toml, from_json] {
        let access = Access::new(policy, Some("alice")).unwrap();
        assert!(access.tool("get_row").is_allowed());
        assert!(!access.tool("put_row").is_allowed());
        assert!(!access.tool("delete_row").is_allowed());
        assert!(access.call("copy_file", "{}").is_allowed());
        assert!(access.call("copy_file", r#"{"paths":["/a/x","/b/y"]}"#).is_allowed());
        assert!(!access.call("copy_file", r#"{"paths":["/a/x","/c/y"]}"#).is_allowed());
    }
}

#[test]
fn settings_are_the_same_from_toml_and_json() {
    let settings: Settings = toml::from_str(DOCUMENT).unwrap();
    assert_eq!(settings.mode, Mode::Eager);
    assert_eq!(settings.limits.request_bytes, 2 << 20);
    assert_eq!(settings.limits.keep_alive, Duration::from_secs(3));
    assert_eq!(serde_json::from_str::<Settings>(&convert_to_json(DOCUMENT)).unwrap(), settings);
    assert_eq!(serde_json::from_str::<Settings>("{}").unwrap(), Settings::default());
}

#[test]
fn grants_can_have_argument_rules() {
    let json = r#"{"allow": ["query"], "arguments": [{"tool": "query", "pointer": "/sql", "deny": "DROP"}]}"#;
    let grants: Grants = serde_json::from_str(json).unwrap();
    let access = Access::with_grants(Policy::allow_all(), grants);
    assert!(access.call("query", r#"{"sql":"SELECT 1"}"#).is_allowed());
    assert!(!access.call("query", r#"{"sql":"DROP TABLE t"}"#).is_allowed());
    assert!(!access.tool("other").is_allowed());
}

#[rstest]
#[case::misspelled_table(r#"{"polcy": {"deny": ["a"]}}"#, r#"did you mean "policy""#)]
#[case::missing_table(r#"{"deny": ["a"]}"#, r#"unknown key "deny""#)]
#[case::null_document("null", "expected a table")]
#[case::null_allow_list(r#"{"policy": {"allow": null}}"#, "expected a list")]
#[case::null_enabled(r#"{"servers": {"db": {"enabled": null}}}"#, "expected a boolean")]
#[case::list_as_table(r#"{"policy": []}"#, "expected a table")]
#[case::duplicate_key(r#"{"policy": {"deny": ["a"], "deny": []}}"#, "duplicate key")]
#[case::duplicate_account(r#"{"accounts": {"a": {"allow": []}, "a": {}}}"#, "duplicate key")]
#[case::undefined_group(
    r#"{"groups": {"interns": {}}, "accounts": {"a": {"groups": ["intern"]}}}"#,
    r#"accounts.a.groups[0]: unknown group "intern"; did you mean "interns"?"#
)]
#[case::failing_test(r#"{"tests": [{"tool": "a", "expect": "deny"}]}"#, "tests[0]: test failed")]
fn input_that_could_drop_a_rule_is_rejected(#[case] json: &str, #[case] expected_message: &str) {
    let message = serde_json::from_str::<Policy>(json).unwrap_err().to_string();
    assert!(message.contains(expected_message), "{message}");
}

#[test]
fn toml_error_has_its_line() {
    let error = toml::from_str::<Settings>("[loading]\n\ntreshold = 5").unwrap_err().to_string();
    assert!(error.contains("line 3"), "{error}");
    assert!(error.contains(r#"did you mean "threshold""#), "{error}");
}

#[test]
fn shell_rule_is_enforced_or_rejected() {
    let result = serde_json::from_str::<Grants>(r#"{"shell": {"allow": []}}"#);
    if cfg!(feature = "agent-rules") {
        let access = Access::with_grants(Policy::allow_all(), result.unwrap());
        assert!(!access.call("Bash", r#"{"command":"ls"}"#).is_allowed());
    } else {
        assert!(result.unwrap_err().to_string().contains("`agent-rules` feature"));
    }
}
