//! The state that all threads share.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tower_toolgate::ToolGateLayer;

use super::active_config::ActiveConfig;
use super::request_id::RequestIdGenerator;
use super::telemetry::Telemetry;
use super::tool_recorder::BodySender;
use super::upstream::Connector;

pub(super) struct ServerState {
    /// The layer without an authorizer. It shares its policy, settings and journal with `layer`.
    pub(super) base_layer: ToolGateLayer,
    /// The layer that serves requests. Replaced on each successful reload.
    pub(super) layer: ArcSwap<ToolGateLayer>,
    /// Replaced on each successful reload.
    pub(super) config: ArcSwap<ActiveConfig>,
    pub(super) telemetry: Arc<Telemetry>,
    pub(super) connector: Connector,
    pub(super) request_ids: RequestIdGenerator,
    /// Set by `--record-tools`.
    pub(super) tool_recorder: Option<BodySender>,
    /// If set, the main listener does not serve `/healthz` and `/metrics`.
    pub(super) has_admin_listener: bool,
}
