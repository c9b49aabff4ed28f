//! A request is refused if removing a tool would silently change its purpose.

use rstest::rstest;
use serde_json::{Value, json};
use tower_toolgate::Policy;

use crate::harness::*;

#[rstest]
#[case::messages(MESSAGES_PATH, json!({"messages": [], "tools": [{"type": "web_search_20250305", "name": "web_search"}]}))]
#[case::chat(CHAT_PATH, json!({"messages": [], "web_search_options": {}}))]
#[case::responses(RESPONSES_PATH, json!({"input": [], "tools": [{"type": "web_search"}]}))]
#[case::gemini(GEMINI_PATH, json!({"contents": [], "tools": [{"googleSearch": {}}]}))]
#[case::converse(CONVERSE_PATH, json!({"messages": [], "toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}))]
fn a_request_with_only_denied_provider_tools_is_refused(#[case] path: &str, #[case] body: Value) {
    let layer = build_eager_layer(Policy::allow_all().allow(["Read"]));
    post_json(&layer, path, body).assert_refused(403, "only tools that the provider runs");
}

#[test]
fn a_closed_script_tool_is_refused_unless_a_rule_names_it() {
    let tools = json!([{"type": "custom", "name": "exec"}]);
    let body =
        json!({"input": [{"type": "additional_tools", "role": "developer", "tools": tools}]});
    let send = |policy| post_json(&build_eager_layer(policy), RESPONSES_PATH, &body);

    send(deny_secret_policy()).assert_refused(403, "add `exec` to `allow`");
    send(Policy::allow_all().allow(["Read"])).assert_refused(403, "add `exec` to `allow`");
    assert_eq!(send(deny_secret_policy().deny(["exec"])).upstream_json(), json!({"input": []}));
    assert_eq!(send(deny_secret_policy().allow(["*", "exec"])).upstream_json(), body);
}
