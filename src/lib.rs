//! A tower Layer for LLM gateways that defers tools, answers tool search and enforces grants.
//!
//! Put a [`ToolGateLayer`] around the service that reaches your provider. For unmodified clients,
//! it then:
//!
//! 1. removes the tools that the caller's [`Policy`] denies;
//! 2. keeps the core tools in the prompt and defers the rest, as [`Settings`] say;
//! 3. lets the provider search for deferred tools, or answers `ToolSearch` itself in rounds that
//!    the client never sees;
//! 4. checks every call in the reply against the same policy, whatever was loaded.
//!
//! ```
//! use std::convert::Infallible;
//!
//! use http::{Request, Response};
//! use http_body_util::BodyExt;
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_toolgate::{Body, Policy, ToolGateLayer};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! // In a gateway, this is an HTTP client or a router.
//! let provider = service_fn(|request: Request<Body>| async {
//!     let sent = request.into_body().collect().await.unwrap().to_bytes();
//!     assert_eq!(sent, r#"{"messages":[],"tools":[{"name":"read_row"}]}"#);
//!     Ok::<_, Infallible>(Response::new(Body::from(r#"{"content":[]}"#.to_owned())))
//! });
//! let gateway = ToolGateLayer::new(Policy::allow_all().deny(["drop_*"])).layer(provider);
//!
//! let body = r#"{"messages":[],"tools":[{"name":"read_row"},{"name":"drop_table"}]}"#;
//! let response = gateway.oneshot(Request::post("/v1/messages").body(body.to_owned())?).await?;
//! assert_eq!(response.status(), 200);
//! # Ok(())
//! # }
//! ```
//!
//! # What the host does
//!
//! - It authenticates each request above the layer, and adds an [`Account`] extension.
//! - It decodes compressed request bodies above the layer, which refuses them otherwise.
//! - It adds provider keys and AWS signatures below the layer, so that every round gets them.
//! - It takes usage for billing from an [`audit::Observer`], whose records include hidden rounds.
//! - It can supply grants with a [`GrantSource`], and approve each call with an [`Authorizer`].
//!
//! # Request extensions
//!
//! | Type | Effect on that request |
//! |---|---|
//! | [`Account`] | Selects the grants, and separates journal entries between callers |
//! | [`Settings`] or `Arc<Settings>` | Replaces the layer's settings, except `cache_bytes` and `buffered_bytes` |
//! | [`ProviderKey`] | Says whether other accounts share the provider key, and so its stored objects |
//! | [`settings::Api`] | Says which API a path of the host's own speaks |
//! | [`settings::Capabilities`] | Replaces what the built-in table says of the model |
//! | [`settings::ToolGroups`] | Says which plugin each tool comes from |
//!
//! # Features
//!
//! Only `inline` is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `inline` | Delivery through `ToolCall`, which keeps the prompt cache on models with no tool search |
//! | `code-mode` | `ToolScript`, on QuickJS |
//! | `file-store`, `redis` | Journal stores that outlive the process |
//! | `semantic` | The hybrid ranker, with a local embedding model |
//! | `cli` | The `toolgate` binary, and all of the above but `semantic` |
#![warn(missing_docs)]
#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::indexing_slicing,
        clippy::string_slice
    )
)]

pub mod access;
pub mod audit;
mod body;
mod codec;
pub mod config;
mod digest;
mod engine;
mod error;
mod escape;
mod json;
mod protocol;
#[cfg(feature = "code-mode")]
pub mod script;
pub mod search;
mod service;
pub mod settings;
pub mod store;
pub mod tools;

pub use access::{Account, Grants, Policy};
pub use body::Body;
pub use engine::{Fate, ProviderKey, Rewrite, ToolFate};
pub use error::{ErrorCode, Refusal};
pub use service::{
    Approval, ApprovalFuture, Authorizer, GrantSource, GrantsFuture, Handle, PendingCall,
    ResponseFuture, ToolGate, ToolGateLayer, error_response,
};
pub use settings::Settings;

/// The README's example is compiled with the tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
