//! Walks the client's history, and replaces each turn that has a journal entry.

use std::ops::Range;
use std::sync::Arc;

use super::context::HistoryContext;
use super::item_list::ItemList;
use super::pending_turn::{
    add_client_item, describe_interrupted_script, serialize_results, start_pending_turn,
};
use super::round::{PendingSearch, RoundSerializer};
use crate::audit::Style;
use crate::engine::journal::{CachedEntry, JournalState, SerializedRounds, TurnRecord};
use crate::engine::record::{
    JournalEntry, LoadMethod, PendingTurn, ResultSource, RetryOverrides, Round, SyntheticResult,
};
use crate::engine::request::history_entry::HistoryEntry;
use crate::engine::tools::loaded_tools::LoadedTools;
use crate::json::{Result, Rope};
use crate::protocol::StripReason;
use crate::protocol::types::ToolReference;

pub(in crate::engine) struct HistoryBuilder {
    /// The deferred tools that the history so far has shown to the model.
    pub(in crate::engine) loaded: LoadedTools,
    /// The last assistant turn, while its results are being collected.
    pending_turn: Option<PendingTurn>,
    /// A journal entry was found but could not be used as it was written.
    has_diverged: bool,
    /// The span of the last assistant turn, if the client's version of it was used.
    last_unreplaced_turn: Option<Range<usize>>,
    /// The last assistant turn ends with a hosted search that has no result yet.
    has_pending_search: bool,
    items: ItemList,
}

/// One entry of the client's history.
#[derive(Clone)]
struct ClientEntry<'a> {
    span: Range<usize>,
    entry: &'a HistoryEntry,
    /// Why it goes upstream without its reasoning, if it does.
    strip_reason: Option<StripReason>,
}

impl HistoryBuilder {
    /// Builds the history of the client's request. Its last turn stays pending until
    /// [`Self::close_pending_turn`], because a script may have to run first.
    pub(in crate::engine) fn new(
        context: HistoryContext<'_>,
        journal: &JournalState,
        overrides: RetryOverrides,
    ) -> Result<Self> {
        let mut builder = Self {
            loaded: LoadedTools::default(),
            pending_turn: None,
            has_diverged: false,
            last_unreplaced_turn: None,
            has_pending_search: false,
            items: ItemList::new(context.request.history.source.clone()),
        };
        let previous_response = journal.previous_response.as_ref();
        if let Some(continuation) = previous_response.and_then(|entry| entry.continuation.as_ref())
        {
            for (name, method) in &continuation.loads {
                builder.loaded.add_by_name(&context.resolver.plan, name, *method);
            }
            builder.pending_turn.clone_from(&continuation.pending_turn);
        }
        let mut turn_index = 0;
        for (span, entry) in context.request.iter_history() {
            if entry.is_from_model {
                let record = journal.turns.get(turn_index).and_then(Option::as_ref);
                let strip_reason = overrides.get_strip_reason(turn_index);
                builder.add_assistant_turn(
                    context,
                    ClientEntry { span, entry, strip_reason },
                    record,
                    || select_pending_search(context, journal, turn_index),
                )?;
                turn_index += 1;
            } else {
                builder.add_user_entry(context, ClientEntry { span, entry, strip_reason: None })?;
            }
        }
        Ok(builder)
    }

    pub(in crate::engine) fn pending_turn(&self) -> Option<&PendingTurn> {
        self.pending_turn.as_ref()
    }

    pub(in crate::engine) fn has_diverged(&self) -> bool {
        self.has_diverged
    }

    pub(in crate::engine) fn last_unreplaced_turn(&self) -> Option<Range<usize>> {
        self.last_unreplaced_turn.clone()
    }

    /// The approximate size of the history.
    pub(in crate::engine) fn byte_count(&self) -> usize {
        self.items.byte_count()
    }

    /// The history as a JSON array, or `None` if it is the client's history unchanged.
    pub(in crate::engine) fn build_array(&mut self) -> Option<Rope> {
        self.items.build_array()
    }

    /// Appends a round whose calls were all answered by the gateway.
    pub(in crate::engine) fn append_hidden_round(
        &mut self,
        context: HistoryContext<'_>,
        round: &Round,
        strip_reason: Option<StripReason>,
    ) -> Result<()> {
        let mut serializer = RoundSerializer {
            context,
            loaded: &mut self.loaded,
            strip_reason,
            has_pending_search: &mut self.has_pending_search,
        };
        self.items.push_items(&serializer.serialize_hidden_round(round, PendingSearch::Keep)?);
        Ok(())
    }

