//! A whole exchange with one feature, relative to a call to `Read` under one deny rule.

use std::time::Duration;

use serde_json::json;
use tower_toolgate::store::{MemoryStore, SealedStore};
use tower_toolgate::{Approval, PendingCall, Policy, ToolGateLayer};

use crate::fixture::{
    LATIN, SAMPLE_COUNT, build_client, build_layer, build_next_requests, build_response_with,
    measure_exchange, measure_minimum,
};
use crate::support::{Endpoint, ModelOutput, Tool};
use crate::{KB, TimingPair, print_row};

const COMMAND: &str = "cd /work/app && git diff --stat main | tail -n 20 > /tmp/changes.txt";

pub async fn print_feature_rows() {
    let policy: Policy = serde_json::from_value(json!({"policy": {
        "deny": ["*_delete_*"],
        "files": {"deny": ["**/.env", "**/.ssh/**"], "working_directory": "/work"},
        "shell": {"deny": ["git push --force", "rm -rf"]},
    }}))
    .unwrap();
    let agent_rules = ToolGateLayer::new(policy);
    let authorizer = build_layer().with_authorizer(async |_: PendingCall| Ok(Approval::Allow));
    let host_store = build_layer().with_store(SealedStore::new(MemoryStore::default()));
    let read = build_read_call();
    let bash = ModelOutput::call("Bash", json!({"command": COMMAND}));
    let code = format!("return await tools.Bash({});", json!({"command": COMMAND}));
    let script = ModelOutput::call("execute", json!({"code": code}));
    let script_tool = Tool {
        schema: json!({"type": "object", "properties": {"code": {"type": "string"}}}),
        ..Tool::new("execute", "Code Mode: runs a script that calls `tools`.")
    };
    for (name, layer, call, added_tool) in [
        ("file rules", &agent_rules, &read, None),
        ("shell rules", &agent_rules, &bash, None),
        ("a client's script", &agent_rules, &script, Some(&script_tool)),
        ("authorizer", &authorizer, &read, None),
        ("sealed store", &host_store, &read, None),
    ] {
        print_row(&format!("Feature, {name} ÷ one deny rule"), async |endpoint| {
            measure_feature(endpoint, layer, call, added_tool).await
        })
        .await;
    }
}

fn build_read_call() -> ModelOutput {
    ModelOutput::call("Read", json!({"file_path": "/work/app/main.py"}))
}

async fn measure_feature(
    endpoint: Endpoint,
    layer: &ToolGateLayer,
    call: &ModelOutput,
    added_tool: Option<&Tool>,
) -> TimingPair {
    let mut client = build_client(endpoint, 100, 30 * KB, LATIN).await;
    client.tools.extend(added_tool.cloned());
    let requests = build_next_requests(&client);
    let response = build_response_with(&client, call.clone());
    let baseline_response = build_response_with(&client, build_read_call());
    let measure_total = async |layer, round: usize, response| -> Duration {
        let timing = measure_exchange(layer, &requests[round], response).await;
        timing.request_path + timing.response_path
    };
    let baseline = build_layer();
    measure_minimum(SAMPLE_COUNT, async |round| {
        (
            measure_total(layer, round, &response).await,
            measure_total(&baseline, round, &baseline_response).await,
        )
    })
    .await
}
