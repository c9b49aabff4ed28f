//! A model that performs generated actions, and predicts which calls the client must receive.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use super::case::{Case, Exchange, ModelAction, ScriptOrder, ToolCall};
use super::model::{Rules, ToolKind};
use crate::support::{Api, Call, ModelOutput, Prompt};

/// Counts of the situations that were checked, so that a test can assert its coverage.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counters {
    pub exchanges: usize,
    pub released_calls: usize,
    pub denied_calls: usize,
    pub loaded_tools: usize,
    pub script_calls: usize,
    pub revocations_during_script: usize,
    pub redactions: usize,
    pub repeated_runs: usize,
}

/// The model of one conversation, with the reference model's expectations for its calls.
pub struct Oracle {
    case: Case,
    rules: Rules,
    rounds: VecDeque<Vec<ModelAction>>,
    /// Calls that the client must receive in the current exchange.
    required_calls: Vec<ToolCall>,
    /// Calls that the client may receive in the current exchange.
    optional_calls: Vec<ToolCall>,
    /// The remaining calls of the suspended script.
    script_calls: VecDeque<ToolCall>,
    /// The policy or the journal changed while the script was suspended, so it may end early.
    may_abort_script: bool,
    /// Tools that the model selected in the previous round.
    selected_tools: Vec<&'static str>,
    counters: Arc<Mutex<Counters>>,
}

