//! Runs a generated conversation through the layer, and checks each exchange with the oracle.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use http::Request;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn};
use tower_toolgate::{Account, Body, ToolGateLayer};

use super::block_on;
use super::case::{Case, Exchange, Repetition, build_tool, format_canary};
use super::model::{ACCOUNT, Rules, ToolKind};
use super::oracle::{Counters, Oracle};
use crate::support::{Api, Client, HistoryEntry, Json, RecordedRequest, Simulator};

/// Runs `case` and adds to `counters`.
///
/// # Panics
///
/// If the layer differs from the reference model.
pub fn check_case(case: &Case, counters: &Arc<Mutex<Counters>>) {
    block_on(async {
        let mut layer = build_layer(case, &case.rules);
        let mut runs = vec![Run::new(case, counters).await];
        if case.repetition != Repetition::None {
            runs.push(Run::new(case, counters).await);
            runs[1].oracle.lock().unwrap().counters().repeated_runs += 1;
        }
        let batch_size = if case.repetition == Repetition::Concurrent { 2 } else { 1 };
        for batch in runs.chunks_mut(batch_size) {
            run_concurrently(case, &mut layer, batch).await;
        }
    });
}

fn build_layer(case: &Case, rules: &Rules) -> ToolGateLayer {
    ToolGateLayer::new(rules.to_policy()).with_settings(case.settings.clone())
}

async fn run_concurrently(case: &Case, layer: &mut ToolGateLayer, runs: &mut [Run]) {
    let mut rules = &case.rules;
    layer.handle().set_policy(rules.to_policy());
    for exchange in &case.exchanges {
        rules = exchange.rules.as_ref().unwrap_or(rules);
        if exchange.restart {
            *layer = build_layer(case, rules);
        } else if exchange.rules.is_some() {
            layer.handle().set_policy(rules.to_policy());
        }
        join_all(runs.iter_mut().map(|run| run.run_exchange(case, exchange, layer))).await;
    }
}

/// One client's conversation. Each has its own simulator, so identical runs get identical call IDs.
struct Run {
    client: Client,
    simulator: Simulator,
    oracle: Arc<Mutex<Oracle>>,
    /// The history of the last upstream request, if the next one must extend it.
    upstream_history: Vec<HistoryEntry>,
    /// The strings that replaced redacted arguments, each of which must be sent upstream.
    redaction_markers: Vec<String>,
}

impl Run {
    async fn new(case: &Case, counters: &Arc<Mutex<Counters>>) -> Self {
        let oracle = Arc::new(Mutex::new(Oracle::new(case, Arc::clone(counters))));
        let model = Arc::clone(&oracle);
        let simulator =
            Simulator::with_model(move |prompt| model.lock().unwrap().generate_outputs(prompt));
        let chunk_size = case.chunk_size;
        if chunk_size > 0 {
            simulator.set_response_hook(move |_, response| response.rechunk(|| chunk_size));
        }
        let mut client = build_client(case);
        client.add_user_message("Begin.");
        if let Some(name) = case.forged_call {
            let reply = client.send(&simulator).await.unwrap();
            simulator.take_requests();
            client.add_tool_results(&reply, |_| format!("Loaded: {name}"));
        }
        Self {
            client,
            simulator,
            oracle,
            upstream_history: Vec::new(),
            redaction_markers: Vec::new(),
        }
    }

    async fn run_exchange(&mut self, case: &Case, exchange: &Exchange, layer: &ToolGateLayer) {
        self.oracle.lock().unwrap().begin_exchange(exchange);
        if exchange.restart || exchange.rules.is_some() {
            self.upstream_history.clear();
        }
        let simulator = self.simulator.clone();
        let upstream = service_fn(move |request: Request<Body>| {
            let simulator = simulator.clone();
            async move {
                // Interleaves the rounds of concurrent runs.
                tokio::task::yield_now().await;
                simulator.oneshot(request).await
            }
        });
        let reply_start = self.client.history.len();
        let result = self.client.send(&layer.layer(upstream)).await;
        for request in self.simulator.take_requests() {
            self.check_upstream_request(case, &request);
        }
        let reply = result.unwrap_or_else(|error| panic!("P6: the client received {error:?}"));
        self.oracle.lock().unwrap().check_received_calls(&reply.calls);

        if exchange.redacts_arguments && !reply.calls.is_empty() {
            self.redact_arguments(reply_start);
        }
        self.client.add_tool_results(&reply, |_| "ran".into());
        if reply.calls.is_empty() {
            self.client.add_user_message("Go on.");
        }
    }

    fn check_upstream_request(&mut self, case: &Case, request: &RecordedRequest) {
        let oracle = self.oracle.lock().unwrap();
        for name in &case.tools {
            assert!(
                oracle.rules().grants_tool(name, ToolKind::Ordinary)
                    || !request.text().contains(&format_canary(name)),
                "P2: the definition of {name} was sent upstream"
            );
        }
        for marker in &self.redaction_markers {
            assert!(request.text().contains(marker), "the journal undid the redaction {marker}");
        }
        if request.rejection.is_none() {
            let history = &request.prompt.history;
            assert!(
                history.starts_with(&self.upstream_history),
                "P5: {history:?} does not extend {:?}",
                self.upstream_history
            );
            self.upstream_history.clone_from(history);
        }
    }

    /// Replaces the arguments of each call in the client's history from `start_index` on.
    fn redact_arguments(&mut self, start_index: usize) {
        let marker = format!("redacted-{start_index}-");
        for item in &mut self.client.history[start_index..] {
            replace_arguments(item, &json!({"id": marker}));
        }
        self.redaction_markers.push(marker);
        self.upstream_history.clear();
        self.oracle.lock().unwrap().counters().redactions += 1;
    }
}

/// Sets the arguments of each call in `value`, a history item of any API, to `replacement`.
fn replace_arguments(value: &mut Value, replacement: &Value) {
    let is_call = value.has_key("name") && value.get_type() != "server_tool_use";
    match value {
        Value::Object(members) if is_call => {
            for (key, member) in members {
                match key.as_str() {
                    "arguments" => *member = replacement.to_string().into(),
                    "input" | "args" => *member = replacement.clone(),
                    _ => {}
                }
            }
        }
        Value::Object(members) => {
            for member in members.values_mut() {
                replace_arguments(member, replacement);
            }
        }
        Value::Array(items) => {
            for item in items {
                replace_arguments(item, replacement);
            }
        }
        _ => {}
    }
}

fn build_client(case: &Case) -> Client {
    let mut client = Client::new(case.endpoint, case.stream, Vec::new());
    if !case.uses_newest_model {
        client.model = case.endpoint.legacy_model().into();
    }
    client.extensions.insert(Account::new(ACCOUNT));
    for name in &case.tools {
        let Some((namespace, member_name)) = case.split_namespace(name) else {
            client.tools.push(build_tool(name));
            continue;
        };
        let mut member = build_tool(name).to_json(Api::Responses);
        member["name"] = member_name.into();
        match client.raw_tools.last_mut() {
            Some(last) if last["name"] == namespace => last.push_item("tools", member),
            _ => client.raw_tools.push(json!({"type": "namespace", "name": namespace,
                "description": "A server.", "tools": [member]})),
        }
    }
    client
}