    /// Appends the results of the pending turn. If that turn has a script, `script_result` is its
    /// result, and `None` means that it was interrupted.
    pub(in crate::engine) fn close_pending_turn(
        &mut self,
        context: HistoryContext<'_>,
        script_result: Option<&SyntheticResult>,
    ) -> Result<()> {
        let Some(turn) = self.pending_turn.take() else {
            return Ok(());
        };
        let mut interruption = None;
        if script_result.is_none() && turn.get_script().is_some() {
            interruption = Some(describe_interrupted_script(&turn, &context.request.spec));
            self.has_diverged = true;
        }
        let script_result = script_result.or(interruption.as_ref());
        let results =
            serialize_results(context, &turn.round, &turn, script_result, &mut self.loaded)?;
        self.items.push_items(&results);
        self.items.push_items(&turn.trailing_items);
        Ok(())
    }

    fn add_user_entry(
        &mut self,
        context: HistoryContext<'_>,
        client: ClientEntry<'_>,
    ) -> Result<()> {
        if let Some(turn) = &mut self.pending_turn
            && (client.entry.has_results || turn.get_script().is_some())
        {
            for item in context.filter_entry(client.span, client.entry)? {
                add_client_item(turn, context.request, &item)?;
            }
            self.items.mark_modified();
            return Ok(());
        }
        self.close_pending_turn(context, None)?;
        self.keep_entry(context, client)
    }

    fn add_assistant_turn(
        &mut self,
        context: HistoryContext<'_>,
        client: ClientEntry<'_>,
        record: Option<&TurnRecord>,
        select_pending_search: impl FnOnce() -> PendingSearch,
    ) -> Result<()> {
        self.last_unreplaced_turn = None;
        let Some(TurnRecord { entry, is_exact_match }) = record else {
            self.close_pending_turn(context, None)?;
            return self.keep_entry(context, client);
        };
        // The provider never sees a turn that only carries further calls of a script.
        let continues_script = entry.rounds.is_empty() && !entry.script_calls.is_empty();
        if continues_script
            && *is_exact_match
            && let Some(turn) =
                self.pending_turn.as_mut().filter(|turn| turn.get_script().is_some())
        {
            turn.script_batches.push(entry.script_calls.clone());
            return Ok(());
        }
        self.close_pending_turn(context, entry.script_result.as_ref())?;
        let plan = &context.resolver.plan;
        for name in &entry.forced_tools {
            self.loaded.add_by_name(plan, name, LoadMethod::Declared);
        }
        let is_replayable = *is_exact_match
            && entry.style == plan.style
            && !belongs_to_other_catalog(context, entry, client.entry);
        self.has_diverged |= !is_replayable || continues_script;
        if is_replayable && !entry.rounds.is_empty() {
            self.replace_turn(context, &client, entry, select_pending_search)
        } else {
            self.keep_entry(context, client)
        }
    }

    /// Appends the client's own version of an entry, without references to denied tools.
    fn keep_entry(&mut self, context: HistoryContext<'_>, client: ClientEntry<'_>) -> Result<()> {
        let ClientEntry { span, entry, strip_reason } = client;
        if entry.is_from_model {
            self.last_unreplaced_turn = Some(span.clone());
            self.has_pending_search = false;
        }
        self.declare_referenced_tools(context, entry);
        let mut references = entry.tool_references.iter();
        if strip_reason.is_none()
            && references.all(|reference| context.resolver.keeps_parsed_reference(reference))
        {
            self.items.push_unchanged(span);
            return Ok(());
        }
        let mut items = context.filter_entry(span, entry)?;
        if let Some(reason) = strip_reason {
            items = context.strip_reasoning(&items, reason)?;
        }
        self.items.push_items(&items);
        Ok(())
    }

    /// Declares the tools that `entry` calls or names: the model must have seen their definitions.
    fn declare_referenced_tools(&mut self, context: HistoryContext<'_>, entry: &HistoryEntry) {
        let resolver = context.resolver;
        let mut declare = |namespace: &str, name: &str| {
            if let Some(index) = resolver.resolve_name(namespace, name).and_then(|tool| tool.index)
                && self.loaded.get_method(index).is_none()
            {
                self.loaded.add_by_index(&resolver.plan, index, LoadMethod::Declared);
            }
        };
        // In code mode such a call came from a script, which needs no declaration.
        if resolver.plan.style != Style::Code {
            for (namespace, name) in &entry.calls {
                declare(namespace, name);
            }
        }
        for reference in &entry.tool_references {
            if let ToolReference::Name(name) = reference {
                declare("", name);
            }
        }
    }

    /// Appends the provider's version of a turn in place of the client's.
    fn replace_turn(
        &mut self,
        context: HistoryContext<'_>,
        client: &ClientEntry<'_>,
        entry: &CachedEntry,
        select_pending_search: impl FnOnce() -> PendingSearch,
    ) -> Result<()> {
        let serialized = get_serialized_rounds(
            context,
            client,
            entry,
            &mut self.has_pending_search,
            select_pending_search,
        )?;
        for &(index, method) in &serialized.loads {
            self.loaded.add_by_index(&context.resolver.plan, index, method);
        }
        self.items.push_joined(&serialized.items);
        self.pending_turn = entry.rounds.last().and_then(|last_round| {
            start_pending_turn(last_round, &entry.script_calls, &context.request.spec)
        });
        Ok(())
    }
}