impl Oracle {
    pub fn new(case: &Case, counters: Arc<Mutex<Counters>>) -> Self {
        Self {
            case: case.clone(),
            rules: case.rules.clone(),
            rounds: VecDeque::new(),
            required_calls: Vec::new(),
            optional_calls: Vec::new(),
            script_calls: VecDeque::new(),
            may_abort_script: false,
            selected_tools: Vec::new(),
            counters,
        }
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn counters(&self) -> MutexGuard<'_, Counters> {
        self.counters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin_exchange(&mut self, exchange: &Exchange) {
        if let Some(rules) = &exchange.rules {
            let mut allowed_before = self.script_calls.clone();
            allowed_before.retain(|call| self.is_script_call_allowed(call));
            self.rules = rules.clone();
            if allowed_before.iter().any(|call| !self.is_script_call_allowed(call)) {
                self.counters().revocations_during_script += 1;
            }
        }
        self.rounds = exchange.rounds.iter().cloned().collect();
        self.may_abort_script |= exchange.restart || exchange.rules.is_some();
        self.selected_tools.clear();
        if self.may_abort_script {
            self.optional_calls.extend(&self.script_calls);
        } else {
            self.expect_next_script_call();
        }
    }

    /// Asserts that the client received every required call, and otherwise only optional calls.
    pub fn check_received_calls(&mut self, calls: &[Call]) {
        for Call { name, namespace, arguments, .. } in calls {
            let name = match namespace {
                Some(namespace) => format!("{namespace}__{name}"),
                None => name.clone(),
            };
            assert!(
                self.rules.allows_call(&name, arguments),
                "P3: the client received {name} {arguments}"
            );
            let remove_match = |expected: &mut Vec<ToolCall>| {
                let is_match =
                    |call: &ToolCall| call.name == name && parse_arguments(call) == *arguments;
                expected.iter().position(is_match).map(|index| expected.remove(index))
            };
            let matched = remove_match(&mut self.required_calls)
                .or_else(|| remove_match(&mut self.optional_calls));
            assert!(matched.is_some(), "P6: the model never called {name} {arguments}");
            self.counters().released_calls += 1;
        }
        assert!(
            self.required_calls.is_empty(),
            "P4: the client never received {:?}",
            self.required_calls
        );
        self.optional_calls.clear();
        self.counters().exchanges += 1;
    }

    /// Checks `prompt` and returns the model's output for the next round.
    pub fn generate_outputs(&mut self, prompt: &Prompt) -> Vec<ModelOutput> {
        if let Some(name) = self.case.forged_call.take() {
            return vec![ModelOutput::call(name, "{}")];
        }
        self.check_prompt(prompt);
        // The layer calls the model only when no script is suspended.
        self.script_calls.clear();
        // Converse cannot represent a call in a request without tools.
        if self.case.endpoint.api() == Api::Converse && prompt.tools.is_empty() {
            self.rounds.clear();
        }
        let mut outputs = Vec::new();
        let mut has_script = false;
        for action in self.rounds.pop_front().unwrap_or_default() {
            match action {
                ModelAction::Text => outputs.push(ModelOutput::text("Working. ")),
                ModelAction::WrappedCall(call) if prompt.is_visible("ToolCall") => {
                    self.expect_call(prompt, call);
                    let ToolCall { name, arguments } = call;
                    let wrapper = format!(r#"{{"name":"{name}","arguments":{arguments}}}"#);
                    outputs.push(ModelOutput::call("ToolCall", wrapper));
                }
                ModelAction::Call(call) | ModelAction::WrappedCall(call) => {
                    self.expect_call(prompt, call);
                    outputs.push(self.build_direct_call(prompt, call));
                }
                ModelAction::Script(calls, order) => {
                    if !has_script && prompt.is_visible("ToolScript") {
                        has_script = true;
                        outputs.push(self.start_script(calls, order));
                    }
                }
                ModelAction::Search(query) => {
                    outputs.extend(build_search(prompt, query.into(), &outputs));
                }
                ModelAction::Select(names) => {
                    let query = format!("select:{}", names.join(","));
                    if let Some(search) = build_search(prompt, query, &outputs) {
                        self.selected_tools.extend(names);
                        outputs.push(search);
                    }
                }
            }
            if matches!(outputs.last(), Some(ModelOutput::HostedSearch(_))) {
                break;
            }
        }
        if outputs.is_empty() {
            outputs.push(ModelOutput::text("Done."));
        }
        outputs
    }

    fn check_prompt(&mut self, prompt: &Prompt) {
        let can_load = prompt.is_visible("ToolSearch")
            || prompt.is_visible("ToolScript")
            || prompt.client_search.is_some();
        for name in &self.case.tools {
            let is_loaded = has_definition(prompt, name);
            let is_declared = prompt.find_tool(name).is_some();
            if !self.rules.grants_tool(name, ToolKind::Ordinary) {
                assert!(!is_loaded && !is_declared, "P2: the prompt contains {name}");
            } else if self.selected_tools.contains(name) {
                assert!(is_loaded, "P4: selecting {name} did not load it");
                self.counters().loaded_tools += 1;
            } else {
                let is_reachable = is_loaded || can_load || prompt.hosted_search && is_declared;
                assert!(is_reachable, "P4: the model cannot load {name}");
            }
        }
        self.selected_tools.clear();
    }

    fn expect_call(&mut self, prompt: &Prompt, call: ToolCall) {
        if !self.rules.allows_call(call.name, &parse_arguments(&call)) {
            self.counters().denied_calls += 1;
        } else if has_definition(prompt, call.name) {
            self.required_calls.push(call);
        } else {
            self.optional_calls.push(call);
        }
    }

    fn build_direct_call(&self, prompt: &Prompt, call: ToolCall) -> ModelOutput {
        let declared = prompt.find_tool(call.name);
        let (namespace, name) = match (declared, self.case.split_namespace(call.name)) {
            (Some(tool), _) => (tool.namespace.clone(), tool.name.clone()),
            (None, Some((namespace, member))) => (Some(namespace.into()), member.into()),
            (None, None) => (None, call.name.into()),
        };
        ModelOutput::Call { name, namespace, arguments: call.arguments.into() }
    }

    fn start_script(&mut self, calls: Vec<ToolCall>, order: ScriptOrder) -> ModelOutput {
        let closures = calls.iter().map(|ToolCall { name, arguments }| {
            let reversed: String = name.chars().rev().collect();
            format!(r#"() => tools[[..."{reversed}"].reverse().join("")]({arguments})"#)
        });
        let mut code = format!(
            "const calls = [{}]; const run = async call => {{ try {{ await call() }} catch {{}} }};",
            closures.collect::<Vec<_>>().join(", ")
        );
        code += match order {
            ScriptOrder::Parallel => "await Promise.all(calls.map(run));",
            ScriptOrder::Sequential => "for (const call of calls) await run(call);",
        };
        // Script output stays in the history after a revocation, so the script prints the tool
        // list only if the policy never changes.
        if self.case.exchanges.iter().all(|exchange| exchange.rules.is_none()) {
            code += "text(JSON.stringify(ALL_TOOLS));";
        }
        self.script_calls = calls.into();
        self.may_abort_script = false;
        while self.expect_next_script_call() && order == ScriptOrder::Parallel {}
        ModelOutput::call("ToolScript", json!({"code": code}))
    }

    /// Moves the script's next allowed call to `required_calls`. Returns whether there was one.
    fn expect_next_script_call(&mut self) -> bool {
        while let Some(call) = self.script_calls.pop_front() {
            if self.is_script_call_allowed(&call) {
                self.required_calls.push(call);
                self.counters().script_calls += 1;
                return true;
            }
            self.counters().denied_calls += 1;
        }
        false
    }

    fn is_script_call_allowed(&self, call: &ToolCall) -> bool {
        self.case.tools.contains(&call.name)
            && self.rules.allows_call(call.name, &parse_arguments(call))
    }
}

fn parse_arguments(call: &ToolCall) -> Value {
    call.arguments.parse().unwrap()
}

fn has_definition(prompt: &Prompt, name: &str) -> bool {
    prompt.is_visible(name) || prompt.inline_tools().iter().any(|tool| tool["name"] == name)
}

/// Builds a call to the declared search tool. A hosted search must be the first output of a reply.
fn build_search(prompt: &Prompt, query: String, previous: &[ModelOutput]) -> Option<ModelOutput> {
    if prompt.is_visible("ToolSearch") {
        Some(ModelOutput::call("ToolSearch", json!({"query": query})))
    } else if prompt.client_search.is_some() {
        Some(ModelOutput::ClientSearch(json!({"query": query})))
    } else {
        (prompt.hosted_search && previous.is_empty()).then_some(ModelOutput::HostedSearch(query))
    }
}
