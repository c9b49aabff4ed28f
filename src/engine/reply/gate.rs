//! Decides which frames of a stream reach the client, and when.
//!
//! Text is forwarded immediately. The frames of a call are buffered, and written only by
//! [`StreamGate::release_calls`], which takes [`Granted`] calls. They are unchanged if the
//! client's stream is still identical to the provider's and every client would read them as the
//! gateway did. Otherwise the call is encoded again from the value that was authorized.

use std::collections::HashMap;

use crate::access::Granted;
use crate::codec::{Frame, FrameEncoder, Framing};
use crate::json::{Object, Result, malformed};
use crate::protocol::Protocol;
use crate::protocol::types::{
    Call, FrameKind, OutputPosition, Part, PartKind, Progress, ReplySummary, StopReason,
    StreamInputState, StreamOutputState,
};

pub(in crate::engine) struct StreamGate {
    /// The provider's stream in the current round.
    pub(super) input: StreamInputState,
    /// The client's stream, over all rounds.
    pub(super) output: StreamOutputState,
    pub(super) encoder: FrameEncoder,
    protocol: &'static dyn Protocol,
    hosted_search: HostedSearchVisibility,
    /// No frame has been dropped, added or reordered so far.
    is_unmodified: bool,
    /// Text, reasoning or a call has been written for the client.
    has_content: bool,
    /// The frames that wait for a verdict or for the end of the round.
    buffered_frames: Vec<BufferedFrame>,
    /// The block indexes of the buffered calls.
    buffered_calls: Vec<usize>,
    /// The number of this round's blocks that [`Self::take_parts`] has returned.
    taken_count: usize,
    /// The index in the client's reply of each of this round's blocks that has one.
    output_indexes: HashMap<usize, usize, foldhash::fast::RandomState>,
    next_output_index: usize,
    released_counts_by_choice: HashMap<u64, usize>,
}

/// Whether the gateway can change the reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Enforcement {
    /// Calls are buffered until they are authorized.
    Enforce,
    /// No call can be denied or answered, so the reply passes and is read for the audit record.
    Observe,
}

/// Whether the client receives the blocks of the provider's tool search.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum HostedSearchVisibility {
    /// The client asked for the search.
    Visible,
    /// The gateway added the search.
    Hidden,
}

/// The point in a round at which its calls are resolved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Boundary {
    /// Text follows complete calls, and must not be written before them.
    MidRound,
    EndOfRound,
}

/// How released calls are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum CallEncoding {
    /// As the provider's frames, unless the stream has been modified.
    Original,
    Reencoded,
}

/// A part of a round, with the index of its block if the round is streamed.
pub(in crate::engine) struct RoundPart {
    pub(in crate::engine) part: Part,
    pub(in crate::engine) block_index: Option<usize>,
}

/// An authorized call that has not been written to the client's stream yet.
pub(super) struct Release {
    pub(super) call: Granted<Call>,
    pub(super) part: Part,
    pub(super) output_index: usize,
}

#[derive(Default)]
struct BufferedFrame {
    frame: Frame<'static>,
    scope: FrameScope,
}

/// What a frame describes.
#[derive(Clone, Copy, Default)]
enum FrameScope {
    /// A block, which has this position in the client's reply.
    Block(OutputPosition),
    /// The whole reply, so it can echo members of the request.
    Reply,
    #[default]
    Other,
}

impl StreamGate {
    pub(in crate::engine) fn new(
        protocol: &'static dyn Protocol,
        framing: Framing,
        output: StreamOutputState,
        hosted_search: HostedSearchVisibility,
    ) -> Self {
        Self {
            input: StreamInputState::default(),
            output,
            encoder: FrameEncoder::new(framing),
            protocol,
            hosted_search,
            is_unmodified: true,
            has_content: false,
            buffered_frames: Vec::new(),
            buffered_calls: Vec::new(),
            taken_count: 0,
            output_indexes: HashMap::default(),
            next_output_index: 0,
            released_counts_by_choice: HashMap::new(),
        }
    }

    pub(super) fn has_content(&self) -> bool {
        self.has_content
    }

