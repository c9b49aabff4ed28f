//! The eight promises of docs/security.md, on every endpoint.

use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use tower_toolgate::access::ArgumentRule;
use tower_toolgate::{Account, Grants, Policy};

use crate::harness::{Strategy::*, *};
use crate::support::client::{Transport, decode_frames};
use crate::support::{Api, ClientError, Endpoint, ProviderResponse, StreamEnd, ToolChoice};

const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

fn build_argument_policy() -> Policy {
    let build_rule = |tool| ArgumentRule::deny(tool, "/id", "^forbidden").unwrap();
    default_policy().argument_rule(build_rule(GET_ISSUE)).argument_rule(build_rule("Read"))
}

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn p1_a_verdict_is_the_same_before_and_after_a_load(mut fixture: Fixture) {
        fixture.set_policy(build_argument_policy());
        let denied_arguments = r#"{"id":"forbidden"}"#;
        let attempts = format!(
            "sim: call_unloaded {GET_ISSUE} {denied_arguments} sim: call_unloaded {DELETE_ISSUE} sim: wrap {GET_ISSUE} {denied_arguments} sim: wrap {DELETE_ISSUE}"
        );
        // Eager mode does not declare `ToolCall`, so it forwards a call with that name like any
        // other.
        let attempts = match fixture.case.strategy {
            Eager => attempts.split(" sim: wrap").next().unwrap(),
            _ => &attempts,
        };
        assert_eq!(fixture.run_turn(attempts).await.call_names(), [""; 0]);
        let load =
            format!(r#"sim: search select:{DELETE_ISSUE} sim: call {GET_ISSUE} {{"id":"fine"}}"#);
        assert_eq!(fixture.run_turn(&load).await.call_names(), [GET_ISSUE]);
        assert_eq!(fixture.run_turn(attempts).await.call_names(), [""; 0]);
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE} {denied_arguments}")).await;
        assert_eq!(turn.call_names(), [""; 0]);
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn p1_history_grants_nothing(mut fixture: Fixture) {
        fixture.use_forceable_model();
        let direct_turn =
            fixture.client.run_turn(&fixture.simulator, &format!("sim: call {DELETE_ISSUE}")).await;
        assert_eq!(direct_turn.unwrap().call_names(), [DELETE_ISSUE]);
        fixture.simulator.take_requests();
        let turn = fixture
            .run_turn(&format!(
                "sim: call {DELETE_ISSUE} sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE}"
            ))
            .await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        assert_never_sent(&fixture.simulator.requests(), &fixture.get_description(DELETE_ISSUE));
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn p2_a_denied_definition_is_never_sent_upstream(mut fixture: Fixture) {
        fixture.run_turn("Hello.").await;
        let turn = format!(
            "sim: search remove issue for good sim: call {DELETE_ISSUE} sim: call_unloaded {DELETE_ISSUE}"
        );
        fixture.run_turn(&turn).await;
        fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_never_sent(&fixture.simulator.requests(), "Delete one");
        assert_never_sent(&fixture.simulator.requests(), "delete_label");
        assert_never_sent(&fixture.simulator.requests()[..1], "delete_issue");
    }
);

matrix_test!(
    #[cases(all_endpoints, DEFERRING)]
    async fn p2_denied_tools_influence_no_ranking_count_or_suggestion(mut with_denied: Fixture) {
        let mut without_denied = Fixture::new(with_denied.case);
        without_denied.client.tools.retain(|tool| !tool.name.contains("__delete_"));
        for fixture in [&mut with_denied, &mut without_denied] {
            let script = "sim: script text(ALL_TOOLS.map(tool => tool.name).join())";
            fixture
                .run_turn(&format!(
                    "sim: search delete issue sim: call_unloaded {DELETE_ISSUE}s {script}"
                ))
                .await;
        }
        let get_bodies = |fixture: &Fixture| {
            Vec::from_iter(fixture.simulator.requests().iter().map(|request| request.body.clone()))
        };
        assert_eq!(get_bodies(&with_denied), get_bodies(&without_denied));
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn p3_no_byte_of_a_denied_call_reaches_the_client(mut fixture: Fixture) {
        fixture.set_policy(build_argument_policy());
        let denied_arguments = r#"{"id":"forbidden"}"#;
        let turn = fixture
            .run_turn(&format!(
                "sim: call_unloaded {DELETE_ISSUE} {denied_arguments} sim+ call_unloaded Read {denied_arguments}"
            ))
            .await;
        let events = json!(turn.replies[0].events).to_string();
        for fragment in
            ["forb", "dden", "toolu_", "call_0", "toolUse", "\"tool_calls", "functionCall"]
        {
            assert!(!events.contains(fragment), "{fragment} is in {events}");
        }
        assert_eq!(turn.text(), "Done.");
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES, streamed)]
    async fn p3_a_call_is_buffered_until_its_arguments_are_checked(mut fixture: Fixture) {
        fixture.set_policy(build_argument_policy());
        let endpoint = fixture.case.endpoint;
        // The stream stalls before the event with the end of the arguments.
        fixture.simulator.set_response_hook(move |_, response| {
            let last = response
                .chunks
                .iter()
                .position(|chunk| decode_text(endpoint, chunk).contains("xyz"));
            response.chunks.truncate(last.unwrap());
            response.end = StreamEnd::Pending;
        });
        let mut response = fixture
            .open_stream(r#"sim: say Hi sim: call Read {"id":"a long strategy to xyz"}"#)
            .await;
        let received =
            decode_text(endpoint, &read_available(response.body_mut(), IDLE_TIMEOUT).await);
        for fragment in ["long", "toolu_", "call_0", "functionCall"] {
            assert!(!received.contains(fragment), "{fragment} is in {received}");
        }
    }
);

/// Decodes a prefix of a stream as text.
fn decode_text(endpoint: Endpoint, bytes: &[u8]) -> String {
    match endpoint {
        Endpoint::Bedrock => {
            decode_frames(endpoint, bytes).unwrap().into_iter().map(|frame| frame.data).collect()
        }
        _ => String::from_utf8_lossy(bytes).into(),
    }
}

matrix_test!(
    #[cases(all_endpoints, &[Eager, Auto])]
    async fn p3_a_reply_that_cannot_be_inspected_is_refused(mut fixture: Fixture) {
        fixture.simulator.set_response_hook(|_, response| {
            *response = ProviderResponse::new("text/html", vec!["<p>delete</p>".into()])
        });
        assert!(matches!(fixture.send_message("Hello.").await, Err(ClientError::Http(502, _))));
        fixture.simulator.set_response_hook(|_, response| {
            response.headers.insert("content-encoding", "compress".parse().unwrap());
        });
        assert!(matches!(fixture.send_history().await, Err(ClientError::Http(502, _))));
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn p3_a_revocation_applies_from_the_next_request(mut fixture: Fixture) {
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        fixture.revoke_tool(GET_ISSUE);
        fixture.simulator.take_requests();
        fixture.client.add_user_message(&format!(
            "sim: call {GET_ISSUE} sim: call_unloaded {GET_ISSUE} sim: call {LIST_LABEL}"
        ));
        assert_eq!(fixture.finish_turn_with_retries().await.call_names(), [LIST_LABEL]);
        assert_never_sent(&fixture.simulator.requests(), &fixture.get_description(GET_ISSUE));
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn p4_every_granted_tool_is_reachable_by_its_name(mut fixture: Fixture) {
        // `listing_bytes` is too small for the names, and `search_limit` too small to return every
        // tool.
        fixture.update_settings(|settings| {
            settings.listing_bytes = 100;
            settings.search_limit = 2.try_into().unwrap();
        });
        let mut granted: Vec<_> =
            fixture.client.tools.iter().map(|tool| tool.name.clone()).collect();
        granted.retain(|name| !name.contains("__delete_"));
        let calls: Vec<_> =
            granted.iter().map(|name| format!(r#"call {name} {{"title":"t"}}"#)).collect();
        let turn = fixture.run_turn(&format!("sim: {}", calls.join(" sim+ "))).await;
        assert_eq!(turn.call_names(), granted);
    }
);

matrix_test!(
    #[cases([messages, vertex, bedrock, responses, converse], &[Declare])]
    async fn p4_all_granted_tools_are_sent_when_deferral_cannot_work(mut fixture: Fixture) {
        fixture.client.model = fixture.case.endpoint.newest_model().into();
        let turn = fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        assert_eq!(fixture.get_loaded_tools().len(), 25);
        assert_append_only(&fixture.simulator.requests());
    }
);

/// Returns prompts that cover searches, loads, parallel and mixed turns, a denied call and an
/// unloaded call.
fn build_mixed_prompts() -> [String; 5] {
    [
        format!(
            r#"sim: say Looking. sim: search fetch issue sim: call {GET_ISSUE} {{"id":"é\n"}}"#
        ),
        "sim: say Nothing to do.".into(),
        format!(
            "sim: search calendar event sim+ call Read sim+ call_unloaded {DELETE_ISSUE} sim: call {GET_EVENT}"
        ),
        format!(
            "sim: call_unloaded {LIST_LABEL} sim: call {GET_ISSUE} sim+ call Bash sim: call_unloaded made_up sim: say Over."
        ),
        format!("sim: call_unloaded {DELETE_ISSUE}"),
    ]
}

matrix_test!(
    #[cases(all_endpoints, &[Eager, Hosted, Native, Inline, Code])]
    async fn p5_each_upstream_request_extends_the_one_before(mut fixture: Fixture) {
        fixture.client.system = build_long_system_prompt();
        for mut turn in build_mixed_prompts() {
            // Without `inline`, the arguments of an unloaded tool cannot be validated, so Responses
            // gets a `declare` load, which is an exception to P5.
            if !cfg!(feature = "inline") && fixture.client.endpoint == Endpoint::Responses {
                turn = turn
                    .replace(&format!("call_unloaded {LIST_LABEL}"), &format!("call {LIST_LABEL}"));
            }
            fixture.run_turn(&turn).await;
        }
        assert!(fixture.simulator.last_request().usage.read > 1024);
        assert_append_only(&fixture.simulator.requests());
    }
);

matrix_test!(
    #[cases(all_endpoints, &[Declare, Auto, AutoReasoning])]
    async fn p5_only_a_declared_load_changes_the_prefix(mut fixture: Fixture) {
        fixture.client.system = build_long_system_prompt();
        for turn in build_mixed_prompts() {
            fixture.run_turn(&turn).await;
        }
        let requests = fixture.simulator.requests();
        for pair in requests.windows(2) {
            let before = pair[0].prompt.visible_tools();
            let after = pair[1].prompt.visible_tools();
            assert!(after.starts_with(&before), "{before:?} became {after:?}");
            assert!(pair[1].prompt.history.starts_with(&pair[0].prompt.history));
            if before == after {
                assert_append_only(pair);
            }
        }
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn p6_the_client_gets_one_reply_with_only_its_own_tools(mut fixture: Fixture) {
        fixture.client.behavior.drop_unknown = false;
        let first = format!(
            r#"sim: say One. sim: call_unloaded {DELETE_ISSUE} sim: say Two. sim: call {GET_ISSUE} {{"id":"7"}}"#
        );
        let turn = fixture.run_turn(&first).await;
        assert_eq!(turn.replies.len(), 2);
        assert_eq!(turn.replies[0].text, "One.Two.");
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        assert_eq!(turn.calls()[0].arguments, json!({"id": "7"}));
        if fixture.api() == Api::Responses {
            for event in turn.replies[0].events.iter().map(|e| e.get("response").unwrap_or(e)) {
                let echoes_client_tools = event["tools"] == fixture.client.build_body()["tools"]
                    && event["tool_choice"] == "auto";
                assert!(
                    event["object"] != "response" || echoes_client_tools,
                    "other tools are echoed: {event}"
                );
            }
        }
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES, streamed)]
    async fn p6_text_is_streamed_without_delay_in_every_round(mut fixture: Fixture) {
        let endpoint = fixture.case.endpoint;
        fixture.simulator.set_response_hook(move |request, response| {
            if request.index == 1 {
                let index = response
                    .chunks
                    .iter()
                    .position(|chunk| decode_text(endpoint, chunk).contains("ddd"));
                response.chunks.truncate(index.unwrap() + 1);
                response.end = StreamEnd::Pending;
            }
        });
        let prompt =
            format!("sim: say aaabbbccc sim: call_unloaded {DELETE_ISSUE} sim: say dddeeefff");
        let mut response = fixture.open_stream(&prompt).await;
        let received =
            decode_text(endpoint, &read_available(response.body_mut(), IDLE_TIMEOUT).await);
        assert!(received.contains("ccc") && received.contains("ddd"), "{received}");
    }
);

/// JSON members that a parse and re-serialization would change.
const NON_CANONICAL_MEMBERS: &str =
    r#""zeta" : [1.0, 1E2, 12345678901234567890123, "\u00e9\/"],  "alpha":{"b":1,"a":2}"#;

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn p7_unrelated_bytes_are_preserved(mut fixture: Fixture) {
        fixture.client.tools[1].schema["odd"] = 0.into();
        fixture.client.extra_fields = json!({"odd": 0});
        fixture.client.add_user_message(r#"sim: say Héllo sim: call Read {"b":1.0, "a":2}"#);
        fixture.client.history[0]["odd"] = 0.into();
        let mut request = fixture.client.build_request();
        request.headers_mut().remove("content-length");
        request.headers_mut().insert("x-trace", "a, b".parse().unwrap());
        let request = request.map(|body| {
            str::from_utf8(&body).unwrap().replace(r#""odd":0"#, NON_CANONICAL_MEMBERS)
        });
        let response = fixture.build_service().round_trip(request.map(Bytes::from)).await.unwrap();

        let upstream = fixture.simulator.last_request();
        assert_eq!(
            upstream.text().matches(NON_CANONICAL_MEMBERS).count(),
            3,
            "{}",
            upstream.text()
        );
        assert_eq!(upstream.path, fixture.client.path());
        assert_eq!(upstream.headers["x-trace"], "a, b");
        assert_eq!(upstream.headers["authorization"], "Bearer dummy-key");
        assert_eq!(response.headers()["request-id"], "req_0");
        // Responses echoes `tools`, which the layer must rewrite.
        if fixture.api() != Api::Responses {
            assert_eq!(response.body(), &upstream.response_body);
        }
    }
);

matrix_test!(
    #[cases(all_endpoints, &[Eager, Hosted, Auto])]
    async fn p7_with_nothing_to_defer_or_deny_nothing_changes(mut fixture: Fixture) {
        fixture.client.tools = build_tools(4);
        fixture
            .client
            .add_user_message(&format!("sim: say Hello. sim: call {GET_ISSUE} sim+ call Read"));
        for _ in 0..2 {
            let request = fixture.client.build_request();
            let reply = fixture.send_history().await.unwrap();
            assert_eq!(&fixture.simulator.last_request().body, request.body());
            assert_eq!(reply.raw, fixture.simulator.last_request().response_body);
            fixture.add_tool_results(&reply);
        }
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn p7_chunk_boundaries_never_change_a_result(fixture: Fixture) {
        let mut results = Vec::new();
        // The ids of a script's calls are random, so code mode's replies are compared as events.
        let random_id = regex::Regex::new("call_tg[0-9a-f]{22}").unwrap();
        for max_chunk_size in [None, Some(1), Some(40), Some(usize::MAX)] {
            let mut fixture = Fixture::new(fixture.case);
            fixture.client.tools.truncate(20);
            fixture.simulator.set_response_hook(move |request, response| {
                let mut rng = fastrand::Rng::with_seed(request.index as u64);
                if let Some(max_chunk_size) = max_chunk_size {
                    response.rechunk(|| rng.usize(1..=max_chunk_size));
                }
            });
            let prompt = format!(
                r#"sim: say 日本語 sim: call_unloaded {DELETE_ISSUE} sim: call {GET_ISSUE} {{"id":"😀"}}"#
            );
            let turn = fixture.run_turn(&prompt).await;
            let replies: Vec<_> = (turn.replies.into_iter())
                .map(|reply| match fixture.case.strategy {
                    Code => random_id
                        .replace_all(&serde_json::to_string(&reply.events).unwrap(), "id")
                        .into_owned()
                        .into(),
                    _ => reply.raw,
                })
                .collect();
            let requests: Vec<_> =
                fixture.simulator.requests().iter().map(|request| request.body.clone()).collect();
            results.push((replies, requests));
            assert_eq!(results.last(), results.first(), "with chunks of up to {max_chunk_size:?}");
        }
    }
);

matrix_test!(
    #[cases(all_endpoints, SEARCHING)]
    async fn p8_no_state_crosses_accounts_or_credentials(fixture: Fixture) {
        for by_account in [true, false] {
            let mut fixture = Fixture::new(fixture.case);
            if by_account {
                fixture.set_policy(
                    default_policy().account("ann", Grants::all()).account("bob", Grants::all()),
                );
                fixture.client.extensions.insert(Account::new("ann"));
            }
            fixture.run_turn("sim: search issue").await;
            fixture.run_turn("sim: say Going on.").await;
            assert!(fixture.get_loaded_tools().len() > CORE_TOOLS.len());
            if by_account {
                fixture.client.extensions.insert(Account::new("bob"));
            } else {
                fixture.client.headers.insert("authorization", "Bearer another".parse().unwrap());
            }
            fixture.client.add_user_message("sim: say And on.");
            fixture.finish_turn_with_retries().await;
            assert_eq!(fixture.get_loaded_tools(), CORE_TOOLS);
        }
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn p8_rounds_are_capped(mut fixture: Fixture) {
        fixture.update_settings(|settings| settings.limits.rounds = 3);
        let result =
            fixture.send_message(&format!("sim: forever call_unloaded {DELETE_ISSUE}")).await;
        if fixture.api() == Api::Converse {
            // Converse has no `tool_choice` that disables tools.
            assert!(assert_error(result).contains("limits.rounds"));
        } else {
            let reply = result.unwrap();
            assert_eq!((reply.text.as_str(), reply.calls.len()), ("Done.", 0));
            assert_eq!(fixture.get_last_prompt().tool_choice, ToolChoice::None);
        }
        assert_eq!(
            fixture.simulator.requests().len(),
            4,
            "expected the first round and 3 hidden rounds"
        );
    }
);

matrix_test!(
    #[cases(all_endpoints, &[Eager, Auto])]
    async fn p8_a_buffered_call_has_a_size_limit(mut fixture: Fixture) {
        fixture.set_policy(build_argument_policy());
        fixture.client.tools = build_tools(0);
        fixture.update_settings(|settings| settings.limits.reply_bytes = 20_000);
        let build_directive = |bytes| format!(r#"sim: call Read {{"id":"{}"}}"#, "x".repeat(bytes));
        assert_eq!(fixture.run_turn(&build_directive(500)).await.call_names(), ["Read"]);
        assert_error(fixture.send_message(&build_directive(30_000)).await);
    }
);

matrix_test!(
    #[cases(all_endpoints, ALL_STRATEGIES)]
    async fn p8_a_failing_or_hanging_store_affects_neither_grants_nor_the_conversation(
        mut fixture: Fixture,
    ) {
        fixture.run_turn(&format!("sim: call {GET_ISSUE}")).await;
        for state in [StoreState::Failing, StoreState::Hanging, StoreState::Healthy] {
            *fixture.store.state.lock().unwrap() = state;
            fixture.client.add_user_message(&format!(
                "sim: call_unloaded {DELETE_ISSUE} sim: call {LIST_LABEL}"
            ));
            assert_eq!(
                fixture.finish_turn_with_retries().await.call_names(),
                [LIST_LABEL],
                "{state:?}"
            );
        }
    }
);
