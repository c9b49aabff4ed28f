//! Which tools are deferred.

use serde_json::{Value, json};
use tower_toolgate::Policy;
use tower_toolgate::audit::Style;
use tower_toolgate::settings::{Mode, Threshold};

use crate::harness::{Strategy::*, *};
use crate::support::{Api, Tool, catalog};

matrix_test!(
    #[cases(each_api, DEFERRING)]
    async fn core_tools_are_sent_in_any_letter_case_and_the_rest_deferred(mut fixture: Fixture) {
        fixture.client.tools[0].name = "bash".into();
        fixture.client.tools[1].name = "READ".into();
        fixture.run_turn("Hello.").await;
        assert_eq!(fixture.get_loaded_tools(), ["bash", "READ", "Edit", "Grep", "Write"]);
        let counts = fixture.get_request_record().tools;
        assert_eq!((counts.sent, counts.deferred, counts.denied), (5, 20, 5));
    }
);

matrix_test!(
    #[cases(each_api, &[Eager])]
    async fn eager_mode_sends_every_granted_tool_and_nothing_else(mut fixture: Fixture) {
        fixture.run_turn("Hello.").await;
        assert_eq!(
            (fixture.get_loaded_tools().len(), fixture.get_last_prompt().tools.len()),
            (25, 25)
        );
        assert_eq!(fixture.get_request_record().style, Style::Eager);
    }
);

matrix_test!(
    #[cases(each_api, SEARCHING)]
    async fn the_threshold_counts_only_granted_tools_without_a_loading_rule(mut fixture: Fixture) {
        fixture.update_settings(|settings| settings.immediate = vec![GET_ISSUE.into()]);
        // Of 13 tools, 2 are denied and 1 is immediate.
        for (count, threshold, defers) in
            [(13, 10, false), (14, 10, true), (14, 11, false), (3, 1, true)]
        {
            fixture.update_settings(|settings| {
                settings.threshold = Threshold::Count(threshold.try_into().unwrap())
            });
            fixture.client.tools = build_tools(count);
            fixture.reset_conversation();
            fixture.run_turn("Hello.").await;
            assert_eq!(
                fixture.offers_search_or_script(),
                defers,
                "{count} tools, threshold {threshold}"
            );
            assert_eq!(
                fixture.get_loaded_tools().len(),
                if defers { 6 } else { 5 + count - count / 5 }
            );
        }
    }
);

matrix_test!(
    #[cases(each_api, DEFERRING)]
    async fn an_exact_loading_rule_overrides_a_pattern(mut fixture: Fixture) {
        fixture.update_settings(|settings| {
            settings.immediate = vec!["mcp__calendar__*".into(), GET_ISSUE.into()];
            settings.on_demand = vec!["mcp__tracker__*".into(), GET_EVENT.into()];
        });
        fixture.run_turn("Hello.").await;
        let calendar =
            ["create", "list", "update"].map(|verb| format!("mcp__calendar__{verb}_event"));
        assert_eq!(fixture.get_loaded_tools()[5], GET_ISSUE);
        assert_eq!(fixture.get_loaded_tools()[6..], calendar);
    }
);

matrix_test!(
    #[cases(each_api, DEFERRING)]
    async fn on_demand_applies_below_the_threshold_and_includes_mcp_resources_by_default(
        mut fixture: Fixture,
    ) {
        fixture.client.tools = build_tools(2);
        let resources = ["ListMcpResources", "ReadMcpResource"];
        fixture.client.tools.extend(resources.map(|name| Tool::new(name, "Reaches a resource.")));
        fixture.run_turn("Hello.").await;
        assert!(!resources.iter().any(|name| fixture.is_loaded(name)));
        assert!(fixture.is_loaded(GET_ISSUE) || fixture.case.strategy == Code);
        let turn = fixture.run_turn("sim: call ReadMcpResource").await;
        assert_eq!(turn.call_names(), ["ReadMcpResource"]);
    }
);

matrix_test!(
    #[cases(each_api, GATEWAY_SEARCH)]
    async fn a_search_limit_threshold_declares_search_above_and_below_the_limit(
        mut fixture: Fixture,
    ) {
        for (limit, loaded_count) in [(20, 25), (19, 5)] {
            fixture.update_settings(|settings| {
                settings.threshold = Threshold::SearchLimit;
                settings.search_limit = limit.try_into().unwrap();
            });
            fixture.reset_conversation();
            fixture.run_turn("Hello.").await;
            assert_eq!(
                (fixture.get_loaded_tools().len(), fixture.offers_search_or_script()),
                (loaded_count, true)
            );
            let turn = fixture.run_turn(&format!("sim: search issue sim: call {GET_ISSUE}")).await;
            assert_eq!(turn.call_names(), [GET_ISSUE]);
        }
    }
);

