//! The state of one streamed upstream reply.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use super::delta_template::{DeltaTarget, DeltaTemplate};
use super::{PartKind, PartialBlock, StopReason};
use crate::audit::Usage;
use crate::codec::{Frame, Framing};
use crate::json::{Result, malformed};

/// The role of a frame in a stream.
#[derive(Debug)]
pub(crate) enum FrameKind {
    /// The frame starts the reply.
    Start,
    /// The frame belongs to the block with this index in [`StreamInputState::blocks`].
    Delta(usize),
    /// The frame reports how the round ended.
    Terminal,
    /// The frame has no content, such as a keep-alive.
    Ignorable,
    /// The frame reports a provider error.
    Error,
    /// The engine must process these frames in place of this one.
    Split(Vec<Frame<'static>>),
}

/// The state of one round's stream.
#[derive(Debug, Default)]
pub(crate) struct StreamInputState {
    pub(crate) blocks: Vec<PartialBlock>,
    pub(crate) usage: Usage,
    pub(crate) id: String,
    pub(crate) first_sequence_number: u64,
    /// The data of the frame that started the round.
    pub(crate) start_data: String,
    /// The frames that end the round, with any call removed.
    pub(crate) terminal_frames: Vec<Frame<'static>>,
    /// The text of `terminal_frames`, which is sent in their place if another round follows.
    pub(crate) trailing_text_frames: Vec<Frame<'static>>,
    /// Clients could assemble the calls differently, so their original frames must not be sent.
    pub(crate) needs_reencoding: bool,
    pub(crate) progress: Progress,
    pub(crate) stop_reason: StopReason,
    /// JSON that the adapter needs again if another round follows, or an empty string.
    pub(crate) round_metadata: String,
    /// The gateway asked for the usage chunk, so the client must not receive it.
    pub(crate) hides_usage: bool,
    /// The approximate memory that this state holds.
    pub(crate) buffered_bytes: usize,
    /// The stream has had an event that the route's API defines.
    pub(crate) is_recognized: bool,
    /// The unknown frames that arrived before `is_recognized` was set.
    pub(crate) leading_frames: Vec<Frame<'static>>,
    block_indexes: HashMap<BlockKey, usize, RandomState>,
    /// The block that has each id, or `None` if several have it.
    block_ids: HashMap<String, Option<usize>, RandomState>,
    /// The previous frame, if it only added text.
    delta_template: Option<DeltaTemplate>,
}

/// How the provider's events identify a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct BlockKey {
    pub(crate) choice_index: u64,
    pub(crate) wire_index: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    #[default]
    Running,
    /// The model has stopped, so the stream may end without another frame.
    Stopped,
    /// The last frame has arrived.
    Ended,
}

impl FrameKind {
    /// The frame is not sent to the client.
    pub(crate) const DROP: Self = Self::Split(Vec::new());
}

impl BlockKey {
    /// Returns the key of `wire_index` in a reply that has one choice.
    pub(crate) fn new(wire_index: u64) -> Self {
        Self { choice_index: 0, wire_index }
    }
}

impl StreamInputState {
    /// Adds a block under `key` and returns its index.
    pub(crate) fn open_block(&mut self, key: BlockKey, kind: PartKind, base_json: &str) -> usize {
        let index = self.blocks.len();
        self.buffered_bytes += size_of::<PartialBlock>() + base_json.len();
        self.block_indexes.insert(key, index);
        self.blocks.push(PartialBlock::new(kind, key.choice_index, base_json));
        index
    }

    /// Returns the index of the block under `key`, which is opened if there is none.
    pub(crate) fn find_or_open_block(&mut self, key: BlockKey, kind: PartKind) -> usize {
        self.find_block(key).unwrap_or_else(|| self.open_block(key, kind, "{}"))
    }

    /// Returns the index of the latest block that was opened under `key`.
    pub(crate) fn find_block(&self, key: BlockKey) -> Option<usize> {
        self.block_indexes.get(&key).copied()
    }

    /// Makes `index` the block that [`Self::find_block`] returns for `key`.
    pub(crate) fn add_block_key(&mut self, key: BlockKey, index: usize) {
        self.block_indexes.insert(key, index);
    }

    /// Handles a `frame` that starts a new block under a `key` that is in use.
    ///
    /// A client would merge the two blocks. Returning [`FrameKind::Split`] makes the engine
    /// renumber every later frame, and read `frame` again with `key` unused.
    pub(crate) fn reuse_block_key(&mut self, key: BlockKey, frame: &Frame<'_>) -> FrameKind {
        self.block_indexes.remove(&key);
        self.needs_reencoding = true;
        FrameKind::Split(vec![frame.to_static()])
    }

    /// Records that the block `index` has the provider's `id`.
    pub(crate) fn add_block_id(&mut self, id: &str, index: usize) {
        match self.block_ids.get_mut(id) {
            Some(owner) if *owner != Some(index) => *owner = None,
            None if !id.is_empty() => {
                self.buffered_bytes += id.len();
                self.block_ids.insert(id.to_owned(), Some(index));
            }
            _ => {}
        }
    }

