//! Finds the tools that a call names or describes.

use std::cell::LazyCell;
use std::collections::HashSet;

use super::arguments::{SearchArguments, parse_selection};
use super::history::Repetition;
use super::loader::{Candidate, MatchKind, ToolLoader};
use super::report::SearchReport;
use crate::audit::Style;
use crate::engine::plan::planner::Planner;
use crate::engine::plan::prompt::{build_listing, format_name};
use crate::engine::plan::{NameIndex, ToolPlan};
use crate::engine::record::SyntheticResult;
use crate::engine::tools::resolver::ResolvedTool;
use crate::escape::quote_escaped;
use crate::protocol::types::Tool;
use crate::settings::Limits;

const MAX_SUGGESTIONS: usize = 5;
/// Number of unknown names in one call for which similar names are suggested.
const MAX_CORRECTED_NAMES: usize = 3;
/// Number of tools that one ambiguous name in `select:` can load.
const MAX_ALIAS_MATCHES: usize = 5;
/// Size of the listing in the result of a search without a match.
const LISTING_BYTES: usize = 1024;

/// Answers the calls that need tools to be found or loaded.
pub(crate) struct ToolSearchHandler<'a> {
    pub(crate) planner: &'a Planner,
    pub(crate) loader: ToolLoader<'a>,
    pub(crate) limits: &'a Limits,
}

pub(crate) struct SearchOutcome {
    pub(crate) result: SyntheticResult,
    /// Some query matched a usable tool.
    pub(crate) has_matches: bool,
}

impl<'a> ToolSearchHandler<'a> {
    /// Answers a `ToolSearch` call. Invalid arguments get a corrective result.
    pub(crate) fn run_search(&mut self, arguments_json: &str) -> SearchOutcome {
        self.loader.history.record_search();
        let settings = &self.get_plan().conversation_settings.deferral;
        let mut report = SearchReport::default();
        let arguments = SearchArguments::parse(arguments_json, settings, self.limits.query_bytes);
        let mut repetition = Repetition::New;
        if let Ok(arguments) = &arguments {
            repetition = self.loader.history.record_queries(&arguments.queries);
            self.run_queries(arguments, &mut report);
        }
        let has_matches = report.has_matches();

        let fallback_report = if self.loader.history.is_looping(self.limits.rounds) {
            self.loader.load_all_tools()
        } else {
            None
        };
        let result = match (fallback_report, arguments) {
            (Some(report), _) => self.build_result(report),
            (None, Ok(_)) => {
                self.add_next_step(&mut report, repetition);
                self.build_result(report)
            }
            (None, Err(error)) => SyntheticResult::error(format!(
                r#"The search did not run: {error}. Example: {{"query":"resize image"}}"#
            )),
        };
        SearchOutcome { result, has_matches }
    }

    /// Answers a call to a tool that was never loaded, whose arguments are therefore guesses.
    pub(crate) fn load_before_call(&mut self, index: usize, tool: &Tool) -> SyntheticResult {
        let instruction = format!(
            "{} was not run, because you had not seen its definition. Check the arguments, and \
             call it again.",
            quote_escaped(tool.name())
        );
        self.load_with_instruction(Candidate { index, tool }, instruction)
    }

    /// Answers a call to a name that the client did not declare.
    pub(crate) fn report_unknown_tool(&mut self, name: &str) -> SyntheticResult {
        let error = format!("There is no tool named {}.", quote_escaped(name));
        // Listings show names without their server, and a model may call them in that form.
        if self.get_plan().injected.search.is_some()
            && self.loader.history.try_scan()
            && let [candidate] =
                *self.find_by_alias(&self.planner.get_name_index(self.get_plan()), name)
        {
            let instruction =
                format!("{error} Call {} instead.", quote_escaped(candidate.tool.name()));
            return self.load_with_instruction(candidate, instruction);
        }
        let instruction = match (self.suggest_names(name), &self.get_plan().injected.search) {
            (Some(suggestion), _) => format!(" {suggestion}"),
            (None, _) if self.get_plan().style == Style::Hosted => {
                " Find the tool with tool search.".into()
            }
            (None, Some(search)) => format!(" Find the tool with {}.", search.name),
            (None, None) => String::new(),
        };
        SyntheticResult::error(error + &instruction)
    }

    fn load_with_instruction(
        &mut self,
        candidate: Candidate<'_>,
        instruction: String,
    ) -> SyntheticResult {
        let mut report = SearchReport::default();
        self.loader.add_match(candidate, MatchKind::Named, &mut report);
        report.instructions.push(instruction);
        self.build_result(report)
    }

    fn run_queries(&mut self, arguments: &SearchArguments, report: &mut SearchReport) {
        for query in &arguments.queries {
            if let Some(names) = parse_selection(query) {
                self.select_tools(names, report);
            } else if let Some(candidate) = self.get_by_name(query.trim()) {
                self.loader.add_match(candidate, MatchKind::Named, report);
            } else if self.loader.history.try_scan() {
                self.run_ranked_query(query, arguments.limit, report);
            } else {
                let instruction =
                    "Too many searches in one step. Send this one again if you still need it.";
                report.instructions.push(instruction.into());
            }
        }
    }

