//! Any text parses to a configuration whose denials apply, or to an error with a valid line number.
//! As a tool file, it parses to tools, or to an error with a valid offset.
#![no_main]

#[allow(dead_code, unused_imports, reason = "the binary uses the rest")]
#[path = "../../src/bin/toolgate/config/mod.rs"]
mod config;

use toml::{Table, Value};
use tower_toolgate::Policy;
use tower_toolgate::access::Access;
use tower_toolgate::tools::parse_tools;

libfuzzer_sys::fuzz_target!(|text: &str| {
    check_config(text);
    check_tool_file(text);
});

fn check_config(text: &str) {
    match config::Config::parse(text) {
        Ok(config) => {
            // Parsing as a `Table` fails on very large numbers, which do not affect the policy.
            if let Ok(file) = text.parse::<Table>() {
                assert_denials_apply(&config.policy, &file.into());
            }
        }
        Err(error) => {
            assert!((1..=text.split('\n').count()).contains(&error.line));
            assert!(!error.message.is_empty());
        }
    }
}

fn check_tool_file(text: &str) {
    match parse_tools(text) {
        Ok(tools) => {
            let access = Access::new(Policy::allow_all().deny(["*"]), None).unwrap();
            assert!(tools.iter().all(|tool| !tool.authorize(&access).is_allowed()));
        }
        Err(error) => assert!(text.is_char_boundary(error.offset)),
    }
}

/// Asserts that `policy` denies every name that `file`, the same text parsed as plain TOML, denies.
fn assert_denials_apply(policy: &Policy, file: &Value) {
    let list_tables = |key| file.get(key).and_then(Value::as_table).into_iter().flatten();
    let mut always_denied = list_denied_names(file, file.get("policy"));
    for (name, server) in list_tables("servers") {
        if server.get("enabled") == Some(&false.into()) {
            always_denied.push(format!("mcp__{name}__tool"));
        }
    }

    let mut callers: Vec<_> =
        list_tables("accounts").map(|(name, table)| (Some(name.as_str()), Some(table))).collect();
    assert_eq!(Access::new(policy.clone(), None).is_ok(), callers.is_empty());
    if callers.is_empty() {
        callers.push((None, None));
    }
    for (name, account) in callers {
        let access = Access::new(policy.clone(), name).unwrap();
        for tool in always_denied.iter().chain(&list_denied_names(file, account)) {
            assert!(!access.tool(tool).is_allowed(), "{name:?} may use {tool:?}");
        }
        let allow_list =
            account.filter(is_enforced).and_then(|table| table.get("allow")?.as_array());
        if allow_list.is_some_and(Vec::is_empty) {
            assert!(!access.tool("Read").is_allowed());
        }
    }
}

/// Returns one matching name for each enforced `deny` pattern of `rule_set` and of its groups.
fn list_denied_names(file: &Value, rule_set: Option<&Value>) -> Vec<String> {
    let groups = (rule_set.into_iter())
        .flat_map(|table| list_strings(table, "groups"))
        .map(|name| &file["groups"][name]);
    let enforced_tables = rule_set.into_iter().chain(groups).filter(is_enforced);
    enforced_tables
        .flat_map(|table| list_strings(table, "deny"))
        .filter(|pattern| *pattern != "provider:*")
        .map(|pattern| pattern.replace(['*', '?'], "x"))
        .collect()
}

fn is_enforced(rule_set: &&Value) -> bool {
    rule_set.get("enforce") != Some(&false.into())
}

fn list_strings<'a>(table: &'a Value, key: &str) -> Vec<&'a str> {
    let values = table.get(key).and_then(Value::as_array).into_iter().flatten();
    values.filter_map(Value::as_str).collect()
}
