//! The `tracing` events that are emitted when a plan is built.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracing::{Level, info, warn};

use super::style::{get_supported_delivery, get_supported_mode};
use super::tool_plan::ToolPlan;
use crate::audit::{Style, ToolCounts};
use crate::digest::{Digest, hash_parts};
use crate::engine::cache::Cache;
use crate::engine::record::DeferralSettings;
use crate::escape::escape_truncated;
use crate::settings::{Delivery, Mode, Threshold};

const DEDUPLICATION_CACHE_BYTES: usize = 1 << 20;

pub(super) struct PlanLogger {
    /// The keys of events that are emitted only once.
    emitted: Cache<Digest, ()>,
}

impl PlanLogger {
    pub(super) fn new() -> Self {
        Self { emitted: Cache::new(DEDUPLICATION_CACHE_BYTES) }
    }

    pub(super) fn log_plan(&self, plan: &ToolPlan) {
        if plan.catalog.is_empty() {
            return;
        }
        self.warn_of_missing_features(&plan.conversation_settings.deferral);
        if tracing::enabled!(Level::INFO) {
            self.log_new_servers(plan);
            log_tool_list(plan);
        }
    }

    fn warn_of_missing_features(&self, settings: &DeferralSettings) {
        if get_supported_mode(settings) != settings.mode
            && self.mark_emitted(hash_parts(["code-mode"]))
        {
            warn!("`Mode::Code` requires the `code-mode` feature; sending all granted tools");
        }
        if settings.delivery == Delivery::Inline
            && get_supported_delivery(settings) != Delivery::Inline
            && self.mark_emitted(hash_parts(["inline"]))
        {
            warn!("`Delivery::Inline` requires the `inline` feature; using `Delivery::Declare`");
        }
    }

    fn log_new_servers(&self, plan: &ToolPlan) {
        let settings = &plan.conversation_settings.deferral;
        let is_eager = get_supported_mode(settings) == Mode::Eager;
        let limit = settings.search_limit.get();
        let mut names_by_server = BTreeMap::<&str, Vec<&str>>::new();
        for (_, tool) in plan.iter_granted() {
            if let Some(server) = plan.grouping.split_name(tool.name()).server {
                names_by_server.entry(server).or_default().push(tool.name());
            }
        }
        for (server, names) in names_by_server {
            let mode_name = if is_eager { "eager" } else { "deferred" };
            if !self.mark_emitted(hash_parts([mode_name, server, &names.join("\n")])) {
                continue;
            }
            let server = escape_truncated(server);
            let tools = names.len();
            if is_eager {
                info!(name: "mcp.tools.discovered", server, tools, limit, "mcp.tools.discovered");
            } else {
                info!(
                    name: "mcp.tools.index.discovered",
                    server, tools, limit,
                    "mcp.tools.index.discovered"
                );
            }
        }
    }

    /// Returns whether `key` was not yet marked.
    fn mark_emitted(&self, key: Digest) -> bool {
        let is_new = self.emitted.get(&key).is_none();
        if is_new {
            self.emitted.insert(key, Arc::new(()));
        }
        is_new
    }
}

fn log_tool_list(plan: &ToolPlan) {
    let settings = &plan.conversation_settings.deferral;
    let limit = settings.search_limit.get();
    let threshold = match settings.threshold {
        Threshold::Count(count) => count.get(),
        Threshold::SearchLimit => limit,
    };
    let ToolCounts { sent, deferred, denied, .. } = plan.counts;
    if plan.style != Style::Eager && plan.conversation_settings.is_over_threshold {
        info!(
            name: "mcp.deferred.index_reachable_through_search_only",
            sent, deferred, denied, threshold, limit,
            "mcp.deferred.index_reachable_through_search_only"
        );
    } else if get_supported_mode(settings) != Mode::Eager {
        info!(
            name: "mcp.deferred.index_advertised",
            sent, deferred, denied, threshold, limit,
            "mcp.deferred.index_advertised"
        );
    }
}
