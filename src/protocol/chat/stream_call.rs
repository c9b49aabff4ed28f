//! Assembly of streamed calls from the entries of `delta.tool_calls`.
//!
//! No event ends a call, and compatible servers omit, reuse or offset `index`, and repeat `id` and
//! `name`. Wherever clients could assemble different calls from the same entries,
//! `needs_reencoding` is set, so that the client receives the call that was authorized.

use super::call::{CallBody, LEGACY_CALL, is_empty_entry, parse_call, parse_legacy_call};
use crate::json::{self, Object, Result, build_object, malformed, quote};
use crate::protocol::types::{BlockKey, CallKind, Part, PartKind, PartialBlock, StreamInputState};

/// The wire indexes of blocks that have no `index` in the stream. Calls use the lower 32 bits.
pub(super) const TEXT_INDEX: u64 = u64::MAX;
pub(super) const REASONING_INDEX: u64 = u64::MAX - 1;
const LEGACY_CALL_INDEX: u64 = u64::MAX - 2;
/// An alias of the most recent call, which an entry without `index` continues.
const LATEST_CALL_INDEX: u64 = u64::MAX - 3;

/// The members of an entry that [`CallFragment`] holds. Others are copied to the block.
const FRAGMENT_KEYS: [&str; 5] = ["index", "function", "custom", "type", "id"];

/// The parts of one entry.
struct CallFragment<'a> {
    id: String,
    name: String,
    /// A JSON value, which should be a string.
    arguments: &'a str,
    body: CallBody<'a>,
}

pub(super) fn get_block_key(entry: &Object<'_>, choice_index: u64) -> Result<BlockKey> {
    let wire_index = match entry.get("index").map(str::parse::<i32>) {
        None => LATEST_CALL_INDEX,
        Some(Ok(index)) => index.cast_unsigned().into(),
        Some(Err(_)) => return malformed("a call's `index` is not a 32-bit integer"),
    };
    Ok(BlockKey { choice_index, wire_index })
}

/// Returns the index of the block under `key`, if that block is a call.
pub(super) fn find_call(key: BlockKey, state: &StreamInputState) -> Option<usize> {
    let index = state.find_block(key)?;
    (state.blocks.get(index)?.kind == PartKind::Call).then_some(index)
}

/// Adds `entry` to its call and returns that block's index, or `None` for a placeholder.
pub(super) fn read_entry(
    entry: &Object<'_>,
    choice_index: u64,
    state: &mut StreamInputState,
) -> Result<Option<usize>> {
    let key = get_block_key(entry, choice_index)?;
    if find_call(key, state).is_none() && is_empty_entry(entry) {
        return Ok(None);
    }
    let block_count = state.blocks.len();
    let index = read_fragment(entry, key, state)?;
    if index == block_count {
        let previous_key = BlockKey { wire_index: key.wire_index.wrapping_sub(1), ..key };
        let is_contiguous = key.wire_index == 0 || state.find_block(previous_key).is_some();
        state.needs_reencoding |=
            !is_contiguous || !state.get_open_block(index)?.parse_base()?.has("id");
    }
    state.needs_reencoding |= key.wire_index > u64::from(u16::MAX);
    state.add_block_key(BlockKey { choice_index, wire_index: LATEST_CALL_INDEX }, index);
    Ok(Some(index))
}

/// Adds `function`, the value of `delta.function_call`, and returns its block's index.
pub(super) fn read_legacy_call(
    function: &str,
    choice_index: u64,
    state: &mut StreamInputState,
) -> Result<usize> {
    let entry = build_object(&[("function", function), (LEGACY_CALL, "true")]);
    let key = BlockKey { choice_index, wire_index: LEGACY_CALL_INDEX };
    read_fragment(&Object::parse(&entry)?, key, state)
}

/// Adds the provider-run `entry` to the text block `block_index`.
pub(super) fn read_provider_call(
    entry: &Object<'_>,
    choice_index: u64,
    block_index: usize,
    state: &mut StreamInputState,
) -> Result<()> {
    let key = get_block_key(entry, choice_index)?;
    if state.find_block(key).is_none() {
        state.add_block_key(key, block_index);
    } else if find_call(key, state).is_some() {
        state.needs_reencoding = true;
    }
    state.append_delta(block_index, "tool_calls", &json::build_array([entry.raw()]))
}

/// Withdraws the calls of an interrupted choice whose name had not arrived.
pub(super) fn withdraw_unnamed_calls(choice_index: u64, state: &mut StreamInputState) {
    let latest = find_call(BlockKey { choice_index, wire_index: LATEST_CALL_INDEX }, state);
    if let Some(block) = latest.and_then(|index| state.blocks.get_mut(index)) {
        block.is_withdrawn = block.get_escaped("name").is_empty();
    }
}

