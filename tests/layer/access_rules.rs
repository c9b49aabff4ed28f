//! Verdicts from the public `Access` API.

use tower_toolgate::access::{Access, ArgumentRule, InvalidRule, Pattern, Verdict};
use tower_toolgate::{Grants, Policy};

fn is_call_allowed(rule: Result<ArgumentRule, InvalidRule>, arguments: &str) -> bool {
    let access = Access::new(Policy::allow_all().argument_rule(rule.unwrap()), None).unwrap();
    assert!(access.call("other", arguments).is_allowed());
    assert_eq!(["other", "Tool"].map(|name| access.argument_rules(name).count()), [0, 1]);
    access.call("Tool", arguments).is_allowed()
}

#[test]
fn each_verdict_names_its_rule() {
    let policy = Policy::allow_all()
        .disable_server("db")
        .deny(["*_erase"])
        .argument_rule(ArgumentRule::deny("Read", "/path", "key").unwrap())
        .account("ci", Grants::allow(["Read", "mcp__*", "db_*"]).deny(["mcp__git__push"]))
        .account("nobody", Grants::allow([""; 0]))
        .account("admin", Grants::all());
    let exempting_policy = policy.clone().exempt_routes(["*/Batches"]);
    assert!(exempting_policy.exemptions().eq(["*/batches"]));
    let mut accounts: Vec<_> = policy.accounts().collect();
    accounts.sort();
    assert_eq!(accounts, ["admin", "ci", "nobody"]);
    for (account, tool, allowed, rule) in [
        ("ci", "mcp__git__pull", true, "allow mcp__*"),
        ("ci", "mcp__git__push", false, "account deny mcp__git__push"),
        ("ci", "mcp__git__erase", false, "policy deny *_erase"),
        ("ci", "mcp__db__query", false, "server db is off"),
        ("ci", "db_query", false, "server db is off"),
        ("ci", "READ", false, "not on the allow list"),
        ("ci", "Read", false, r#"argument rule Read: "/path" must not match "key""#),
        ("nobody", "Write", false, "not on the allow list"),
        ("admin", "Write", true, "no rule denies it"),
    ] {
        let access = Access::new(policy.clone(), Some(account)).unwrap();
        let verdict = access.call(tool, r#"{"path":"a.key"}"#);
        assert_eq!((verdict.is_allowed(), &*verdict.to_string()), (allowed, rule));
    }
    assert!(Access::new(policy.clone(), None).is_err());
    assert!(Access::new(policy, Some("CI")).is_err());
    let unrestricted = Access::new(Policy::allow_all().allow(["*"]), Some("anyone")).unwrap();
    assert_eq!((unrestricted.tool("x"), unrestricted.is_restrictive()), (Verdict::Open, false));
    assert!(Access::new(Policy::allow_all().allow([""]), None).unwrap().is_restrictive());
}

#[test]
fn allow_patterns_match_exactly_and_denials_match_folded() {
    let pattern = Pattern::new("get_is?ue*");
    assert_eq!(pattern.as_str(), "get_is?ue*");
    for (name, exact, folded) in [
        ("get_issues", true, true),
        ("GET-issue", false, true),
        (" get:issue", false, true),
        ("forget_issue", false, false),
    ] {
        assert_eq!((pattern.matches(name), pattern.matches_folded(name)), (exact, folded));
    }
}

#[test]
fn under_compares_resolved_paths() {
    for (directory, path, is_inside) in [
        ("/work", "/work", true),
        ("/work/", "//work/./a/../b", true),
        ("/work", "/../work/a", true),
        ("/work", "/work/..", false),
        ("/work", "/workshop", false),
        ("/work", "work/a", false),
        ("/work", "/work/a\0", false),
        ("/work", r"/work/..\etc", false),
        ("/work", r"/work/a\b/../../etc", false),
        ("/work", r"/work\a", false),
        ("src", "./src/a", true),
        ("src", "../src/a", false),
        (r"C:\work", r"C:\work/a\b", true),
        (r"C:\work", r"C:\work\..\b", false),
    ] {
        let arguments = serde_json::json!({"path": path}).to_string();
        assert_eq!(
            is_call_allowed(ArgumentRule::under("tool", "/path", directory), &arguments),
            is_inside,
            "{path}"
        );
    }
}

#[test]
fn unreadable_or_ambiguous_arguments_fail_every_rule() {
    for arguments in [
        r#"{"a":"x""#,
        r#"{"a":"x"} {}"#,
        r#"{"a":"x","a":"x"}"#,
        r#"{"a":"x","A":"x"}"#,
        r#"{"A":"x"}"#,
        r#"{"a":{"b":"x"}}"#,
        r#"{"a":[["x"]]}"#,
        r#"{"a":"x\ud800"}"#,
        r#""{\"a\":\"x\"}""#,
    ] {
        assert!(!is_call_allowed(ArgumentRule::allow("tool", "/a", ""), arguments), "{arguments}");
        assert!(
            !is_call_allowed(ArgumentRule::deny("tool", "/a", "never"), arguments),
            "{arguments}"
        );
    }
}

#[test]
fn a_pointer_selects_members_elements_and_scalars() {
    for (pointer, arguments, allowed, not_denied) in [
        ("/a", "{}", false, true),
        ("/a", r#"{"a":null}"#, false, true),
        ("/a", r#"{"a":7}"#, true, false),
        ("/a", r#"{"a":"\u0037"}"#, true, false),
        ("/a", r#"{"a":["7","8"]}"#, false, false),
        ("/a/1/b", r#"{"a":[{},{"b":"7"}]}"#, true, false),
        ("/a/2", r#"{"a":["7"]}"#, false, true),
        ("/0", r#"{"0":"7"}"#, true, false),
        ("/a~1b~0", r#"{"a/b~":"7"}"#, true, false),
    ] {
        assert_eq!(
            is_call_allowed(ArgumentRule::allow("tool", pointer, "^7$"), arguments),
            allowed,
            "{arguments}"
        );
        assert_eq!(
            is_call_allowed(ArgumentRule::deny("tool", pointer, "^7$"), arguments),
            not_denied,
            "{arguments}"
        );
    }
}

#[test]
fn an_invalid_rule_is_an_error() {
    assert!(matches!(ArgumentRule::allow("t", "path", ""), Err(InvalidRule::Pointer(_))));
    assert!(matches!(ArgumentRule::deny("t", "/a", "("), Err(InvalidRule::Regex(_))));
    for directory in ["", ".", "../a"] {
        assert!(matches!(ArgumentRule::under("t", "/a", directory), Err(InvalidRule::Folder(_))));
    }
}
