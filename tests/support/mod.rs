//! A strict provider simulator and test clients for each API. They share no code with the library,
//! so they serve as an independent oracle.
//!
//! The simulator follows the providers' documentation and SDKs. It is not a live provider.
#![allow(dead_code, unused_imports, reason = "each test binary uses a different part")]

pub mod cache;
pub mod catalog;
pub mod client;
pub mod endpoint;
pub mod framing;
pub mod json;
pub mod model;
pub mod prompt;
pub mod provider;
pub mod resource_limits;

pub use cache::TokenUsage;
pub use catalog::Tool;
pub use client::{Call, Client, ClientBehavior, ClientError, HistoryMode, Reply, Turn};
pub use endpoint::{Api, Endpoint};
pub use json::Json;
pub use prompt::{HistoryEntry, ModelOutput, Prompt, ToolChoice};
pub use provider::{ProviderResponse, RecordedRequest, Simulator, StreamEnd};
pub use resource_limits::run_with_resource_limits;

/// The tools that the gateway adds for deferral, and the provider's search tool.
pub const INJECTED_TOOL_NAMES: [&str; 5] =
    ["ToolSearch", "ToolCall", "ToolScript", "ToolIndex", "tool_search"];
