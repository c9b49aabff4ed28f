//! A test client, the layer and the provider simulator, configured for one [`Case`].

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::Response;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};
use tower_toolgate::audit::RequestRecord;
use tower_toolgate::{Body, Policy, Settings, ToolGate, ToolGateLayer};

use super::Strategy::{Auto, Declare};
use super::{Case, RecordingObserver, TestStore};
use crate::support::{
    Api, Client, ClientError, Json, Prompt, Reply, Simulator, Tool, Turn, catalog,
};

pub const GET_ISSUE: &str = "mcp__tracker__get_issue";
pub const LIST_LABEL: &str = "mcp__tracker__list_label";
pub const CREATE_ISSUE: &str = "mcp__tracker__create_issue";
pub const GET_EVENT: &str = "mcp__calendar__get_event";
/// Denied by [`default_policy`].
pub const DELETE_ISSUE: &str = "mcp__tracker__delete_issue";
pub const CORE_TOOLS: [&str; 5] = ["Bash", "Read", "Edit", "Grep", "Write"];

pub struct Fixture {
    pub case: Case,
    pub client: Client,
    pub simulator: Simulator,
    pub layer: ToolGateLayer,
    pub settings: Settings,
    pub store: Arc<TestStore>,
    pub observer: Arc<RecordingObserver>,
    policy: Policy,
}

/// Returns the core tools and `count` generated tools, with short definitions to reduce run time.
pub fn build_tools(count: usize) -> Vec<Tool> {
    let shorten = |mut tool: Tool| {
        tool.description.truncate(tool.description.find('.').unwrap() + 1);
        tool.schema["properties"] = tool.schema["properties"].select_keys(&["id", "title"]);
        tool
    };
    catalog::core_tools()
        .into_iter()
        .chain(catalog::generate(count).into_iter().map(shorten))
        .collect()
}

pub fn default_policy() -> Policy {
    Policy::allow_all().deny(["*__delete_*"])
}