matrix_test!(
    #[cases(each_api, DEFERRING)]
    async fn a_forced_tool_is_never_deferred(mut fixture: Fixture) {
        fixture.force_tool_choice(Some(GET_ISSUE));
        let reply = fixture.send_message("Hello.").await.unwrap();
        assert_eq!((reply.calls.len(), &*reply.calls[0].name), (1, GET_ISSUE));
        assert!(fixture.simulator.requests()[0].prompt.is_visible(GET_ISSUE));
        fixture.add_tool_results(&reply);
        fixture.client.extra_fields = json!({});
        let turn = fixture.run_turn(&format!("sim: call {LIST_LABEL}")).await;
        assert_eq!(turn.call_names(), [LIST_LABEL]);
    }
);

matrix_test!(
    #[cases(each_api, DEFERRING)]
    async fn a_required_call_is_not_satisfied_by_a_search(mut fixture: Fixture) {
        fixture.force_tool_choice(None);
        let reply = fixture.send_message(&format!("sim: call {GET_ISSUE}")).await.unwrap();
        assert_eq!((reply.calls.len(), &*reply.calls[0].name), (1, GET_ISSUE));
    }
);

matrix_test!(
    #[cases(each_api, DEFERRING)]
    async fn provider_run_tools_and_unknown_types_are_never_deferred(mut fixture: Fixture) {
        fixture.set_policy(Policy::allow_all());
        fixture.client.raw_tools = match fixture.api() {
            Api::Messages => vec![
                json!({"type": "web_search_20260318", "name": "web_search"}),
                json!({"type": "teleport_20300101", "name": "teleport"}),
            ],
            Api::Chat => vec![json!({"type": "openrouter:datetime"})],
            Api::Responses => vec![json!({"type": "web_search"}), json!({"type": "teleport"})],
            Api::Gemini => vec![json!({"googleSearch": {}}), json!({"teleport": {}})],
            Api::Converse => vec![json!({"systemTool": {"name": "nova_grounding"}})],
        };
        fixture.run_turn("Hello.").await;
        assert_eq!(fixture.get_loaded_tools(), CORE_TOOLS);
        let body = fixture.simulator.last_request().json();
        let upstream_tools =
            body.get("tools").unwrap_or(&body["toolConfig"]["tools"]).as_array().unwrap();
        assert!(
            fixture.client.raw_tools.iter().all(|tool| upstream_tools.contains(tool)),
            "{upstream_tools:?}"
        );
    }
);

matrix_test!(
    #[cases(each_api, DEFERRING)]
    async fn injected_tools_are_renamed_on_a_name_collision(mut fixture: Fixture) {
        let client_names = ["ToolCall", "ToolScript"];
        fixture.client.tools.extend(client_names.map(|name| Tool::new(name, "The client's own.")));
        fixture
            .update_settings(|settings| settings.immediate = client_names.map(String::from).into());
        let turn = fixture
            .run_turn(&format!(
                "sim: call {GET_ISSUE} sim: call ToolScript sim+ call_unloaded ToolCall"
            ))
            .await;
        assert_eq!(turn.call_names(), [GET_ISSUE, "ToolScript", "ToolCall"]);
    }
);

matrix_test!(
    #[cases([messages, chat, responses, gemini], DEFERRING)]
    async fn client_tool_restrictions_apply_to_search_wrapper_and_script(mut fixture: Fixture) {
        let allowed = ["Read", GET_ISSUE];
        match fixture.api() {
            Api::Messages => {
                let list_tool =
                    fixture.client.tools.iter_mut().find(|tool| tool.name == LIST_LABEL).unwrap();
                list_tool
                    .extra
                    .insert("allowed_callers".into(), json!(["code_execution_20260120"]));
            }
            Api::Chat => {
                let tools =
                    allowed.map(|name| json!({"type": "function", "function": {"name": name}}));
                fixture.client.extra_fields = json!({"tool_choice":
                    {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools}}});
            }
            Api::Responses => {
                let tools = allowed.map(|name| json!({"type": "function", "name": name}));
                fixture.client.extra_fields = json!({"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": tools}});
            }
            _ => {
                fixture.client.extra_fields = json!({"toolConfig": {"functionCallingConfig":
                    {"mode": "VALIDATED", "allowedFunctionNames": allowed}}});
            }
        }
        let script = format!("sim: script await tools.{LIST_LABEL}({{}})");
        let turn = fixture
            .run_turn(&format!("sim: search select:{LIST_LABEL} sim: wrap {LIST_LABEL} {script}"))
            .await;
        assert!(!turn.call_names().contains(&LIST_LABEL));
        assert!(
            fixture.get_last_prompt().inline_tools().iter().all(|tool| tool["name"] != LIST_LABEL)
        );
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
    }
);