    /// Returns the index of the only block that has `id`, unless that block is withdrawn.
    pub(crate) fn find_block_by_id(&self, id: &str) -> Option<usize> {
        let index = (*self.block_ids.get(id)?)?;
        (!self.blocks.get(index)?.is_withdrawn).then_some(index)
    }

    /// Returns the index of the last block, if it is not complete.
    pub(crate) fn find_last_open_block(&self) -> Option<usize> {
        let is_open = !self.blocks.last()?.is_complete;
        is_open.then(|| self.blocks.len() - 1)
    }

    /// Returns the block `index`. Fails if it is complete.
    pub(crate) fn get_open_block(&mut self, index: usize) -> Result<&mut PartialBlock> {
        match self.blocks.get_mut(index) {
            Some(block) if !block.is_complete => Ok(block),
            _ => malformed("an event belongs to no open block"),
        }
    }

    pub(crate) fn set_base_json(&mut self, index: usize, base_json: String) -> Result<()> {
        self.buffered_bytes += base_json.len();
        self.get_open_block(index)?.base_json = base_json;
        Ok(())
    }

    /// Appends `value`, a JSON string or list, to the member `key` of the block `index`.
    pub(crate) fn append_delta(&mut self, index: usize, key: &str, value: &str) -> Result<()> {
        self.buffered_bytes += value.len();
        self.get_open_block(index)?.append_delta(key, value).map(drop)
    }

    /// As [`Self::append_delta`], where `value` is the only content of `frame`.
    ///
    /// Later frames are not parsed if they differ from `frame` only in `value` and in the scalars
    /// `ignored_values`. Both are subslices of `frame.data`.
    pub(crate) fn append_text_delta(
        &mut self,
        index: usize,
        key: &str,
        frame: &Frame<'_>,
        value: &str,
        ignored_values: &[Option<&str>],
    ) -> Result<()> {
        self.buffered_bytes += value.len();
        let field_index = self.get_open_block(index)?.append_delta(key, value)?;
        let target = DeltaTarget { block_index: index, field_index };
        self.delta_template = value
            .starts_with('"')
            .then(|| DeltaTemplate::new(frame, value, ignored_values, target));
        Ok(())
    }

    /// If `frame` differs from the previous frame only in its text, appends that text and returns
    /// the index of its block.
    pub(crate) fn match_delta_template(
        &mut self,
        frame: &Frame<'_>,
        framing: Framing,
    ) -> Option<usize> {
        let matched_index = self.delta_template.as_mut().and_then(|template| {
            let text = template.match_frame(frame, framing)?;
            let DeltaTarget { block_index, field_index } = template.target;
            self.blocks.get_mut(block_index)?.get_field_buffer(field_index)?.push_str(text);
            self.buffered_bytes += text.len();
            Some(block_index)
        });
        if matched_index.is_none() {
            self.delta_template = None;
        }
        matched_index
    }

    /// Consumes the frames at the start of `stream` that match the delta template, if `is_eligible`
    /// accepts the kind of their block. Returns their count and their length in bytes.
    pub(crate) fn consume_text_frames(
        &mut self,
        stream: &[u8],
        is_eligible: impl Fn(PartKind) -> bool,
    ) -> Option<(u64, usize)> {
        let template = self.delta_template.as_ref()?;
        let block = self.blocks.get_mut(template.target.block_index)?;
        if !is_eligible(block.kind) {
            return None;
        }
        let buffer = block.get_field_buffer(template.target.field_index)?;
        let mut remaining = stream;
        let mut frame_count = 0;
        while let Some((text, after_frame)) = template.match_stream(remaining) {
            buffer.push_str(text);
            self.buffered_bytes += text.len();
            remaining = after_frame;
            frame_count += 1;
        }
        Some((frame_count, stream.len() - remaining.len()))
    }

    /// Buffers `frame` for the end of the round, and advances to `progress`.
    pub(crate) fn add_terminal_frame(
        &mut self,
        frame: &Frame<'_>,
        progress: Progress,
    ) -> FrameKind {
        self.buffered_bytes += frame.len();
        self.terminal_frames.push(frame.to_static());
        self.progress = self.progress.max(progress);
        FrameKind::Terminal
    }

    /// Records `stop_reason`. After an interruption no event ends the open blocks, so they are
    /// marked complete here.
    pub(crate) fn set_stop_reason(&mut self, stop_reason: StopReason) {
        if stop_reason == StopReason::Interrupted && self.stop_reason != stop_reason {
            self.stop_reason = stop_reason;
            for block in &mut self.blocks {
                block.is_complete = true;
            }
        }
    }

    /// Classifies the error `frame`. Text that was buffered with a terminal frame is sent first.
    pub(crate) fn read_error_frame(&mut self, frame: &Frame<'_>) -> FrameKind {
        // After an interruption, the engine sends the terminal frames themselves.
        if self.trailing_text_frames.is_empty() || self.stop_reason == StopReason::Interrupted {
            return FrameKind::Error;
        }
        let mut frames = std::mem::take(&mut self.trailing_text_frames);
        frames.push(frame.to_static());
        FrameKind::Split(frames)
    }
}
