//! Wildcard steps, optional arguments, lists and explanations in argument rules.

use serde_json::json;
use tower_toolgate::access::{Access, ArgumentRule, InvalidRule, Policy};

use crate::helpers::{assert_calls, build_access, get_explanation};

fn build_rule_access(rule: ArgumentRule) -> Access {
    build_access(Policy::allow_all().argument_rule(rule))
}

#[test]
fn wildcard_step_checks_every_element() {
    let access = build_rule_access(ArgumentRule::under("zip", "/files/*/path", "/work").unwrap());
    assert_calls(
        &access,
        &[("zip", json!({"files": [{"path": "/work/a"}, {"path": "/work/b"}]}))],
        &[
            ("zip", json!({"files": [{"path": "/work/a"}, {"path": "/srv/b"}]})),
            ("zip", json!({"files": [{"path": "/work/a"}, {}]})),
            ("zip", json!({"files": {"first": {"path": "/srv/b"}}})),
            ("zip", json!({"files": []})),
        ],
    );
}

#[test]
fn optional_argument_may_be_omitted() {
    let rule = ArgumentRule::allow("list", "/owner", "^us$").unwrap().optional(true);
    let access = build_rule_access(rule);
    assert_calls(&access, &[("list", json!({}))], &[("list", json!({"owner": "them"}))]);
    assert!(access.call("list", "").is_allowed(), "empty arguments must equal an empty object");
}

#[test]
fn rule_accepts_several_tools_and_directories() {
    let rule = ArgumentRule::under("load", "/path", "/work").unwrap();
    let access = build_rule_access(rule.or_tool("save").or_under(r"C:\work").unwrap());
    assert_calls(
        &access,
        &[("load", json!({"path": "/work/a"})), ("save", json!({"path": r"c:\WORK\a"}))],
        &[("save", json!({"path": "/srv/a"})), ("load", json!({"path": r"D:\work\a"}))],
    );
    let regex_rule = ArgumentRule::allow("load", "/path", "a").unwrap();
    assert!(matches!(regex_rule.or_under("/work"), Err(InvalidRule::UnexpectedDirectory(_))));
}

#[test]
fn deny_expression_is_tried_on_joined_words() {
    let access = build_rule_access(ArgumentRule::deny("run", "/argv", r"rm\s+-rf").unwrap());
    assert_calls(
        &access,
        &[("run", json!({"argv": ["rm", "a"]}))],
        &[("run", json!({"argv": ["rm", "-rf", "a"]}))],
    );
}

#[test]
fn explanation_names_the_argument_the_cause_and_the_message() {
    let rule = ArgumentRule::under("Grep", "/path", "/work").unwrap().or_tool("secret_tool");
    let access = build_rule_access(rule.message("Ask in #platform."));
    assert_eq!(
        get_explanation(&access, "grep_search", &json!({"pattern": "a"})),
        "`grep_search` was not run: the gateway's policy denies these arguments. In the argument \
         `dir_path`, a value is required, and it must be under `/work`. This is final: the same \
         call will be denied again. Ask in #platform."
    );
}

#[test]
fn pointer_is_compared_with_the_declared_schema() {
    let schema =
        json!({"properties": {"filePath": {}, "edits": {"items": {"properties": {"a": {}}}}}});
    for (tool, pointer, expected) in [
        ("read", "/file_path", true),
        ("load", "/file_path", false),
        ("load", "/edits/*/a", true),
        ("load", "/edits/*/b", false),
        ("load", "/edits/a", false),
    ] {
        let rule = ArgumentRule::deny("*", pointer, "x").unwrap();
        assert_eq!(rule.is_declared_by(tool, &schema.to_string()), expected, "{tool} {pointer}");
    }
}
