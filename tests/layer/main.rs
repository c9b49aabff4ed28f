//! Tests of the layer through its public API. docs/security.md maps each promise to its tests.
//!
//! A `matrix_test!` generates one test for each endpoint, so `cargo test --test layer NAME::chat`
//! runs the test `NAME` on Chat Completions only.

#[path = "../reference/mod.rs"]
mod reference;
#[path = "../support/mod.rs"]
mod support;

mod harness;

mod access_rules;
mod authorizer;
mod call_filtering;
mod call_identity;
mod call_retries;
mod chat_servers;
#[cfg(feature = "code-mode")]
mod client_compatibility;
#[cfg(feature = "agent-rules")]
mod client_scripts;
mod client_search;
mod client_tools;
mod code_assist;
#[cfg(feature = "code-mode")]
mod code_mode;
mod deferral;
mod definition_filtering;
mod delivery;
mod essential_tools;
mod foreign_formats;
mod hidden_rounds;
mod host_integration;
mod hosted_search;
mod interactions;
mod journal;
mod journal_identity;
mod limits;
mod logging;
mod name_resolution;
mod promises;
mod provider_rejections;
mod provider_state;
mod provider_tools;
mod random_conversations;
mod reference_model;
mod request_isolation;
mod round_replay;
mod routes;
mod search_fallback;
mod search_guidance;
mod service;
mod simulator;
mod stored_objects;
mod stream_variants;
mod tool_search;
mod tower_conventions;
mod upstream_errors;
mod upstream_retries;
