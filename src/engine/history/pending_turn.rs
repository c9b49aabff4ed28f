//! Merges the gateway's results and the client's results into the results of one assistant turn.

use std::collections::{HashMap, VecDeque};

use super::context::HistoryContext;
use crate::engine::plan::prompt::{format_inline_definition, format_inline_header};
use crate::engine::record::{
    CallSlot, ClientResult, LoadMethod, PendingTurn, ResultSource, Round, ScriptCall,
    SyntheticResult,
};
use crate::engine::request::ParsedRequest;
use crate::engine::tools::loaded_tools::LoadedTools;
use crate::escape::escape_list_item;
use crate::json::{self, Object, Result};
use crate::protocol::types::{BlockContent, Call, ProtocolSpec, ToolResultParams};

/// The client's results, matched to the calls that they answer.
pub(in crate::engine) struct MatchedResults<'a> {
    /// One element for each slot of the round.
    slots: Vec<Option<&'a ClientResult>>,
    pub(in crate::engine) script_batches: Vec<Vec<MatchedScriptCall<'a>>>,
    unmatched: Vec<&'a ClientResult>,
}

pub(in crate::engine) struct MatchedScriptCall<'a> {
    pub(in crate::engine) call: &'a ScriptCall,
    pub(in crate::engine) result: Option<&'a ClientResult>,
}

/// The results that no call has taken yet.
struct ResultPool<'a> {
    results: Vec<Option<&'a ClientResult>>,
    indexes_by_id: HashMap<&'a str, VecDeque<usize>>,
    /// Empty unless the API has calls without ids.
    indexes_by_name: HashMap<&'a str, VecDeque<usize>>,
}

/// The turn that ends with `last_round`, or `None` if the client's results answer it as they are.
pub(in crate::engine) fn start_pending_turn(
    last_round: &Round,
    script_calls: &[ScriptCall],
    spec: &ProtocolSpec,
) -> Option<PendingTurn> {
    // A named result repeats the name under which the client saw the call.
    let needs_no_edit = |slot: &CallSlot| match &slot.source {
        ResultSource::Client(name) => !spec.has_named_results || *name == slot.call.name,
        ResultSource::Gateway(_) | ResultSource::Script(_) => false,
    };
    if last_round.slots.iter().all(needs_no_edit) {
        return None;
    }
    let mut turn = PendingTurn { round: last_round.clone(), ..PendingTurn::default() };
    if !script_calls.is_empty() {
        turn.script_batches.push(script_calls.to_vec());
    }
    Some(turn)
}

/// Adds the history item `raw`, which follows `turn` in the client's history.
pub(super) fn add_client_item(
    turn: &mut PendingTurn,
    request: &ParsedRequest,
    raw: &str,
) -> Result<()> {
    let object = Object::parse(raw)?;
    let item = request.protocol.parse_item(&object)?;
    if !item.blocks.iter().any(|block| matches!(block.content, BlockContent::Result(_))) {
        turn.trailing_items.push(raw.to_owned());
        return Ok(());
    }
    for block in &item.blocks {
        let BlockContent::Result(result) = &block.content else {
            turn.sibling_blocks.push(block.raw.to_owned());
            continue;
        };
        turn.results.push(ClientResult {
            id: result.id.to_string(),
            name: result.name.to_string(),
            raw: block.raw.to_owned(),
            body: if result.body.is_empty() {
                0..0
            } else {
                json::get_span(block.raw, result.body)
            },
            is_error: result.is_error,
        });
    }
    if let Some(cache_control) = item.cache_control {
        turn.cache_control = Some(cache_control.to_owned());
    }
    if turn.template.is_none() {
        let removals: Vec<_> = request.spec.result_keys.iter().map(|key| (*key, None)).collect();
        turn.template = Some(object.edit_members(&removals));
    }
    Ok(())
}

/// Matches the results in `turn` to the calls of `round` and to those of the turn's script.
pub(in crate::engine) fn match_results<'a>(
    round: &Round,
    turn: &'a PendingTurn,
    spec: &ProtocolSpec,
) -> MatchedResults<'a> {
    let mut pool = ResultPool::new(&turn.results, spec);
    let mut slots = Vec::with_capacity(round.slots.len());
    for slot in &round.slots {
        slots.push(match &slot.source {
            ResultSource::Client(name) => pool.take_result(&slot.call.id, name),
            ResultSource::Gateway(_) | ResultSource::Script(_) => None,
        });
    }
    let mut match_call = |call: &'a ScriptCall| MatchedScriptCall {
        call,
        result: pool.take_result(&call.id, &call.wire_name),
    };
    let script_batches = turn
        .script_batches
        .iter()
        .map(|batch| batch.iter().map(&mut match_call).collect())
        .collect();
    MatchedResults {
        slots,
        script_batches,
        unmatched: pool.results.into_iter().flatten().collect(),
    }
}