impl Fixture {
    /// Creates a fixture whose client declares the core tools, 20 other granted tools and 5 denied
    /// tools.
    pub fn new(case: Case) -> Self {
        static DEFAULT_TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| build_tools(25));
        let mut client = Client::new(case.endpoint, case.stream, DEFAULT_TOOLS.clone());
        if matches!(case.strategy, Declare | Auto) {
            client.model = case.endpoint.legacy_model().into();
        }
        let mut fixture = Self {
            case,
            client,
            simulator: Simulator::new(),
            layer: ToolGateLayer::new(default_policy()),
            settings: case.strategy.build_settings(),
            store: Arc::default(),
            observer: Arc::default(),
            policy: default_policy(),
        };
        fixture.restart_layer();
        fixture
    }

    /// Replaces the layer with a new one on the same store.
    pub fn restart_layer(&mut self) {
        self.layer = ToolGateLayer::new(self.policy.clone())
            .with_settings(self.settings.clone())
            .with_store(self.store.clone())
            .with_observer(self.observer.clone());
    }

    pub fn clear_journal(&mut self) {
        self.store = Arc::default();
        self.restart_layer();
    }

    pub fn update_settings(&mut self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.settings);
        self.layer.handle().set_settings(self.settings.clone());
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.policy = policy.clone();
        self.layer.handle().set_policy(policy);
    }

    pub fn revoke_tool(&mut self, name: &str) {
        self.set_policy(self.policy.clone().deny([name]));
    }

    pub fn api(&self) -> Api {
        self.case.endpoint.api()
    }

    pub fn build_service(&self) -> ToolGate<Simulator> {
        self.layer.layer(self.simulator.clone())
    }

    /// Adds the user message `text` and calls [`Self::finish_turn`].
    pub async fn run_turn(&mut self, text: &str) -> Turn {
        self.client.add_user_message(text);
        self.finish_turn().await
    }

    /// Runs the agent loop until a reply has no calls, and asserts that the provider rejects nothing.
    pub async fn finish_turn(&mut self) -> Turn {
        let before = self.simulator.rejections().len();
        let turn = self.finish_turn_with_retries().await;
        assert_eq!(
            self.simulator.rejections()[before..],
            [""; 0],
            "the provider rejected a request"
        );
        turn
    }

    /// Like [`Self::finish_turn`], but allows upstream rejections that the layer retries.
    pub async fn finish_turn_with_retries(&mut self) -> Turn {
        let turn = self
            .client
            .finish_turn(&self.build_service(), |call| format!("ran {}", call.name))
            .await;
        let turn = turn.unwrap_or_else(|error| panic!("{error:?}"));
        turn.replies.iter().for_each(|reply| self.assert_no_injected_tools(reply));
        turn
    }

    /// Sends the user message `text` and returns one reply, without running its calls.
    pub async fn send_message(&mut self, text: &str) -> Result<Reply, ClientError> {
        self.client.add_user_message(text);
        self.send_history().await
    }

    pub async fn send_history(&mut self) -> Result<Reply, ClientError> {
        let reply = self.client.send(&self.build_service()).await?;
        self.assert_no_injected_tools(&reply);
        Ok(reply)
    }

    pub fn add_tool_results(&mut self, reply: &Reply) {
        self.client.add_tool_results(reply, |call| format!("ran {}", call.name));
    }

    /// Sends the user message `text` and returns the response with its body unread.
    pub async fn open_stream(&mut self, text: &str) -> Response<Body> {
        self.client.add_user_message(text);
        self.build_service().oneshot(self.client.build_request().map(Full::new)).await.unwrap()
    }

    /// Starts a new conversation with the same layer.
    pub fn reset_conversation(&mut self) {
        self.client.history = Vec::new();
        self.client.previous_response = None;
        self.client.system.push_str(" Again.");
    }

    /// Asserts that `reply` mentions no injected tool and no hosted search that the client did not
    /// declare.
    pub fn assert_no_injected_tools(&self, reply: &Reply) {
        let events = Vec::from_iter(reply.events.iter().map(Value::to_string)).concat();
        let injected_names =
            crate::support::INJECTED_TOOL_NAMES.into_iter().chain(["defer_loading", "namespace"]);
        for name in injected_names.filter(|name| events.contains(name)) {
            let is_declared_by_client = self.client.build_body().to_string().contains(name);
            assert!(is_declared_by_client, "the reply contains {name}: {events}");
        }
    }

    /// Returns the prompt of the last upstream request.
    pub fn get_last_prompt(&self) -> Prompt {
        self.simulator.last_request().prompt.clone()
    }

    /// Returns the client's tools whose definitions are in the last prompt, by any delivery.
    pub fn get_loaded_tools(&self) -> Vec<String> {
        let prompt = self.get_last_prompt();
        let inline = prompt.inline_tools();
        let names = self.client.tools.iter().map(|tool| tool.name.clone());
        names
            .filter(|name| {
                prompt.is_visible(name) || inline.iter().any(|tool| tool["name"] == *name)
            })
            .collect()
    }

    pub fn is_loaded(&self, name: &str) -> bool {
        self.get_loaded_tools().iter().any(|loaded| loaded == name)
    }

    /// Returns whether the last upstream request declares a search tool or `ToolScript`.
    pub fn offers_search_or_script(&self) -> bool {
        let prompt = self.get_last_prompt();
        let is_injected =
            |name: &&str| name.starts_with("ToolSearch") || name.starts_with("ToolScript");
        prompt.hosted_search
            || prompt.client_search.is_some()
            || prompt.visible_tools().iter().any(is_injected)
    }

    /// Returns the tool results that follow the last directives, joined by newlines.
    pub fn get_tool_results(&self) -> String {
        let prompt = self.get_last_prompt();
        let mut results: Vec<_> =
            prompt.input_texts().rev().take_while(|text| !text.contains("sim: ")).collect();
        results.reverse();
        results.join("\n")
    }

    #[track_caller]
    pub fn assert_tool_results_contain(&self, expected: &str) {
        let results = self.get_tool_results();
        assert!(results.contains(expected), "expected {expected:?} in: {results}");
    }

    /// Returns the line of [`Self::get_tool_results`] that starts with `label`.
    pub fn find_result_line(&self, label: &str) -> String {
        self.get_tool_results()
            .lines()
            .find(|line| line.starts_with(label))
            .unwrap_or_default()
            .into()
    }

    pub fn get_description(&self, name: &str) -> String {
        self.client.tools.iter().find(|tool| tool.name == name).unwrap().description.clone()
    }

    /// Switches to a model with the same search capability that also accepts a forced
    /// `tool_choice`.
    pub fn use_forceable_model(&mut self) {
        let model = &mut self.client.model;
        *model = model.replace("fable-5-2", "sonnet-4-6").replace("opus-5-5", "sonnet-4-6");
    }

    /// Sets `tool_choice` to require a call to `name`, or to any tool if `name` is `None`.
    pub fn force_tool_choice(&mut self, name: Option<&str>) {
        self.use_forceable_model();
        self.client.extra_fields = match (self.api(), name) {
            (Api::Messages, None) => json!({"tool_choice": {"type": "any"}}),
            (Api::Messages, _) => json!({"tool_choice": {"type": "tool", "name": name}}),
            (Api::Chat | Api::Responses, None) => json!({"tool_choice": "required"}),
            (Api::Chat, _) => {
                json!({"tool_choice": {"type": "function", "function": {"name": name}}})
            }
            (Api::Responses, _) => json!({"tool_choice": {"type": "function", "name": name}}),
            (Api::Gemini, None) => {
                json!({"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}})
            }
            (Api::Gemini, _) => json!({"toolConfig":
                {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [name]}}}),
            (Api::Converse, None) => json!({"toolConfig": {"toolChoice": {"any": {}}}}),
            (Api::Converse, _) => json!({"toolConfig": {"toolChoice": {"tool": {"name": name}}}}),
        };
    }

    /// Returns the audit record of the last client request.
    pub fn get_request_record(&self) -> RequestRecord {
        self.observer.requests.lock().unwrap().last().expect("no request was audited").clone()
    }
}

/// Reads `body` until it ends or yields nothing for `idle_timeout`.
pub async fn read_available(body: &mut Body, idle_timeout: Duration) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Ok(Some(frame)) = tokio::time::timeout(idle_timeout, body.frame()).await {
        bytes.extend(frame.unwrap().into_data().unwrap());
    }
    bytes
}
