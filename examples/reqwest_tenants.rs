//! Wraps reqwest for several tenants: each has its own settings and grants, and a call to
//! `deploy` needs approval.
//!
//! ```text
//! cargo run --example simulator -- 9000 &
//! cargo run --example reqwest_tenants -- http://127.0.0.1:9000
//! ```

use std::sync::Arc;

use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_toolgate::audit::Event;
use tower_toolgate::{
    Account, Approval, Body, Grants, PendingCall, Policy, Refusal, Settings, ToolGateLayer,
};

/// A row of the host's own tenant table.
#[derive(Clone)]
struct Tenant {
    settings: Arc<Settings>,
    grants: Arc<Grants>,
    may_deploy: bool,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let provider = std::env::args()
        .nth(1)
        .ok_or("give the provider's address, such as http://127.0.0.1:9000")?;
    let layer = ToolGateLayer::new(Policy::allow_all())
        .with_grants(|head: &Parts| std::future::ready(get_grants(head)))
        .with_authorizer(approve_call)
        .with_observer(|event: Event<'_>| {
            if let Event::Call(call) = event {
                println!("  {}: {} (released: {})", call.tool, call.verdict, call.released);
            }
        });
    let client = reqwest::Client::new();
    let gateway = ServiceBuilder::new()
        .layer(layer)
        .service_fn(move |request| send_request(client.clone(), request));

    for (name, settings, grants, may_deploy) in [
        ("platform", json!({}), json!({}), true),
        ("support", json!({"loading": {"mode": "eager"}}), json!({"allow": ["deploy"]}), false),
        ("trial", json!({}), json!({"deny": ["deploy"]}), false),
    ] {
        let tenant = Tenant {
            settings: serde_json::from_value(settings)?,
            grants: serde_json::from_value(grants)?,
            may_deploy,
        };
        let request = Request::post(format!("{provider}/v1/messages"))
            .header("content-type", "application/json")
            .header("anthropic-version", "2023-06-01")
            .extension(Account::new(name))
            .extension(Arc::clone(&tenant.settings))
            .extension(tenant)
            .body(build_body().to_string())?;
        println!("{name}");
        let reply = gateway.clone().oneshot(request).await?.into_body().collect().await?.to_bytes();
        println!("  stop reason: {}", serde_json::from_slice::<Value>(&reply)?["stop_reason"]);
    }
    Ok(())
}

fn get_grants(head: &Parts) -> Result<Arc<Grants>, BoxError> {
    match head.extensions.get::<Tenant>() {
        Some(tenant) => Ok(Arc::clone(&tenant.grants)),
        None => Err(Refusal::from_host(StatusCode::UNAUTHORIZED, "unknown tenant").into()),
    }
}

/// A real host could wait here for a person's answer. The stream gets keep-alives meanwhile.
async fn approve_call(call: PendingCall) -> Result<Approval, BoxError> {
    let may_deploy = call.head().extensions.get::<Tenant>().is_some_and(|tenant| tenant.may_deploy);
    if call.tool() == "deploy" && !may_deploy {
        return Ok(Approval::Deny("Deployments need the platform team's approval.".into()));
    }
    Ok(Approval::Allow)
}

async fn send_request(
    client: reqwest::Client,
    request: Request<Body>,
) -> reqwest::Result<Response<reqwest::Body>> {
    let request = request.map(|body| reqwest::Body::wrap_stream(body.into_data_stream()));
    Ok(client.execute(request.try_into()?).await?.into())
}

/// The prompt is a directive that makes the simulator's model call `deploy`.
fn build_body() -> Value {
    json!({
        "model": "claude-sonnet-4-6",
        "max_tokens": 1024,
        "messages": [{"role": "user", "content": "sim: call_unloaded deploy"}],
        "tools": [{"name": "deploy", "input_schema": {"type": "object"}}],
    })
}
