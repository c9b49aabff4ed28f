//! Loads usable tools, and selects how each definition is delivered.

use super::history::SearchHistory;
use super::report::SearchReport;
use crate::audit::Style;
use crate::engine::plan::ToolPlan;
use crate::engine::plan::prompt::format_name;
use crate::engine::record::LoadMethod;
use crate::engine::tools::loaded_tools::LoadedTools;
use crate::engine::tools::resolver::ToolResolver;
use crate::protocol::types::Tool;

/// Total size of definitions up to which a search loop is ended by loading all tools. More could
/// overflow the model's context.
const MAX_FALLBACK_BYTES: usize = 256 << 10;

pub(crate) struct ToolLoader<'a> {
    pub(crate) resolver: &'a ToolResolver,
    /// Includes the loads of the current round.
    pub(crate) loaded: &'a mut LoadedTools,
    pub(crate) history: &'a mut SearchHistory,
    /// Size of the cached prompt that declaring a tool would invalidate.
    pub(crate) invalidated_bytes: usize,
    /// See [`ProtocolSpec::loads_by_name`](crate::protocol::types::ProtocolSpec).
    pub(crate) loads_by_name: bool,
}

/// A usable tool with its catalog index.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub(super) index: usize,
    pub(super) tool: &'a Tool,
}

/// How the model identified a tool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MatchKind {
    /// By name. An earlier definition is repeated, since context editing may have cleared it.
    Named,
    Ranked,
}

impl<'a> ToolLoader<'a> {
    /// Loads `candidate`, or reports that it is already available.
    pub(super) fn add_match(
        &mut self,
        candidate: Candidate<'_>,
        kind: MatchKind,
        report: &mut SearchReport,
    ) {
        let Candidate { index, tool } = candidate;
        if !report.reported_tools.insert(index) {
            return;
        }
        let earlier_method = self.loaded.get_method(index);
        if self.get_plan().is_deferred(index) && earlier_method.is_none() {
            return self.load_tool(candidate, self.select_method(tool), report);
        }
        match earlier_method {
            Some(LoadMethod::Inline) => report.available_inline.push(format_name(tool.name())),
            _ => report.available.push(format_name(tool.name())),
        }
        if let Some(method @ (LoadMethod::Inline | LoadMethod::Native)) = earlier_method
            && kind == MatchKind::Named
            && self.history.try_redeliver(index)
        {
            report.loads.push((tool.name().to_owned(), method));
        }
    }

    fn load_tool(
        &mut self,
        candidate: Candidate<'_>,
        method: LoadMethod,
        report: &mut SearchReport,
    ) {
        let plan = self.get_plan();
        let name = candidate.tool.name();
        if method == LoadMethod::Declared {
            // One more declaration would evict a tool that this result has just loaded.
            if report.declared_count == plan.remaining_tool_capacity {
                return report.over_capacity.push(format_name(name));
            }
            report.declared_count += 1;
        }
        self.loaded.add_by_index(plan, candidate.index, method);
        self.history.record_load(candidate.index);
        report.loaded_names.push(format_name(name));
        report.loads.push((name.to_owned(), method));
    }

    fn select_method(&self, tool: &Tool) -> LoadMethod {
        let plan = self.get_plan();
        let prefers_declaring = self.invalidated_bytes
            < plan.conversation_settings.deferral.declare_below
            && self.get_free_capacity() > 0;
        match plan.style {
            Style::Native => LoadMethod::Native,
            Style::Hosted if self.loads_by_name => LoadMethod::Native,
            Style::Inline if tool.is_wrappable() => LoadMethod::Inline,
            Style::Mixed if tool.is_wrappable() && !prefers_declaring => LoadMethod::Inline,
            _ => LoadMethod::Declared,
        }
    }

    /// Ends a search loop by loading every remaining tool. Returns `None` if none remains, or if
    /// they exceed the API's tool limit or [`MAX_FALLBACK_BYTES`].
    pub(super) fn load_all_tools(&mut self) -> Option<SearchReport> {
        if !self.history.try_scan() {
            return None;
        }
        let is_unloaded =
            |candidate: &Candidate<'_>| self.loaded.get_method(candidate.index).is_none();
        let candidates: Vec<_> = self.iter_deferred().filter(is_unloaded).collect();
        let total_bytes: usize = candidates.iter().map(|candidate| candidate.tool.raw.len()).sum();
        if candidates.is_empty() || total_bytes > MAX_FALLBACK_BYTES {
            return None;
        }
        let methods = self.select_fallback_methods(&candidates)?;
        let mut report = SearchReport::default();
        for (candidate, method) in candidates.into_iter().zip(methods) {
            self.load_tool(candidate, method, &mut report);
        }
        report.loaded_names = vec!["every remaining tool".into()];
        report.instructions.push(
            "Do not search again. Call the tool that you need, or tell the user that none fits."
                .into(),
        );
        Some(report)
    }

    /// Prefers declarations, since a model that loops is unlikely to use the wrapper correctly.
    fn select_fallback_methods(&self, candidates: &[Candidate<'_>]) -> Option<Vec<LoadMethod>> {
        let free_capacity = self.get_free_capacity();
        let select_method = |candidate: &Candidate<'_>| match self.get_plan().style {
            Style::Mixed if candidates.len() > free_capacity && candidate.tool.is_wrappable() => {
                LoadMethod::Inline
            }
            Style::Mixed => LoadMethod::Declared,
            _ => self.select_method(candidate.tool),
        };
        let methods: Vec<_> = candidates.iter().map(select_method).collect();
        let declared_count =
            methods.iter().filter(|method| **method == LoadMethod::Declared).count();
        (declared_count <= free_capacity).then_some(methods)
    }

    pub(super) fn get_by_index(&self, index: usize) -> Option<Candidate<'a>> {
        Some(Candidate { index, tool: self.resolver.get_usable_by_index(index)? })
    }

    pub(super) fn iter_deferred(&self) -> impl Iterator<Item = Candidate<'a>> {
        let plan = self.get_plan();
        let indexes = (0..plan.placements.len()).filter(|index| plan.is_deferred(*index));
        indexes.filter_map(|index| self.get_by_index(index))
    }

    /// Returns the number of tools that can be declared without evicting another.
    fn get_free_capacity(&self) -> usize {
        self.get_plan().remaining_tool_capacity.saturating_sub(self.loaded.declared.len())
    }

    fn get_plan(&self) -> &'a ToolPlan {
        &self.resolver.plan
    }
}
