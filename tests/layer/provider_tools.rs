//! A provider-run tool or provider-held state is closed only if a rule could apply to it.

use serde_json::{Value, json};
use tower_toolgate::Policy;
use tower_toolgate::access::ArgumentRule;

use crate::harness::*;

/// Returns the names of the sample requests that `policy` forwards unchanged.
fn list_forwarded(policy: Policy) -> Vec<&'static str> {
    let build_body = |tool: Value| json!({"tools": [tool]});
    let remote_server = json!({"type": "mcp", "server_label": "a", "server_url": "https://a.test"});
    let requests = [
        ("code", MESSAGES_PATH, build_body(json!({"type": "code_execution_20250825"}))),
        ("fetch", GEMINI_PATH, build_body(json!({"urlContext": {}}))),
        ("search", RESPONSES_PATH, build_body(json!({"type": "web_search_preview"}))),
        ("images", RESPONSES_PATH, build_body(json!({"type": "image_generation"}))),
        ("cache", GEMINI_PATH, json!({"cachedContent": "cachedContents/1"})),
        ("prompt", RESPONSES_PATH, json!({"prompt": {"id": "pmpt_1"}})),
        ("remote", RESPONSES_PATH, build_body(remote_server)),
        ("unknown", RESPONSES_PATH, build_body(json!({"type": "teleport"}))),
    ];
    let layer = build_eager_layer(policy);
    let forwarded = requests.into_iter().filter(|(_, path, body)| {
        let exchange = post_json(&layer, path, body);
        let expected = body.to_string();
        exchange.upstream_requests.first().is_some_and(|(_, sent)| *sent == expected)
    });
    forwarded.map(|(name, ..)| name).collect()
}

fn list_forwarded_with_denial(pattern: &str) -> Vec<&'static str> {
    list_forwarded(Policy::allow_all().deny([pattern]))
}

#[test]
fn unrelated_denial_closes_only_remote_servers_and_unknown_types() {
    let expected = ["code", "fetch", "search", "images", "cache", "prompt"];
    assert_eq!(list_forwarded_with_denial("drop_table"), expected);
}

#[test]
fn stored_prompt_is_closed_if_a_denial_could_match_a_remote_tool() {
    assert_eq!(
        list_forwarded_with_denial("*delete*"),
        ["code", "fetch", "search", "images", "cache"]
    );
}

#[test]
fn rule_for_a_client_tool_closes_the_provider_tool_of_its_kind() {
    assert_eq!(list_forwarded_with_denial("exec_command"), ["fetch", "search", "images"]);
    assert_eq!(list_forwarded_with_denial("WebFetch"), ["code", "search", "images"]);
    assert_eq!(list_forwarded_with_denial("WebSearch"), ["code", "fetch", "images"]);
    assert_eq!(list_forwarded_with_denial("image_*"), ["code", "fetch", "search"]);
    let rule = ArgumentRule::deny("Bash", "/command", "rm").unwrap();
    assert_eq!(
        list_forwarded(Policy::allow_all().argument_rule(rule)),
        ["fetch", "search", "images"]
    );
}

#[cfg(feature = "agent-rules")]
#[test]
fn agent_rules_close_the_provider_tools_of_their_kind() {
    use tower_toolgate::access::{FileRules, WebRules};

    let read_only = Policy::allow_all().files(FileRules::new().read_only(true));
    assert_eq!(list_forwarded(read_only), ["fetch", "search", "images"]);
    let web = Policy::allow_all().web(WebRules::new().deny(["a.test"]).unwrap());
    assert_eq!(list_forwarded(web), ["code", "images"]);
}

#[test]
fn provider_keyword_closes_everything_that_no_allow_list_names() {
    assert_eq!(list_forwarded_with_denial("provider:*"), [""; 0]);
    let policy = Policy::allow_all().deny(["provider:*"]).allow(["*", "web_search*"]);
    assert_eq!(list_forwarded(policy), ["search"]);
}

#[test]
fn new_cache_has_every_granted_tool_and_no_denied_one() {
    const PATH: &str = "/v1beta/cachedContents";
    let granted: Vec<_> = (0..40).map(|index| json!({"name": format!("tool_{index}")})).collect();
    let declared = [&granted[..], &[json!({"name": "secret"})]].concat();
    let build_body =
        |tools| json!({"model": "models/a", "tools": [{"functionDeclarations": tools}]});
    let reply = r#"{"name":"cachedContents/1"}"#;

    let layer = tower_toolgate::ToolGateLayer::new(deny_secret_policy());
    let exchange = send_with_replies(&layer, build_request(PATH, build_body(&declared)), &[reply]);
    assert_eq!(exchange.upstream_json(), build_body(&granted));
    assert_eq!(exchange.body, reply);

    let closed_layer = build_eager_layer(Policy::allow_all().deny(["provider:*"]));
    post_json(&closed_layer, PATH, build_body(&granted)).assert_refused(403, "cachedContent");
}