/// Whether the assistant turn `turn_index` keeps a pending hosted search. The client never saw that
/// search, so it can send text after it, which the provider would reject.
fn select_pending_search(
    context: HistoryContext<'_>,
    journal: &JournalState,
    turn_index: usize,
) -> PendingSearch {
    if let Some(next_turn) = journal.turns.get(turn_index + 1) {
        let record = next_turn.as_ref().filter(|record| record.is_exact_match);
        let next_round = record.and_then(|record| record.entry.rounds.first());
        return next_round
            .map_or(PendingSearch::Drop, |round| PendingSearch::before_round(context, round));
    }
    let mut has_only_results = false;
    for (_, entry) in context.request.iter_history() {
        has_only_results = entry.is_from_model || (has_only_results && !entry.has_other_content);
    }
    if has_only_results { PendingSearch::Keep } else { PendingSearch::Drop }
}

/// Whether `entry` loads a tool that this request does not declare, while `turn` is only text.
/// Conversations with different tools can produce the same text by chance.
fn belongs_to_other_catalog(
    context: HistoryContext<'_>,
    entry: &JournalEntry,
    turn: &HistoryEntry,
) -> bool {
    if !turn.calls.is_empty() || turn.item_reference.is_some() {
        return false;
    }
    let is_undeclared = |name: &String| context.resolver.plan.catalog.get_by_name(name).is_none();
    entry.rounds.iter().any(|round| {
        round.hosted_loads.iter().any(is_undeclared)
            || round.slots.iter().any(|slot| match &slot.source {
                ResultSource::Gateway(result) => {
                    result.loads.iter().any(|load| is_undeclared(&load.0))
                }
                ResultSource::Client(_) | ResultSource::Script(_) => false,
            })
    })
}

/// Serializes the rounds of `entry`, or returns the result from an earlier request.
fn get_serialized_rounds(
    context: HistoryContext<'_>,
    client: &ClientEntry<'_>,
    entry: &CachedEntry,
    has_pending_search: &mut bool,
    select_pending_search: impl FnOnce() -> PendingSearch,
) -> Result<Arc<SerializedRounds>> {
    let plan = &context.resolver.plan;
    let model = &context.request.options.model;
    let has_other_model = entry.origin.as_ref().is_some_and(|origin| origin.model != *model);
    let is_reasoning_dropped =
        !client.entry.has_reasoning && (entry.showed_reasoning || has_other_model);
    let strip_reason = client.strip_reason.or(is_reasoning_dropped.then_some(StripReason::Dropped));
    let cache_control = client.entry.cache_control.as_deref();
    let is_cacheable = strip_reason.is_none()
        && cache_control.is_none()
        && context.resolver.depends_on_plan_only();
    if is_cacheable
        && let Some(cached) = entry.serialized_rounds.load_full()
        && cached.plan.as_ptr() == Arc::as_ptr(plan)
    {
        *has_pending_search = false;
        return Ok(cached);
    }
    // How such a search is serialized depends on the neighbouring turns.
    let protocol = context.request.protocol;
    let has_unpaired_search = entry.rounds.iter().any(|round| {
        round.parts.iter().any(|part| {
            protocol.is_pending_search(part, &round.parts)
                || protocol.is_late_search_result(part, &round.parts)
        })
    });

    let mut loaded = LoadedTools::default();
    loaded.log = Some(Vec::new());
    let mut serializer =
        RoundSerializer { context, loaded: &mut loaded, strip_reason, has_pending_search };
    let mut items = Vec::new();
    if let Some((last_round, hidden_rounds)) = entry.rounds.split_last() {
        for (round, next_round) in hidden_rounds.iter().zip(entry.rounds.iter().skip(1)) {
            let pending_search = PendingSearch::before_round(context, next_round);
            items.extend(serializer.serialize_hidden_round(round, pending_search)?);
        }
        let pending_search =
            if has_unpaired_search { select_pending_search() } else { PendingSearch::Drop };
        items.extend(serializer.serialize_output(last_round, pending_search, cache_control)?);
    }
    let serialized = Arc::new(SerializedRounds {
        plan: Arc::downgrade(plan),
        items: items.join(",").into(),
        loads: loaded.log.unwrap_or_default(),
    });
    if is_cacheable && !has_unpaired_search {
        entry.serialized_rounds.store(Some(Arc::clone(&serialized)));
    }
    Ok(serialized)
}
