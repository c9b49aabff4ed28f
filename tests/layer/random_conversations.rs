//! Seeded random conversations with policy changes, restarts, journal misses and model changes.

use std::ops::Range;

use fastrand::Rng;
use rstest::rstest;

use crate::harness::*;
use crate::support::{ClientBehavior, ClientError, Endpoint, HistoryMode, Reply};

const TOOLS: [&str; 7] = [
    "Read",
    "Bash",
    GET_ISSUE,
    "mcp__tracker__list_issue",
    "mcp__tracker__get_comment",
    "mcp__tracker__update_milestone",
    DELETE_ISSUE,
];

struct Conversation {
    fixture: Fixture,
    rng: Rng,
    denied: Vec<&'static str>,
}

/// Runs one five-turn conversation for each seed. The seed selects the case.
fn run_conversations(seeds: Range<usize>) {
    let cases = Endpoint::ALL.map(|endpoint| Cases::new(endpoint, ALL_STRATEGIES).0).concat();
    for seed in seeds {
        let case = cases[seed % cases.len()];
        println!("seed {seed}: {case:?}");
        block_on_paused(async {
            let mut conversation = Conversation::new(seed as u64, case);
            for _ in 0..5 {
                conversation.run_turn().await;
            }
        });
    }
}

#[rstest]
fn random_conversations_terminate(#[values(0, 100)] first_seed: usize) {
    run_conversations(first_seed..first_seed + 100);
}

#[rstest]
#[ignore = "long sweep; .ci/run runs it"]
fn sweep_random_conversations_terminate(#[values(200, 400, 600, 800)] first_seed: usize) {
    run_conversations(first_seed..first_seed + 200);
}

impl Conversation {
    fn new(seed: u64, case: Case) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut fixture = Fixture::new(case);
        let history_modes = [
            HistoryMode::Items,
            HistoryMode::ItemsWithoutIds,
            HistoryMode::References,
            HistoryMode::PreviousId,
        ];
        fixture.client.behavior = ClientBehavior {
            drop_unknown: rng.bool(),
            reorder_keys: rng.bool(),
            drop_reasoning: rng.u8(..5) == 0,
            cache_markers: rng.bool(),
            mark_last_tool: rng.bool(),
            collapse_text: rng.bool(),
            history_mode: rng.choice(history_modes).unwrap(),
        };
        fixture.client.tools = build_tools(15);
        let mut conversation = Self { fixture, rng, denied: vec![DELETE_ISSUE] };
        if case.endpoint == Endpoint::Chat {
            conversation.switch_model();
        }
        conversation
    }

    fn switch_model(&mut self) {
        let endpoint = self.fixture.case.endpoint;
        // DeepSeek and Mistral reject a history from another server, with or without the layer.
        let models = match endpoint {
            Endpoint::Chat => ["gpt-4.1", "openrouter/auto", "ollama/qwen3"],
            Endpoint::Messages => {
                [endpoint.newest_model(), endpoint.legacy_model(), "claude-sonnet-4-6"]
            }
            Endpoint::Responses => [endpoint.newest_model(), endpoint.legacy_model(), "gpt-5.5"],
            _ => [endpoint.newest_model(), endpoint.legacy_model(), endpoint.newest_model()],
        };
        self.fixture.client.model = self.rng.choice(models).unwrap().into();
    }

    /// Applies a random event between two requests.
    fn apply_random_event(&mut self) {
        let event = self.rng.u8(..24);
        println!("  event {event}");
        match event {
            0 => self.fixture.clear_journal(),
            1 => self.fixture.restart_layer(),
            2 => {
                let tool = self.rng.choice(TOOLS).unwrap();
                self.denied.push(tool);
                self.fixture.revoke_tool(tool);
            }
            3 => {
                self.denied = vec![DELETE_ISSUE];
                self.fixture.set_policy(default_policy());
            }
            4 => {
                let strategy = self.rng.choice(ALL_STRATEGIES).unwrap();
                self.fixture.update_settings(|settings| *settings = strategy.build_settings());
            }
            _ => {}
        }
    }

    /// Generates directives that use each tool at most once. Also returns the tools that must be
    /// called.
    fn generate_directives(&mut self) -> (String, Vec<&'static str>) {
        let mut tools = TOOLS;
        let mut text = String::new();
        let mut expected_calls = Vec::new();
        self.rng.shuffle(&mut tools);
        for (index, tool) in tools.into_iter().take(self.rng.usize(1..=4)).enumerate() {
            text += if index > 0 && self.rng.bool() { " sim+ " } else { " sim: " };
            text += &match self.rng.u8(..8) {
                0 => format!("say Note {index}."),
                1 => format!("search {}", tool.replace('_', " ").trim()),
                2 => format!("search select:{DELETE_ISSUE},absent{index}"),
                3 => format!("call_unloaded {DELETE_ISSUE}"),
                verb => {
                    // A call to an unloaded tool may get a corrective result, which the model need
                    // not follow.
                    expected_calls.extend((verb != 4).then_some(tool));
                    format!(
                        r#"{} {tool} {{"id":"{index}"}}"#,
                        if verb == 4 { "call_unloaded" } else { "call" }
                    )
                }
            };
        }
        (text, expected_calls)
    }

    async fn run_turn(&mut self) {
        match self.rng.u8(..10) {
            0 => self.fixture.client.compact("This is a summary."),
            1 => self.switch_model(),
            _ => {}
        }
        let (text, mut expected_calls) = self.generate_directives();
        println!("{} {text}", self.fixture.client.model);
        self.fixture.client.add_user_message(&text);
        for _ in 0..8 {
            self.apply_random_event();
            expected_calls.retain(|tool| !self.denied.contains(tool));
            let reply = self.send().await;
            for call in &reply.calls {
                let name = call.name.as_str();
                assert!(
                    TOOLS.contains(&name) && !self.denied.contains(&name),
                    "{name} was released"
                );
                expected_calls.retain(|tool| *tool != name);
            }
            if reply.calls.is_empty() {
                return assert_eq!(expected_calls, [""; 0], "granted tools were not called");
            }
            self.fixture.add_tool_results(&reply);
        }
        panic!("the turn did not end within 8 requests");
    }

    async fn send(&mut self) -> Reply {
        let mut result = self.fixture.send_history().await;
        if matches!(&result, Err(ClientError::Http(400, body)) if body.contains("previous_response_not_found"))
        {
            self.fixture.client.previous_response = None;
            result = self.fixture.send_history().await;
        }
        let requests = self.fixture.simulator.take_requests();
        for request in &requests {
            println!("  {:?} {:?}", request.rejection, request.outputs);
        }
        for tool in &self.denied {
            assert_never_sent(&requests, &self.fixture.get_description(tool));
        }
        result.unwrap_or_else(|error| panic!("{error:?}"))
    }
}