impl<'a> ResultPool<'a> {
    fn new(results: &'a [ClientResult], spec: &ProtocolSpec) -> Self {
        let mut indexes_by_id = HashMap::<_, VecDeque<_>>::new();
        let mut indexes_by_name = HashMap::<_, VecDeque<_>>::new();
        for (index, result) in results.iter().enumerate() {
            if !result.id.is_empty() {
                indexes_by_id.entry(result.id.as_str()).or_default().push_back(index);
            }
            if spec.has_optional_call_ids {
                indexes_by_name.entry(result.name.as_str()).or_default().push_back(index);
            }
        }
        Self { results: results.iter().map(Some).collect(), indexes_by_id, indexes_by_name }
    }

    /// Takes the first remaining result with `id`, or else the first with `name`.
    fn take_result(&mut self, id: &str, name: &str) -> Option<&'a ClientResult> {
        let candidates = [self.indexes_by_id.get_mut(id), self.indexes_by_name.get_mut(name)];
        for indexes in candidates.into_iter().flatten() {
            while let Some(index) = indexes.pop_front() {
                if let Some(result) = self.results.get_mut(index)?.take() {
                    return Some(result);
                }
            }
        }
        None
    }
}

/// The result of a script that cannot continue because its results or its entry are missing.
pub(super) fn describe_interrupted_script(
    turn: &PendingTurn,
    spec: &ProtocolSpec,
) -> SyntheticResult {
    let calls = match_results(&turn.round, turn, spec).script_batches.into_iter().flatten();
    let completed_names: Vec<_> = calls
        .filter(|matched| matched.result.is_some())
        .map(|matched| escape_list_item(&matched.call.name))
        .collect();
    if completed_names.is_empty() {
        return SyntheticResult::error(
            "The script was interrupted before any of its calls returned.",
        );
    }
    let names = completed_names.join(", ");
    SyntheticResult::error(format!("The script was interrupted. These calls ran: {names}."))
}

/// The history items that answer the calls of `round`, with the client's results from `turn`.
pub(super) fn serialize_results(
    context: HistoryContext<'_>,
    round: &Round,
    turn: &PendingTurn,
    script_result: Option<&SyntheticResult>,
    loaded: &mut LoadedTools,
) -> Result<Vec<String>> {
    let protocol = context.request.protocol;
    let matched = match_results(round, turn, &context.request.spec);
    let mut blocks = Vec::new();
    let mut notes = Vec::new();
    for (slot, client_result) in round.slots.iter().zip(matched.slots) {
        if let Some(result) = client_result {
            blocks.push(protocol.retarget_result(&result.raw, &slot.call)?);
        }
        let gateway_result = match &slot.source {
            ResultSource::Client(_) => None,
            ResultSource::Gateway(result) => Some(result),
            ResultSource::Script(_) => script_result,
        };
        if let Some(result) = gateway_result {
            let serialized = serialize_gateway_result(context, &slot.call, result, loaded)?;
            blocks.extend(serialized.blocks);
            notes.extend(serialized.note);
        }
    }
    blocks.extend(matched.unmatched.iter().map(|result| result.raw.clone()));
    if !notes.is_empty() {
        blocks.extend(protocol.serialize_notes(&notes, &round.parts));
    }
    blocks.extend_from_slice(&turn.sibling_blocks);
    // The result that carried the client's cache control can have gone to a script.
    if let Some(cache_control) = turn.cache_control.as_deref()
        && !blocks.iter().any(|block| block.contains(cache_control))
        && let Some(last_block) = blocks.last_mut()
    {
        *last_block = protocol.set_cache_control(last_block, cache_control)?;
    }
    if blocks.is_empty() {
        return Ok(blocks);
    }
    protocol.wrap_results(blocks, turn.template.as_deref())
}

struct SerializedResult<'a> {
    blocks: Vec<String>,
    /// The text that must follow the results, because `blocks` cannot hold it.
    note: Option<&'a str>,
}

/// Serializes `result` with the current definitions of those of its tools that are still granted.
fn serialize_gateway_result<'a>(
    context: HistoryContext<'_>,
    call: &Call,
    result: &'a SyntheticResult,
    loaded: &mut LoadedTools,
) -> Result<SerializedResult<'a>> {
    let plan = &*context.resolver.plan;
    let mut native_loads = Vec::new();
    let mut text = result.text.clone();
    for (name, method) in &result.loads {
        let Some((index, entry)) = plan.catalog.get_by_name(name) else {
            continue;
        };
        let Some(tool) = entry.granted else {
            continue;
        };
        loaded.add_by_index(plan, index, *method);
        if *method == LoadMethod::Native {
            native_loads.push(tool);
        } else if *method == LoadMethod::Inline
            && let Some(wrapper) = &plan.injected.call
        {
            let version = plan.get_prompt_version();
            if text.len() == result.text.len() {
                text.extend(["\n", &format_inline_header(version, &wrapper.name)]);
            }
            text.extend(["\n", &format_inline_definition(version, tool)]);
        }
    }
    let protocol = context.request.protocol;
    let params =
        ToolResultParams { call, text: &text, is_error: result.is_error, loads: &native_loads };
    let needs_note = !result.note.is_empty() && !protocol.result_holds_text(&params);
    Ok(SerializedResult {
        blocks: protocol.serialize_result(&params)?,
        note: needs_note.then_some(result.note.as_str()),
    })
}
