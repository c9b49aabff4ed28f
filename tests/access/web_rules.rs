//! The `web` rules.

use serde_json::{Value, json};
use tower_toolgate::access::{Policy, WebRules};

use crate::helpers::{assert_calls, build_access};

fn build_calls(urls: &[&str]) -> Vec<(&'static str, Value)> {
    let build_for_each_client = |url: &&str| {
        [
            ("WebFetch", json!({"url": url})),
            ("webfetch", json!({"url": url})),
            ("web_fetch", json!({"prompt": format!("Compare https://docs.test/a with ({url}).")})),
        ]
    };
    urls.iter().flat_map(build_for_each_client).collect()
}

#[test]
fn hosts_come_from_the_parsed_url() {
    let rules = WebRules::new().allow(["docs.test", "*.code.test"]).unwrap();
    let access = build_access(Policy::allow_all().web(rules.deny(["raw.code.test"]).unwrap()));
    let allowed = ["https://docs.test", "HTTP://Docs.Test.:8080/a@b", "https://a.b.code.test/"];
    let denied = [
        "https://code.test/",
        "https://xcode.test/",
        "https://RAW.code.test./",
        "ftp://docs.test/",
        "https://docs.test@other.test/",
        "https://user@docs.test/",
        "https://docs.test.other.test/",
        "https://other.test/?https://docs.test/",
        "https://docs.test\\@other.test/",
        "file:///a",
    ];
    assert_calls(&access, &build_calls(&allowed), &build_calls(&denied));
    assert_calls(
        &access,
        &[
            ("Monitor", json!({"ws": {"url": "wss://docs.test"}})),
            ("Monitor", json!({"command": "ls"})),
        ],
        &[
            ("Monitor", json!({"ws": "wss://other.test"})),
            ("WebFetch", json!({"url": "docs.test"})),
            ("web_fetch", json!({"prompt": "Summarise other.test"})),
        ],
    );
}

#[test]
fn denied_address_matches_in_every_notation() {
    let access =
        build_access(Policy::allow_all().web(WebRules::new().deny(["192.0.2.1"]).unwrap()));
    let denied = ["http://3221225985/", "http://0xc0.0.2.1/", "http://[::ffff:192.0.2.1]/"];
    assert_calls(&access, &build_calls(&["http://192.0.2.2/"]), &build_calls(&denied));
}

#[test]
fn invalid_entries_are_errors() {
    for host in ["", "https://docs.test", "docs.test/a", "docs.test:80", "a*.test", ".test", "a,b"]
    {
        assert!(WebRules::new().allow([host]).is_err(), "{host:?}");
    }
}

#[test]
fn prompt_is_split_on_javascript_whitespace() {
    let access =
        build_access(Policy::allow_all().web(WebRules::new().allow(["docs.test"]).unwrap()));
    let prompts =
        ["https://docs.test/a\u{feff}https://other.test/", "https://docs.test\u{85}@other.test/"];
    assert_calls(
        &access,
        &[("WebFetch", json!({"url": "https://docs.test", "prompt": "Summarise it"}))],
        &prompts.map(|prompt| ("web_fetch", json!({"prompt": prompt}))),
    );
}

#[test]
fn rules_apply_to_a_tool_name_in_another_letter_case() {
    let access =
        build_access(Policy::allow_all().web(WebRules::new().allow(["docs.test"]).unwrap()));
    let build_call = |url| [("Webfetch", json!({"url": url}))];
    assert_calls(&access, &build_call("https://docs.test"), &build_call("https://other.test"));
}