matrix_test!(
    #[cases([messages], DEFERRING)]
    async fn a_tool_that_the_client_removed_cannot_be_called(mut fixture: Fixture) {
        let beta = "mid-conversation-tool-changes-2026-07-01";
        fixture.client.headers.insert("anthropic-beta", beta.parse().unwrap());
        fixture.client.behavior.cache_markers = false;
        fixture.run_turn("Hello.").await;
        fixture.client.add_user_message(&format!(
            "sim: wrap {LIST_LABEL} sim: script await tools.{LIST_LABEL}({{}})"
        ));
        fixture.client.history.push(json!({"role": "system", "content":
            [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": LIST_LABEL}}]}));
        assert!(!fixture.finish_turn().await.call_names().contains(&LIST_LABEL));
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
    }
);

matrix_test!(
    #[cases([responses], DEFERRING)]
    async fn a_clients_namespace_is_a_plugin_and_its_calls_keep_it(mut fixture: Fixture) {
        let build_namespace = |name: &str, tools: &[Tool]| {
            let build_member = |tool: &Tool| {
                let name = tool.name.rsplit("__").next().unwrap().into();
                Tool { name, ..tool.clone() }.to_json(Api::Responses)
            };
            let members: Value = tools.iter().map(build_member).collect();
            json!({"type": "namespace", "name": name, "description": "A server.", "tools": members})
        };
        let tools = build_tools(25);
        fixture.client.tools = catalog::core_tools();
        fixture.client.raw_tools = vec![
            build_namespace("mcp__tracker", &tools[5..25]),
            build_namespace("mcp__calendar", &tools[25..]),
        ];
        fixture.update_settings(|settings| settings.immediate = vec!["mcp__calendar__*".into()]);
        let turn = fixture
            .run_turn(&format!(
                "sim: call {GET_ISSUE} sim: call {DELETE_ISSUE} sim: call {GET_EVENT}"
            ))
            .await;
        let calls: Vec<_> =
            turn.calls().iter().map(|call| (call.namespace.as_deref(), &*call.name)).collect();
        assert_eq!(
            calls,
            [(Some("mcp__tracker"), "get_issue"), (Some("mcp__calendar"), "get_event")]
        );
        let first = &fixture.simulator.requests()[0].prompt;
        assert!(first.is_visible(GET_EVENT) && !first.is_visible(GET_ISSUE));
        assert_never_sent(&fixture.simulator.requests(), "Delete one");
    }
);

matrix_test!(
    #[cases(each_api, ALL_STRATEGIES)]
    async fn changed_settings_apply_to_new_conversations_only(mut fixture: Fixture) {
        if !cfg!(feature = "inline") {
            // Without inline delivery, Converse cannot defer for a model that binds its reasoning.
            fixture.use_forceable_model();
        }
        let was_eager = fixture.case.strategy == Eager;
        fixture.run_turn("Hello.").await;
        fixture.update_settings(|settings| {
            settings.mode = if was_eager { Mode::Deferred } else { Mode::Eager };
            settings.core.pop();
        });
        fixture.restart_layer();
        fixture.run_turn("sim: call Write").await;
        assert_append_only(&fixture.simulator.requests());
        assert_eq!(fixture.offers_search_or_script(), !was_eager);

        fixture.client.compact("So far we have said hello.");
        fixture.finish_turn().await;
        assert_eq!(fixture.offers_search_or_script(), was_eager);
    }
);

matrix_test!(
    #[cases(each_api, ALL_STRATEGIES)]
    async fn tools_added_during_a_conversation_can_be_called(mut fixture: Fixture) {
        fixture.use_forceable_model();
        fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        fixture.client.tools.push(Tool::new("mcp__late__ping", "Pings a host."));
        let turn =
            fixture.run_turn(&format!("sim: call mcp__late__ping sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), ["mcp__late__ping", GET_ISSUE]);
    }
);

matrix_test!(
    #[cases(each_api, DEFERRING, buffered)]
    async fn the_first_prompt_contains_a_small_fraction_of_the_deferred_bytes(
        mut fixture: Fixture,
    ) {
        fixture.set_policy(Policy::allow_all());
        fixture.client.tools = catalog::core_tools();
        fixture.run_turn("Hello.").await;
        let baseline_tokens = fixture.simulator.last_request().prompt_tokens;
        fixture.client.tools = catalog::with_core(200);
        let definitions =
            fixture.client.tools[5..].iter().map(|tool| tool.to_json(fixture.api()).to_string());
        let deferred = definitions.map(|tool| tool.len()).sum::<usize>() as f64 / 4.0;
        fixture.reset_conversation();
        fixture.run_turn("Hello.").await;
        let ratio =
            (fixture.simulator.last_request().prompt_tokens - baseline_tokens) as f64 / deferred;
        assert!(ratio <= 0.075, "{ratio}");
    }
);