/// Returns whether `block` is text, or a call whose arguments are empty or valid JSON.
pub(super) fn is_finished(block: &PartialBlock) -> bool {
    let is_valid =
        |arguments: String| arguments.is_empty() || json::parse_value(&arguments).is_ok();
    block.kind != PartKind::Call || block.get_text("arguments").is_ok_and(is_valid)
}

pub(super) fn assemble_call_part(block: &PartialBlock) -> Result<Part> {
    let base = block.parse_base()?;
    let call_type = base.get("type").unwrap_or("\"function\"");
    let (body_key, arguments_key) =
        if call_type == "\"custom\"" { ("custom", "input") } else { ("function", "arguments") };
    let body = build_object(&[
        ("name", &quote(&block.get_text("name")?)),
        (arguments_key, &quote(&block.get_text("arguments")?)),
    ]);
    if base.has(LEGACY_CALL) {
        return Ok(Part::from_call(&*body, parse_legacy_call(&body)?));
    }
    let entry = base.edit_members(&[("type", Some(call_type)), (body_key, Some(&body))]);
    Ok(Part::from_call(&*entry, parse_call(&Object::parse(&entry)?)?))
}

fn read_fragment(entry: &Object<'_>, key: BlockKey, state: &mut StreamInputState) -> Result<usize> {
    let fragment = CallFragment::parse(entry)?;
    let has_string_arguments = fragment.arguments.starts_with('"');
    state.needs_reencoding |= !has_string_arguments
        || fragment.body.members.has("id")
        || (fragment.body.kind == CallKind::Freeform && entry.has("function"));

    let mut continued_index = find_call(key, state);
    if let Some(index) = continued_index
        && !(fragment.id.is_empty() && fragment.name.is_empty())
    {
        state.needs_reencoding = true;
        if fragment.starts_new_call(state.get_open_block(index)?)? {
            continued_index = None;
        }
    }
    let index = match continued_index {
        Some(index) => index,
        None => {
            state.needs_reencoding |= fragment.name.is_empty();
            state.open_block(key, PartKind::Call, &fragment.build_base_json(entry))
        }
    };
    copy_extra_members(entry, &fragment.id, index, state)?;

    // A name is either repeated in every entry or split across entries.
    let name = quote(&fragment.name);
    if state.get_open_block(index)?.get_escaped("name") != json::strip_quotes(&name)? {
        state.append_delta(index, "name", &name)?;
    }
    if has_string_arguments {
        state.append_delta(index, "arguments", fragment.arguments)?;
    } else {
        state.append_delta(index, "arguments", &quote(fragment.arguments))?;
    }
    Ok(index)
}

/// Copies the first `id`, and members such as `extra_content`, from `entry` to the block `index`.
fn copy_extra_members(
    entry: &Object<'_>,
    id: &str,
    index: usize,
    state: &mut StreamInputState,
) -> Result<()> {
    let is_extra = |key: &str| !FRAGMENT_KEYS.iter().any(|known| json::is_same_key(known, key));
    let mut edits: Vec<_> = (entry.members())
        .filter(|(key, value)| is_extra(key) && *value != "null")
        .map(|(key, value)| (key, Some(value)))
        .collect();
    if id.is_empty() && edits.is_empty() {
        return Ok(());
    }
    let base = state.get_open_block(index)?.parse_base()?;
    let id_literal = quote(id);
    if !id.is_empty() && !base.has("id") {
        edits.push(("id", Some(&id_literal)));
    }
    let base_json = base.edit_members(&edits);
    let is_changed = base_json != base.raw();
    drop(base);
    if is_changed { state.set_base_json(index, base_json) } else { Ok(()) }
}

impl<'a> CallFragment<'a> {
    fn parse(entry: &Object<'a>) -> Result<Self> {
        let body = CallBody::parse(entry)?;
        Ok(Self {
            id: body.get_id(entry)?,
            name: body.members.get_string("name")?.into(),
            arguments: body.get_arguments().unwrap_or("\"\""),
            body,
        })
    }

    /// Returns whether this fragment is the start of another call with the same index as `block`.
    fn starts_new_call(&self, block: &mut PartialBlock) -> Result<bool> {
        if self.name.is_empty() {
            return Ok(false);
        }
        let block_id = block.parse_base()?.get_string("id")?;
        if !self.id.is_empty() && !block_id.is_empty() {
            return Ok(self.id != block_id);
        }
        let is_renamed = block.get_escaped("name") != self.name;
        Ok((is_renamed || self.arguments != "\"\"") && block.has_complete_object("arguments"))
    }

    /// Builds the JSON of a new block, which keeps a `type` other than `function`.
    fn build_base_json(&self, entry: &Object<'_>) -> String {
        match entry.get("type") {
            _ if self.body.kind == CallKind::Freeform => r#"{"type":"custom"}"#.to_owned(),
            Some(call_type @ "\"builtin_function\"") => build_object(&[("type", call_type)]),
            _ => "{}".to_owned(),
        }
    }
}