    fn select_tools<'n>(
        &mut self,
        names: impl Iterator<Item = &'n str>,
        report: &mut SearchReport,
    ) {
        let planner = self.planner;
        let plan = self.get_plan();
        let name_index = LazyCell::new(|| planner.get_name_index(plan));
        let mut has_names = false;
        for name in names {
            has_names = true;
            match self.loader.resolver.resolve_name("", name) {
                Some(resolved) => self.select_resolved(resolved, name, report),
                None => self.select_by_alias(&name_index, name, report),
            }
        }
        if !has_names {
            let instruction = "Put tool names after `select:`, separated by commas.";
            report.instructions.push(instruction.into());
        }
    }

    fn select_resolved(
        &mut self,
        resolved: ResolvedTool<'_>,
        name: &str,
        report: &mut SearchReport,
    ) {
        match (self.loader.resolver.get_usable(resolved), resolved.index) {
            (Some(tool), Some(index)) => {
                self.loader.add_match(Candidate { index, tool }, MatchKind::Named, report)
            }
            (Some(tool), None) => report.available.push(format_name(tool.name())),
            (None, _) if resolved.entry.granted.is_some() => {
                report.restricted.push(format_name(name))
            }
            (None, _) => report.denied.push(format_name(name)),
        }
    }

    fn select_by_alias(&mut self, name_index: &NameIndex, name: &str, report: &mut SearchReport) {
        let candidates = self.find_by_alias(name_index, name);
        if candidates.is_empty() {
            if report.unknown.len() < MAX_CORRECTED_NAMES {
                report.instructions.extend(self.suggest_names(name));
            }
            report.unknown.push(format_name(name));
        }
        for candidate in candidates {
            self.loader.add_match(candidate, MatchKind::Named, report);
        }
    }

    fn run_ranked_query(&mut self, query: &str, limit: usize, report: &mut SearchReport) {
        let plan = self.get_plan();
        // Tools that were never deferred are reported, but do not count against `limit`.
        let names = self.planner.rank_tools(plan, query, limit + plan.counts.sent.min(limit));
        let mut seen_indexes = HashSet::new();
        let mut deferred_count = 0;
        let mut sent_count = 0;
        for name in &names {
            let Some(candidate) = self.get_by_name(name) else {
                continue;
            };
            let count = if plan.is_deferred(candidate.index) {
                &mut deferred_count
            } else {
                &mut sent_count
            };
            if *count < limit && seen_indexes.insert(candidate.index) {
                *count += 1;
                self.loader.add_match(candidate, MatchKind::Ranked, report);
            }
            if deferred_count == limit {
                break;
            }
        }
        if seen_indexes.is_empty() {
            report.unmatched_queries.push(quote_escaped(query));
        }
    }

    /// Ends `report` with the model's next step: a call if there are matches, or else a new search.
    fn add_next_step(&self, report: &mut SearchReport, repetition: Repetition) {
        if repetition == Repetition::Repeated && report.loaded_names.is_empty() {
            report.instructions.push("You already ran this search. Do not repeat it.".into());
        }
        if report.has_matches() {
            report.add_call_instruction();
        } else if !report.unmatched_queries.is_empty() {
            let names: Vec<_> =
                self.loader.iter_deferred().map(|candidate| candidate.tool.name()).collect();
            report.instructions.extend([
                build_listing(&self.get_plan().grouping, &names, LISTING_BYTES),
                "Search for the name that fits the task, or tell the user that none does.".into(),
            ]);
        }
    }

    /// Returns a sentence that lists usable tools whose names are similar to `name`.
    fn suggest_names(&mut self, name: &str) -> Option<String> {
        if !self.loader.history.try_scan() {
            return None;
        }
        let prefix = name.get(..name.floor_char_boundary(256))?;
        let mut names = self.planner.find_similar_names(self.get_plan(), prefix, MAX_SUGGESTIONS);
        names.retain(|name| self.get_by_name(name).is_some());
        if names.is_empty() {
            return None;
        }
        let names: Vec<_> = names.iter().map(|name| format_name(name)).collect();
        Some(format!("Instead of {}, try: {}", quote_escaped(name), names.join(", ")))
    }

    fn get_by_name(&self, name: &str) -> Option<Candidate<'a>> {
        let (index, tool) = self.loader.resolver.get_usable_by_name(name)?;
        Some(Candidate { index, tool })
    }

    fn find_by_alias(&self, name_index: &NameIndex, alias: &str) -> Vec<Candidate<'a>> {
        let indexes = name_index.find_by_alias(alias).iter().take(MAX_ALIAS_MATCHES);
        indexes.filter_map(|index| self.loader.get_by_index(*index)).collect()
    }

    fn get_plan(&self) -> &'a ToolPlan {
        &self.loader.resolver.plan
    }

    fn build_result(&self, report: SearchReport) -> SyntheticResult {
        let wrapper = self.get_plan().injected.call.as_ref();
        report.into_result(wrapper.map_or("", |wrapper| &wrapper.name))
    }
}
