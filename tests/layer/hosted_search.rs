//! What the model is shown of the deferred tools when the provider searches.

use serde_json::{Value, json};
use tower_toolgate::{Policy, Settings, ToolGateLayer};

use crate::harness::{Strategy::*, *};
use crate::support::Tool;

#[test]
fn hosted_search_gets_an_index_of_the_granted_servers() {
    let server_tools = ["mcp__crm__find", "mcp__crm__update", "mcp__vault__read"].map(String::from);
    let names = (0..10).map(|index| format!("get_{index}")).chain(server_tools);
    let tools = Value::from_iter(names.map(|name| json!({"name": name})));
    let body = json!({"model": "claude-sonnet-4-6", "messages": [], "tools": tools});
    let get_description = |listing_bytes| {
        let layer = ToolGateLayer::new(Policy::allow_all().deny(["mcp__vault__*"]))
            .with_settings(Settings { listing_bytes, ..Settings::default() });
        let upstream = post_json(&layer, MESSAGES_PATH, &body).upstream_json();
        let mut tools = upstream["tools"].as_array().unwrap().iter();
        let index = tools.find(|tool| tool["name"] == "ToolIndex")?;
        Some(index["description"].as_str()?.split_once(": ")?.1.to_owned())
    };
    assert_eq!(get_description(16).unwrap(), "crm,get_0,get_1,...");
    assert!(get_description(1024).unwrap().ends_with("get_8,get_9"));
    assert_eq!(get_description(0), None);
}

matrix_test!(
    #[cases([messages], &[Hosted], buffered)]
    async fn the_index_survives_a_new_server_and_a_revoked_tool(mut fixture: Fixture) {
        fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        let get_index = |fixture: &Fixture| {
            fixture.get_last_prompt().find_tool("ToolIndex").unwrap().description.clone()
        };
        let description = get_index(&fixture);
        assert!(description.contains("tracker"), "{description}");
        fixture.revoke_tool(LIST_LABEL);
        fixture.run_turn("sim: say Revoked.").await;
        fixture.client.tools.push(Tool::new("mcp__late__ping", "Pings."));
        fixture.run_turn("sim: say Added.").await;
        assert_eq!(get_index(&fixture), description);
        assert_eq!(fixture.simulator.last_request().dropped_reasoning, 0);
    }
);

matrix_test!(
    #[cases([messages], &[Hosted])]
    async fn a_call_to_the_index_is_answered_as_a_search(mut fixture: Fixture) {
        let call = format!(r#"sim: call_unloaded ToolIndex {{"query":"{GET_ISSUE}"}}"#);
        assert!(fixture.run_turn(&call).await.calls().is_empty());
        assert!(fixture.is_loaded(GET_ISSUE));
    }
);

#[test]
fn namespaces_grow_with_the_catalog() {
    for (tool_count, expected_size) in [(32, 1), (33, 2), (96, 3), (200, 4)] {
        let build_tool = |index| json!({"type": "function", "name": format!("get_{index}")});
        let tools = Value::from_iter((0..tool_count).map(build_tool));
        let body = json!({"model": "gpt-5.5", "input": "Hi.", "tools": tools});
        let exchange = post_json(&ToolGateLayer::new(Policy::allow_all()), RESPONSES_PATH, body);
        let namespace = exchange.get_upstream_json(0)["tools"][0].take();
        assert_eq!(namespace["tools"].as_array().unwrap().len(), expected_size, "{tool_count}");
    }
}
