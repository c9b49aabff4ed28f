//! Clients with their own tool search: the layer does not defer again, and still enforces grants.

use serde_json::{Value, json};
use tower_toolgate::audit::Bypass;

use crate::harness::*;
use crate::support::{Api, Json, Tool, catalog};

fn build_client_search_tool() -> Tool {
    let schema = json!({"type": "object", "required": ["query", "max_results"],
        "properties": {"query": {"type": "string"}, "max_results": {"type": "number"}}});
    Tool { schema, ..Tool::new("ToolSearch", "The client's own search.") }
}

fn mark_deferred(fixture: &mut Fixture) {
    fixture.client.model = fixture.case.endpoint.newest_model().into();
    for tool in &mut fixture.client.tools[CORE_TOOLS.len()..] {
        tool.extra.insert("defer_loading".into(), true.into());
    }
}

matrix_test!(
    #[cases(each_api, DEFERRING)]
    async fn a_clients_own_tool_search_reaches_the_client(mut fixture: Fixture) {
        fixture.client.tools.push(build_client_search_tool());
        let turn = fixture
            .run_turn(&format!(
                "sim: search issue sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE}"
            ))
            .await;
        assert_eq!(turn.call_names(), ["ToolSearch", GET_ISSUE]);
        assert_eq!(
            (fixture.get_loaded_tools().len(), fixture.get_last_prompt().tools.len()),
            (26, 26)
        );
        assert_eq!(fixture.get_request_record().bypass, Some(Bypass::ClientDefers));
    }
);

matrix_test!(
    #[cases([messages, vertex, bedrock], ALL_STRATEGIES)]
    async fn a_clients_references_are_filtered_by_grants(mut fixture: Fixture) {
        mark_deferred(&mut fixture);
        fixture.client.tools.push(build_client_search_tool());
        for names in [&[DELETE_ISSUE][..], &[GET_ISSUE, DELETE_ISSUE]] {
            let reply = fixture.send_message("sim: search issue").await.unwrap();
            fixture.add_tool_results(&reply);
            let references =
                names.iter().map(|name| json!({"type": "tool_reference", "tool_name": name}));
            fixture.client.history.last_mut().unwrap()["content"][0]["content"] =
                references.collect();
            fixture.finish_turn().await;
        }
        let turn = fixture
            .run_turn(&format!("sim: call {GET_ISSUE} sim: call_unloaded {DELETE_ISSUE}"))
            .await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        assert_eq!(fixture.get_loaded_tools().len(), CORE_TOOLS.len() + 2);
        assert_never_sent(&fixture.simulator.requests(), "Delete one");

        // An auxiliary request, such as title generation, has the history but no tools.
        fixture.client.tools.clear();
        fixture.client.model = fixture.case.endpoint.legacy_model().into();
        fixture.run_turn("Give this a title.").await;
    }
);

matrix_test!(
    #[cases([messages, responses], ALL_STRATEGIES)]
    async fn a_clients_hosted_search_passes_through(mut fixture: Fixture) {
        mark_deferred(&mut fixture);
        fixture.client.behavior.drop_unknown = false;
        fixture.client.raw_tools.push(match fixture.api() {
            Api::Messages => {
                json!({"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"})
            }
            _ => json!({"type": "tool_search"}),
        });
        fixture.client.add_user_message(&format!(
            "sim: call {GET_ISSUE} sim: call {DELETE_ISSUE} sim: call_unloaded {DELETE_ISSUE}"
        ));
        let turn =
            fixture.client.finish_turn(&fixture.build_service(), |_| "ok".into()).await.unwrap();
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        assert!(
            turn.replies[0].content.iter().any(|part| part.get_type().starts_with("tool_search"))
        );
        assert_never_sent(&fixture.simulator.requests(), "Delete one");
        assert_eq!(fixture.simulator.rejections(), [""; 0]);
    }
);

matrix_test!(
    #[cases([responses], ALL_STRATEGIES)]
    async fn a_clients_tool_search_output_is_filtered_by_grants(mut fixture: Fixture) {
        mark_deferred(&mut fixture);
        let found = fixture.client.tools.split_off(CORE_TOOLS.len());
        let found: Value = found[..5].iter().map(|tool| tool.to_json(Api::Responses)).collect();
        fixture.client.behavior.drop_unknown = false;
        fixture.client.raw_tools.push(json!({"type": "tool_search", "execution": "client",
            "description": "Finds tools.", "parameters": {"type": "object"}}));
        fixture
            .client
            .add_user_message(&format!("sim: call {GET_ISSUE} sim: call_unloaded {DELETE_ISSUE}"));
        let run_tool = |call: &crate::support::Call| match call.name.as_str() {
            "tool_search" => found.to_string(),
            _ => "ok".into(),
        };
        let turn = fixture.client.finish_turn(&fixture.build_service(), run_tool).await.unwrap();
        assert_eq!(turn.call_names(), ["tool_search", GET_ISSUE]);
        assert_never_sent(&fixture.simulator.requests(), "Delete one");
        assert_eq!(fixture.simulator.rejections(), [""; 0]);
    }
);

matrix_test!(
    #[cases([responses], DEFERRING)]
    async fn a_clients_code_mode_is_forwarded_unchanged(mut fixture: Fixture) {
        let mut tools: Vec<_> =
            fixture.client.tools.iter().map(|tool| tool.to_json(Api::Responses)).collect();
        tools.push(json!({"type": "custom", "name": "exec",
            "description": "Runs JavaScript. Find tools in ALL_TOOLS, and call them on `tools`."}));
        fixture.client.tools.clear();
        fixture
            .client
            .history
            .push(json!({"type": "additional_tools", "role": "developer", "tools": tools}));
        // The layer cannot inspect the calls in a script, so `exec` needs a grant by name.
        fixture.set_policy(default_policy().allow(["*", "exec"]));
        assert_eq!(fixture.run_turn("sim: script text(1)").await.call_names(), ["exec"]);
        assert!(!fixture.offers_search_or_script());
        assert_eq!(
            fixture.get_last_prompt().visible_tools().len(),
            catalog::core_tools().len() + 21
        );
    }
);