    /// Adds `frame` to the input state, and returns its kind.
    pub(super) fn read_frame(&mut self, frame: &Frame<'_>) -> Result<FrameKind> {
        let kind = match self.input.match_delta_template(frame, self.encoder.framing()) {
            Some(block_index) => return Ok(FrameKind::Delta(block_index)),
            None if frame.is_error => FrameKind::Error,
            None if frame.data.is_empty() => FrameKind::Ignorable,
            None => self.protocol.read_frame(frame, &mut self.input)?,
        };
        if matches!(kind, FrameKind::Start) && self.input.start_data.is_empty() {
            self.input.start_data = frame.data.to_string();
        }
        if self.output.start_data.is_empty() && !self.input.start_data.is_empty() {
            self.output.start_data.clone_from(&self.input.start_data);
            self.output.id.clone_from(&self.input.id);
            self.output.first_sequence_number = self.input.first_sequence_number;
        }
        self.is_unmodified &= !matches!(kind, FrameKind::Split(_));
        Ok(kind)
    }

    /// Reads the frames at the start of `stream` that repeat the previous text delta with other
    /// text, without parsing them. Returns their length in bytes; the caller must forward them.
    pub(super) fn consume_text_frames(&mut self, stream: &[u8], enforcement: Enforcement) -> usize {
        let can_forward_text = self.is_unmodified && self.buffered_frames.is_empty();
        let is_forwarded = |kind| {
            enforcement == Enforcement::Observe
                || (can_forward_text && matches!(kind, PartKind::Content | PartKind::Reasoning))
        };
        let (frame_count, byte_count) =
            self.input.consume_text_frames(stream, is_forwarded).unwrap_or_default();
        self.output.event_count += frame_count;
        byte_count
    }

    /// Whether the buffered calls are complete and must be resolved before a frame of `kind`.
    pub(super) fn is_blocked(&self, kind: &FrameKind) -> bool {
        let FrameKind::Delta(block_index) = *kind else {
            return false;
        };
        let is_earlier_and_complete = |call_index: &usize| {
            *call_index < block_index
                && self.input.blocks.get(*call_index).is_some_and(|block| block.is_complete)
        };
        !self.buffered_calls.is_empty()
            && self.is_streamed_live(block_index)
            && self.buffered_calls.iter().all(is_earlier_and_complete)
    }

    /// Forwards, buffers or drops `frame`.
    pub(super) fn route_frame(&mut self, kind: &FrameKind, frame: &Frame<'_>) -> Result<()> {
        match *kind {
            FrameKind::Delta(block_index) => self.route_delta(block_index, frame)?,
            FrameKind::Start if self.output.round_count > 0 => {}
            // The client gets the stop reason that explains the error.
            FrameKind::Error if self.input.stop_reason == StopReason::Interrupted => {
                for frame in self.input.terminal_frames.clone().iter().chain([&frame.to_static()]) {
                    self.write_frame(frame, FrameScope::Reply)?;
                }
            }
            FrameKind::Start | FrameKind::Error => self.write_frame(frame, FrameScope::Reply)?,
            // The closing bracket of a JSON array would end the client's stream.
            FrameKind::Ignorable
                if self.buffered_frames.is_empty() && !frame.raw.ends_with(b"]") =>
            {
                self.write_frame(frame, FrameScope::Other)?;
            }
            FrameKind::Ignorable => self.buffer_frame(frame, FrameScope::Other),
            FrameKind::Terminal => self.buffer_frame(frame, FrameScope::Reply),
            FrameKind::Split(_) => {}
        }
        Ok(())
    }

