//! Wraps an axum router, with accounts from the gateway's own authentication.
//!
//! ```text
//! cargo run --example axum_router
//! curl 127.0.0.1:8787/v1/messages -H 'x-api-key: demo-key' \
//!   -d '{"messages":[],"tools":[{"name":"Read"},{"name":"Bash"}]}'
//! ```

use axum::extract::Request;
use axum::{Router, middleware, routing};
use serde_json::json;
use tower::BoxError;
use tower_toolgate::{Account, Grants, Policy, ToolGateLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let policy = Policy::allow_all().account("reviewer", Grants::allow(["Read", "Grep"]));
    let app = Router::new()
        .route("/v1/messages", routing::post(call_model))
        .layer(ToolGateLayer::new(policy))
        .layer(middleware::map_request(authenticate));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:8787").await?;
    Ok(axum::serve(listener, app).await?)
}

/// The layer refuses a request that has no account, since the policy defines some.
async fn authenticate(mut request: Request) -> Request {
    if request.headers().get("x-api-key").is_some_and(|key| key == "demo-key") {
        request.extensions_mut().insert(Account::new("reviewer"));
    }
    request
}

/// A stub for the handler that calls a provider.
async fn call_model(body: String) -> String {
    json!({"role": "assistant", "content": [{"type": "text", "text": format!("I was sent {body}")}]}).to_string()
}
