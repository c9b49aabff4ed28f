//! The time per request with 1,000 tenants, each with its own settings and grants, relative to one
//! tenant. The layer runs on one thread, in front of an upstream that answers at once.
//!
//! `cargo bench --bench tenants -- CATALOG`, with a JSON list of tools in the Messages format.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_toolgate::{Account, Body, Grants, Policy, Settings, ToolGateLayer};

const TENANT_COUNT: usize = 1000;
const TOOL_COUNTS: [usize; 3] = [20, 200, 1000];
const REPETITIONS: usize = 5;
const HISTORY_BYTES: usize = 30_000;
const MESSAGES_REPLY: &str = r#"{"type":"message","role":"assistant","content":[{"type":"text","text":"Done."}],"stop_reason":"end_turn"}"#;
const CHAT_REPLY: &str =
    r#"{"choices":[{"message":{"role":"assistant","content":"Done."},"finish_reason":"stop"}]}"#;

/// A request, and the provider's reply to it.
struct Workload {
    path: &'static str,
    body: Bytes,
    reply: &'static str,
}

/// How the tenants' grants differ.
#[derive(Debug, Clone, Copy)]
enum GrantKind {
    /// Each is denied one tool.
    Deny,
    /// Each is allowed the servers of eight tools.
    Allow,
}

struct Tenant {
    account: Account,
    settings: Arc<Settings>,
    grants: Arc<Grants>,
}

fn main() -> Result<(), BoxError> {
    let Some(path) = std::env::args().skip(1).find(|argument| !argument.starts_with('-')) else {
        println!("skipped: give the path of a JSON list of tools");
        return Ok(());
    };
    let catalog: Vec<Value> = serde_json::from_str(&std::fs::read_to_string(path)?)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    println!(
        "| Route | Grants | Tools | One tenant | 1,000 tenants | Ratio |
|---|---|---|---|---|---|"
    );
    for tool_count in TOOL_COUNTS {
        let tools = catalog.get(..tool_count).ok_or("the catalog has fewer than 1,000 tools")?;
        for kind in [GrantKind::Deny, GrantKind::Allow] {
            let tenants = (0..TENANT_COUNT).map(|index| build_tenant(index, kind, tools));
            let tenants: Vec<_> = tenants.collect::<Result<_, _>>()?;
            for workload in build_workloads(tools) {
                let one = runtime.block_on(measure_request(&tenants[..1], &workload))?;
                let many = runtime.block_on(measure_request(&tenants, &workload))?;
                let ratio = many.div_duration_f64(one);
                let path = workload.path;
                println!(
                    "| {path} | {kind:?} | {tool_count} | {one:.1?} | {many:.1?} | {ratio:.2} |"
                );
            }
        }
    }
    Ok(())
}

/// Returns a request under hosted search, and one under the gateway's search.
fn build_workloads(tools: &[Value]) -> [Workload; 2] {
    let messages = json!([{"role": "user", "content": "a".repeat(HISTORY_BYTES)}]);
    let build_body = |model: &str, tools: &[Value]| {
        Bytes::from(json!({"model": model, "tools": tools, "messages": messages}).to_string())
    };
    let to_chat_tool = |tool: &Value| {
        let function = json!({
            "name": tool["name"],
            "description": tool["description"],
            "parameters": tool["input_schema"],
        });
        json!({"type": "function", "function": function})
    };
    let chat_tools: Vec<_> = tools.iter().map(to_chat_tool).collect();
    [
        Workload {
            path: "/v1/messages",
            body: build_body("claude-sonnet-4-6", tools),
            reply: MESSAGES_REPLY,
        },
        Workload {
            path: "/v1/chat/completions",
            body: build_body("gpt-4.1", &chat_tools),
            reply: CHAT_REPLY,
        },
    ]
}

/// No two tenants have equal settings or equal grants.
fn build_tenant(index: usize, kind: GrantKind, tools: &[Value]) -> serde_json::Result<Tenant> {
    let get_name =
        |offset: usize| tools[(index + offset) % tools.len()]["name"].as_str().unwrap_or_default();
    let own_pattern = format!("tenant_{index}_*");
    let settings = json!({"loading": {"immediate": [get_name(0), own_pattern]}});
    let grants = match kind {
        GrantKind::Deny => json!({"deny": [get_name(1), own_pattern]}),
        GrantKind::Allow => {
            let names = (0..8).map(|position| get_name(position * (index / 8 + 101)));
            let prefixes = names.map(|name| name.rsplit_once("__").map_or(name, |parts| parts.0));
            let patterns = prefixes.map(|prefix| format!("{prefix}__*")).chain([own_pattern]);
            json!({"allow": patterns.collect::<Vec<_>>()})
        }
    };
    Ok(Tenant {
        account: Account::new(format!("tenant_{index}")),
        settings: serde_json::from_value(settings)?,
        grants: serde_json::from_value(grants)?,
    })
}

/// Returns the mean time per request in the fastest repetition, with `tenants` taking turns.
async fn measure_request(tenants: &[Tenant], workload: &Workload) -> Result<Duration, BoxError> {
    let Workload { path, ref body, reply } = *workload;
    let upstream = service_fn(move |request: Request<Body>| async move {
        std::hint::black_box(request);
        Ok::<_, Infallible>(Response::new(Full::new(Bytes::from_static(reply.as_bytes()))))
    });
    let service = ToolGateLayer::new(Policy::allow_all())
        .with_grants(|head: &Parts| std::future::ready(get_grants(head)))
        .layer(upstream);
    let mut fastest = Duration::MAX;
    for _ in 0..REPETITIONS {
        let start = Instant::now();
        for tenant in tenants.iter().cycle().take(TENANT_COUNT) {
            let request = Request::post(path)
                .extension(tenant.account.clone())
                .extension(Arc::clone(&tenant.settings))
                .extension(Arc::clone(&tenant.grants))
                .body(Full::new(body.clone()))?;
            let response = service.clone().oneshot(request).await?;
            assert_eq!(response.into_body().collect().await?.to_bytes(), reply);
        }
        fastest = fastest.min(start.elapsed());
    }
    Ok(fastest.div_f64(TENANT_COUNT as f64))
}

fn get_grants(head: &Parts) -> Result<Arc<Grants>, BoxError> {
    Ok(head.extensions.get().cloned().ok_or("the request has no grants")?)
}