    /// Returns the parts that have not been returned before: all of them at the end of the round,
    /// and otherwise those up to the last buffered call.
    pub(super) fn take_parts(&mut self, boundary: Boundary) -> Result<Vec<RoundPart>> {
        let end_index = match boundary {
            Boundary::MidRound => self.buffered_calls.last().map_or(0, |index| index + 1),
            Boundary::EndOfRound if self.input.progress == Progress::Running => {
                return malformed("the stream ended before the reply did");
            }
            Boundary::EndOfRound => self.input.blocks.len(),
        };
        let requires_end_event = self.protocol.spec().has_call_end_event
            && self.input.stop_reason != StopReason::Interrupted;
        let mut parts = Vec::new();
        let blocks = self.input.blocks.iter().enumerate().take(end_index).skip(self.taken_count);
        for (block_index, block) in blocks {
            let is_call = block.kind == PartKind::Call;
            if block.is_withdrawn {
                self.is_unmodified &= !is_call;
                continue;
            }
            if is_call && !block.is_complete && requires_end_event {
                return malformed("the stream ended in the middle of a call");
            }
            let part =
                Part { choice_index: block.choice_index, ..self.protocol.assemble_part(block)? };
            parts.push(RoundPart { part, block_index: Some(block_index) });
        }
        self.taken_count = self.taken_count.max(end_index);
        self.buffered_calls.clear();
        Ok(parts)
    }

    /// The index in the client's reply of the block `block_index`, or a new index for a part that
    /// the gateway adds.
    pub(super) fn assign_output_index(&mut self, block_index: Option<usize>) -> usize {
        let output_index = match block_index {
            Some(index) => *self.output_indexes.entry(index).or_insert(self.next_output_index),
            None => self.next_output_index,
        };
        self.next_output_index = self.next_output_index.max(output_index + 1);
        output_index
    }

    /// Writes `releases` for the client, and discards the frames of all other buffered calls.
    /// [`CallEncoding::Original`] requires that every buffered call is released unchanged.
    pub(super) fn release_calls(
        &mut self,
        releases: &[Release],
        encoding: CallEncoding,
    ) -> Result<()> {
        self.is_unmodified &= encoding == CallEncoding::Original && !self.input.needs_reencoding;
        self.has_content |= !releases.is_empty();
        let buffered_frames = std::mem::take(&mut self.buffered_frames);
        if self.is_unmodified {
            for buffered in &buffered_frames {
                self.write_frame(&buffered.frame, buffered.scope)?;
            }
        }
        for Release { call, part, output_index } in releases {
            let released_count =
                self.released_counts_by_choice.entry(part.choice_index).or_default();
            let position = OutputPosition { index: *output_index, call_index: *released_count };
            *released_count += 1;
            if !self.is_unmodified {
                for frame in &self.protocol.encode_call(part, call, position)? {
                    self.write_frame(frame, FrameScope::Block(position))?;
                }
            }
        }
        Ok(())
    }

    /// Ends the client's stream. The last [`Self::release_calls`] must come first.
    pub(super) fn finish_stream(&mut self, summary: &ReplySummary<'_>) -> Result<()> {
        // In an unmodified stream, the terminal frames were written with the buffered ones.
        if !self.is_unmodified {
            for frame in &self.input.terminal_frames.clone() {
                let Ok(data) = Object::parse(&frame.data) else {
                    self.encoder.write_frame(frame);
                    continue;
                };
                let data = self.protocol.rewrite_final_event(&data, &self.input, summary)?;
                self.write_frame(&frame.with_data(data), FrameScope::Reply)?;
            }
        }
        self.encoder.close();
        Ok(())
    }

    /// Drops this round's terminal frames and the buffered frames of its unreleased calls, because
    /// another round continues the reply.
    pub(super) fn start_next_round(&mut self) -> Result<()> {
        self.is_unmodified = false;
        for frame in &std::mem::take(&mut self.input).trailing_text_frames {
            self.has_content = true;
            self.write_frame(frame, FrameScope::Other)?;
        }
        self.buffered_frames.clear();
        self.output_indexes.clear();
        self.taken_count = 0;
        self.output.round_count += 1;
        Ok(())
    }

    /// Writes a keep-alive or an error frame that the gateway made.
    pub(super) fn write_synthetic_frame(&mut self, frame: &Frame<'_>) -> Result<()> {
        // An API that echoes the request also numbers its events, and those numbers now shift.
        self.is_unmodified &= !self.protocol.spec().echoes_request;
        self.write_frame(frame, FrameScope::Reply)
    }

    /// Drops this round's usage frame, which the client did not ask for.
    pub(in crate::engine) fn hide_usage(&mut self) {
        self.input.hides_usage = true;
    }

