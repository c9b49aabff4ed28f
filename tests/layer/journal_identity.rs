//! A journal entry replaces only the turn that it was written for.

use rstest::rstest;
use serde_json::{Value, json};
use tower_toolgate::{Policy, ToolGateLayer};

use crate::harness::*;

const RANDOM_ID: &str = "toolu_01Xk9QwZr4TbN7mPaLc2";
const COUNTER_ID: &str = "toolu_0000000000000002";

/// A conversation on Messages with a mock upstream.
#[derive(Clone)]
struct Conversation {
    layer: ToolGateLayer,
    request: Value,
}

impl Conversation {
    fn new(layer: &ToolGateLayer) -> Self {
        let tools: Vec<_> = (0..12).map(|index| json!({"name": format!("tool_{index}")})).collect();
        let request = json!({"model": "local", "tools": tools, "messages": [{"role": "user", "content": "Go."}]});
        Self { layer: layer.clone(), request }
    }

    /// Sends the request, and adds the reply and the client's next message to the history.
    /// `rounds` has one content block per round. Returns the first upstream request.
    fn run_rounds(&mut self, rounds: &[Value]) -> String {
        let replies: Vec<_> =
            rounds.iter().map(|block| json!({"content": [block]}).to_string()).collect();
        let replies: Vec<_> = replies.iter().map(String::as_str).collect();
        let exchange =
            send_with_replies(&self.layer, build_request(MESSAGES_PATH, &self.request), &replies);
        let content = serde_json::from_str::<Value>(&exchange.body).unwrap()["content"].take();
        let answer = match content[0].get("id") {
            Some(id) => json!([{"type": "tool_result", "tool_use_id": id, "content": "ok"}]),
            None => json!("Next."),
        };
        let history = self.request["messages"].as_array_mut().unwrap();
        history.push(json!({"role": "assistant", "content": content}));
        history.push(json!({"role": "user", "content": answer}));
        exchange.upstream_requests[0].1.clone()
    }

    fn get_next_upstream_request(&mut self) -> String {
        self.run_rounds(&[build_text("Done.")])
    }
}

fn build_text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn build_search(id: &str) -> Value {
    json!({"type": "tool_use", "id": id, "name": "ToolSearch", "input": {"query": "select:tool_11"}})
}

fn build_call(id: &str, card: &str) -> Value {
    json!({"type": "tool_use", "id": id, "name": "tool_11", "input": {"card": card}})
}

fn build_layer() -> ToolGateLayer {
    ToolGateLayer::new(Policy::allow_all())
}

#[rstest]
fn edited_arguments_reach_the_provider(#[values(RANDOM_ID, COUNTER_ID)] id: &str) {
    let mut conversation = Conversation::new(&build_layer());
    conversation.run_rounds(&[build_search("hidden_1"), build_call(id, "ORIGINAL")]);
    assert!(conversation.clone().get_next_upstream_request().contains("hidden_1"));

    conversation.request["messages"][1]["content"][0]["input"]["card"] = json!("REDACTED");
    let upstream = conversation.get_next_upstream_request();
    assert!(upstream.contains("REDACTED") && !upstream.contains("ORIGINAL"), "{upstream}");
}

#[test]
fn a_counter_id_does_not_bring_another_conversations_arguments() {
    let layer = build_layer();
    Conversation::new(&layer)
        .run_rounds(&[build_search("hidden_1"), build_call(COUNTER_ID, "FIRST")]);
    let mut second = Conversation::new(&layer);
    let history = second.request["messages"].as_array_mut().unwrap();
    history.push(json!({"role": "assistant", "content": [build_call(COUNTER_ID, "SECOND")]}));
    history.push(
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": COUNTER_ID}]}),
    );
    let upstream = second.get_next_upstream_request();
    assert!(upstream.contains("SECOND") && !upstream.contains("FIRST"), "{upstream}");
}

#[rstest]
#[case::other_user(|request: &mut Value| request["metadata"] = json!({"user_id": "second"}))]
#[case::other_model(|request: &mut Value| request["model"] = json!("other"))]
#[case::other_tools(|request: &mut Value| request["tools"][11]["name"] = json!("other"))]
fn equal_text_does_not_bring_another_conversations_rounds(#[case] change: fn(&mut Value)) {
    let layer = build_layer();
    let mut first = Conversation::new(&layer);
    first.run_rounds(&[build_search("hidden_1"), build_text("OK.")]);
    let mut second = first.clone();
    change(&mut second.request);
    assert!(!second.get_next_upstream_request().contains("hidden_1"));
    assert!(first.get_next_upstream_request().contains("hidden_1"));
}

#[test]
fn hidden_rounds_survive_a_changing_system_prompt() {
    let mut conversation = Conversation::new(&build_layer());
    conversation.request["system"] = json!("10:00");
    conversation.run_rounds(&[build_search("hidden_1"), build_call(RANDOM_ID, "1")]);
    conversation.request["system"] = json!("10:01");
    conversation.run_rounds(&[build_search("hidden_2"), build_text("OK.")]);
    conversation.request["system"] = json!("10:02");
    let upstream = conversation.get_next_upstream_request();
    assert!(upstream.contains("hidden_1") && upstream.contains("hidden_2"), "{upstream}");
}

#[test]
fn an_identical_run_does_not_evict_the_first_runs_entry() {
    let layer = build_layer();
    let mut first = Conversation::new(&layer);
    first.run_rounds(&[build_search("hidden_1"), build_text("OK.")]);
    Conversation::new(&layer).run_rounds(&[build_search("hidden_2"), build_text("OK.")]);
    assert!(first.get_next_upstream_request().contains("hidden_1"));
}

#[cfg(feature = "code-mode")]
fn build_script_prompt() -> String {
    format!("sim: script await tools.{GET_ISSUE}({{id:'1'}}); await tools.{LIST_LABEL}({{id:'2'}})")
}

#[cfg(feature = "code-mode")]
matrix_test!(
    #[cases(each_api, &[Strategy::Code])]
    async fn identical_runs_finish_their_scripts_and_stay_append_only(mut fixture: Fixture) {
        let new_client = fixture.client.clone();
        for _ in 0..3 {
            fixture.client = new_client.clone();
            let turn = fixture.run_turn(&build_script_prompt()).await;
            assert_eq!(turn.call_names(), [GET_ISSUE, LIST_LABEL]);
            assert_append_only(&fixture.simulator.take_requests());
        }
    }
);

#[cfg(feature = "code-mode")]
matrix_test!(
    #[cases(each_api, &[Strategy::Code], buffered)]
    async fn a_script_continues_after_the_system_prompt_changes(mut fixture: Fixture) {
        let reply = fixture.send_message(&build_script_prompt()).await.unwrap();
        fixture.add_tool_results(&reply);
        fixture.client.system.push_str(" It is 10:01.");
        assert_eq!(fixture.send_history().await.unwrap().calls[0].name, LIST_LABEL);
    }
);

#[cfg(feature = "code-mode")]
matrix_test!(
    #[cases(each_api, &[Strategy::Code], buffered)]
    async fn the_model_is_told_when_its_script_is_lost(mut fixture: Fixture) {
        let reply = fixture.send_message(&build_script_prompt()).await.unwrap();
        fixture.add_tool_results(&reply);
        fixture.clear_journal();
        fixture.send_history().await.unwrap();
        assert!(fixture.simulator.last_request().text().contains("The script was interrupted"));
    }
);
