//! Estimates the work of resolving calls, so that expensive ones can leave the async worker.

use super::is_call_to;
use super::wrapper::unwrap_call;
use crate::audit::Style;
use crate::engine::plan::ToolPlan;
use crate::engine::plan::planner::Planner;
use crate::engine::tools::resolver::ToolResolver;
use crate::protocol::types::Call;

/// About a millisecond of work, in bytes of arguments that the slowest rules must parse.
const WORKER_BUDGET_BYTES: usize = 16 << 10;
/// The work for any call, apart from its arguments.
const BYTES_PER_CALL: usize = 128;
/// The work of adding one tool to a search index, apart from its text.
const BYTES_PER_INDEXED_TOOL: usize = 64;
/// A query is as much work for each this many tools as parsing it once.
const TOOLS_PER_QUERY_PASS: usize = 32;
/// With a pattern or a reference, even a short schema can take many milliseconds to compile or to
/// apply. An escape can spell either keyword.
const EXPENSIVE_KEYWORDS: [&str; 3] = ["pattern", "ref\"", "\\u00"];

/// The work that the calls of one round have done on an async worker.
#[derive(Default)]
pub(in crate::engine) struct CallBudget {
    used_bytes: usize,
}

impl CallBudget {
    /// Adds the work of `call`, and returns whether the total is still within the budget.
    pub(in crate::engine) fn try_charge(
        &mut self,
        call: &Call,
        resolver: &ToolResolver,
        planner: &Planner,
    ) -> bool {
        self.used_bytes = self.used_bytes.saturating_add(BYTES_PER_CALL + call.arguments.len());
        if self.used_bytes <= WORKER_BUDGET_BYTES {
            self.used_bytes =
                self.used_bytes.saturating_add(estimate_deferral_work(call, resolver, planner));
        }
        self.used_bytes <= WORKER_BUDGET_BYTES
    }
}

/// Returns the work of the search or the schema validation that `call` can cause.
fn estimate_deferral_work(call: &Call, resolver: &ToolResolver, planner: &Planner) -> usize {
    let plan = &resolver.plan;
    if plan.style == Style::Eager {
        return 0;
    }
    let is_wrapped = is_call_to(call, plan.injected.call.as_ref());
    let inner_call = if is_wrapped { unwrap_call(call).ok() } else { None };
    let call = inner_call.as_ref().unwrap_or(call);
    // `ToolSearch` needs the index, and so does the list of similar names for an unknown tool.
    let Some(tool) = resolver.resolve_name(&call.namespace, &call.name) else {
        return estimate_search_work(call, plan, planner);
    };
    if !is_wrapped && !tool.index.is_some_and(|index| plan.is_deferred(index)) {
        return 0;
    }
    let schema = tool.entry.tool.schema();
    if EXPENSIVE_KEYWORDS.iter().any(|keyword| schema.contains(keyword)) {
        return usize::MAX;
    }
    2 * tool.entry.tool.raw.len()
}

fn estimate_search_work(call: &Call, plan: &ToolPlan, planner: &Planner) -> usize {
    // A host's ranker can run a model.
    if planner.has_custom_ranker() {
        return usize::MAX;
    }
    let tool_count = plan.catalog.len();
    let query_work = (call.name.len() + call.arguments.len()) * (tool_count / TOOLS_PER_QUERY_PASS);
    let may_select =
        call.arguments.to_lowercase().contains("select") || call.arguments.contains("\\u");
    let needs_name_index = may_select || !is_call_to(call, plan.injected.search.as_ref());
    // Indexing text takes about a quarter as long as parsing it, and copying it into a result far less.
    if planner.has_search_index(plan) && (!needs_name_index || planner.has_name_index(plan)) {
        query_work + plan.counts.deferred_bytes / 256
    } else {
        query_work + plan.counts.deferred_bytes / 4 + tool_count * BYTES_PER_INDEXED_TOOL
    }
}