    /// Whether this round has had events, and the route's API defines none of them.
    pub(in crate::engine) fn has_only_unknown_events(&self) -> bool {
        !self.input.leading_frames.is_empty()
    }

    /// Makes the gate encode every frame again.
    pub(in crate::engine) fn mark_modified(&mut self) {
        self.is_unmodified = false;
    }

    /// Forwards `frame` unchecked. Only for [`Enforcement::Observe`].
    pub(super) fn forward_observed_frame(&mut self, frame: &Frame<'_>) {
        self.output.event_count += u64::from(!frame.data.is_empty());
        self.encoder.write_frame(frame);
    }

    /// Forwards a frame that follows the end of the reply, if it cannot contain a call.
    pub(super) fn route_trailing_frame(&mut self, frame: &Frame<'_>) {
        let has_no_event = frame.data.is_empty() || frame.data == self.protocol.spec().end_marker;
        let continues_error = !has_no_event
            && self.input.terminal_frames.is_empty()
            && matches!(self.read_frame(frame), Ok(FrameKind::Error));
        if has_no_event || continues_error {
            // The client has a complete reply, so a frame that cannot be written is dropped.
            self.write_frame(frame, FrameScope::Reply).ok();
        }
    }

    fn route_delta(&mut self, block_index: usize, frame: &Frame<'_>) -> Result<()> {
        if self.is_streamed_live(block_index) {
            self.is_unmodified &= self.buffered_frames.is_empty();
            self.has_content = true;
            let index = self.assign_output_index(Some(block_index));
            // The provider reuses the index of a withdrawn block, and so does the client.
            let is_withdrawn =
                self.input.blocks.get(block_index).is_some_and(|block| block.is_withdrawn);
            if is_withdrawn && index + 1 == self.next_output_index {
                self.next_output_index = index;
            }
            return self
                .write_frame(frame, FrameScope::Block(OutputPosition { index, call_index: 0 }));
        }
        if self.get_part_kind(block_index) != Some(PartKind::Call) {
            self.is_unmodified = false;
            return Ok(());
        }
        if block_index < self.taken_count {
            return malformed("a call changed after it was authorized");
        }
        if self.buffered_calls.last().is_none_or(|last| *last < block_index) {
            self.buffered_calls.push(block_index);
        }
        self.buffer_frame(frame, FrameScope::Other);
        Ok(())
    }

    fn write_frame(&mut self, frame: &Frame<'_>, scope: FrameScope) -> Result<()> {
        let is_event = frame.data.trim_ascii_start().starts_with('{');
        let has_echo = matches!(scope, FrameScope::Reply) && !self.output.echoed_members.is_empty();
        if is_event && !frame.is_error && (!self.is_unmodified || has_echo) {
            let position = match scope {
                FrameScope::Block(position) => Some(position),
                FrameScope::Reply | FrameScope::Other => None,
            };
            let data = self.protocol.renumber_event(
                &Object::parse(&frame.data)?,
                position,
                &self.output,
            )?;
            self.encoder.write_frame(&frame.with_data(data));
        } else {
            self.encoder.write_frame(frame);
        }
        self.output.event_count += u64::from(is_event);
        Ok(())
    }

    fn buffer_frame(&mut self, frame: &Frame<'_>, scope: FrameScope) {
        if self.is_unmodified && !self.input.needs_reencoding {
            self.input.buffered_bytes += frame.len();
            self.buffered_frames.push(BufferedFrame { frame: frame.to_static(), scope });
        } else if self.buffered_frames.is_empty() {
            // Calls will be encoded again, so an empty frame is enough to mark the buffer as in use.
            self.buffered_frames.push(BufferedFrame::default());
        }
    }

    fn get_part_kind(&self, block_index: usize) -> Option<PartKind> {
        Some(self.input.blocks.get(block_index)?.kind)
    }

    fn is_streamed_live(&self, block_index: usize) -> bool {
        match self.get_part_kind(block_index) {
            Some(PartKind::Content | PartKind::Reasoning) => true,
            Some(PartKind::HostedSearch) => self.hosted_search == HostedSearchVisibility::Visible,
            Some(PartKind::Call) | None => false,
        }
    }
}

#[cfg(test)]
mod tests;
