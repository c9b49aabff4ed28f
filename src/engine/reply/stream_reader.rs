//! Feeds the frames of one upstream stream to the gate, and pauses where calls must be resolved.

use std::borrow::Cow;
use std::collections::VecDeque;

use super::gate::{Enforcement, StreamGate};
use crate::codec::{Frame, FrameDecoder, Framing};
use crate::json::{Result, malformed};
use crate::protocol::types::{FrameKind, Progress};
use crate::protocol::{Protocol, find_undeclared_tool};

/// An adapter splits a frame by choice and then by content, so this depth is never needed.
const MAX_SPLIT_DEPTH: usize = 4;
/// Below this size, removing the echoed tool list from a frame costs more than parsing it.
const MIN_STRIPPED_FRAME_BYTES: usize = 4096;

pub(super) struct StreamReader {
    frames: FrameDecoder,
    processor: FrameProcessor,
    is_eof: bool,
}

/// Why [`StreamReader::read_frames`] returned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum StreamEvent {
    NeedInput,
    /// The buffered calls are complete, and text follows them.
    CallsComplete,
    /// The last frame of the round has been read, or the stream has ended.
    RoundEnded,
    ProviderError,
    /// The provider rejected a call to a tool that the request did not declare. The error frame is
    /// written only if the reader continues.
    UndeclaredTool(String),
    /// The first event shows that the server dropped the request's search tool.
    SearchIgnored,
}

struct FrameProcessor {
    protocol: &'static dyn Protocol,
    enforcement: Enforcement,
    /// The next event is checked for [`StreamEvent::SearchIgnored`].
    checks_search_support: bool,
    /// Frames that are processed before any further input, each with its split depth.
    queued_frames: VecDeque<(Frame<'static>, usize)>,
    /// The frame that is written once the calls before it have been resolved.
    paused_frame: Option<(FrameKind, Frame<'static>)>,
}

impl StreamReader {
    pub(super) fn new(
        protocol: &'static dyn Protocol,
        framing: Framing,
        enforcement: Enforcement,
    ) -> Self {
        let processor = FrameProcessor {
            protocol,
            enforcement,
            checks_search_support: false,
            queued_frames: VecDeque::new(),
            paused_frame: None,
        };
        Self { frames: FrameDecoder::new(framing), processor, is_eof: false }
    }

    pub(super) fn check_search_support(&mut self) {
        self.processor.checks_search_support = true;
    }

    pub(super) fn push_chunk(&mut self, chunk: &[u8]) {
        self.frames.push(chunk);
    }

    pub(super) fn push_frames(&mut self, frames: Vec<Frame<'static>>) {
        self.processor.queued_frames.extend(frames.into_iter().map(|frame| (frame, 0)));
    }

    pub(super) fn set_eof(&mut self) {
        self.frames.set_eof();
        self.is_eof = true;
    }

    /// The input that no frame has consumed yet.
    pub(super) fn buffered_bytes(&self) -> &[u8] {
        self.frames.buffered_bytes()
    }

    /// Processes the frames of the round until one produces a [`StreamEvent`].
    pub(super) fn read_frames(&mut self, gate: &mut StreamGate) -> Result<StreamEvent> {
        self.processor.resume_processing(gate)?;
        loop {
            let event = if let Some((frame, depth)) = self.processor.queued_frames.pop_front() {
                self.processor.enforce_frame(gate, &frame, depth)?
            } else {
                self.forward_text_frames(gate);
                match self.frames.next_frame()? {
                    Some(frame) => self.processor.process_frame(gate, &frame)?,
                    None if self.is_eof => Some(StreamEvent::RoundEnded),
                    None => Some(StreamEvent::NeedInput),
                }
            };
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }

    /// Processes the frames that follow the end of the reply.
    pub(super) fn read_trailing_frames(&mut self, gate: &mut StreamGate) -> Result<()> {
        self.processor.resume_processing(gate)?;
        while let Some(frame) = self.frames.next_frame()? {
            match self.processor.enforcement {
                Enforcement::Enforce => gate.route_trailing_frame(&frame),
                Enforcement::Observe => gate.forward_observed_frame(&frame),
            }
        }
        Ok(())
    }

    fn forward_text_frames(&mut self, gate: &mut StreamGate) {
        let unscanned = self.frames.unscanned_bytes();
        let byte_count = gate.consume_text_frames(unscanned, self.processor.enforcement);
        gate.encoder.write_bytes(unscanned.get(..byte_count).unwrap_or_default());
        self.frames.skip(byte_count);
    }
}

impl FrameProcessor {
    fn resume_processing(&mut self, gate: &mut StreamGate) -> Result<()> {
        match (self.paused_frame.take(), self.enforcement) {
            (Some((kind, frame)), Enforcement::Enforce) => gate.route_frame(&kind, &frame)?,
            (Some((_, frame)), Enforcement::Observe) => gate.forward_observed_frame(&frame),
            (None, _) => {}
        }
        Ok(())
    }

    fn process_frame(
        &mut self,
        gate: &mut StreamGate,
        frame: &Frame<'_>,
    ) -> Result<Option<StreamEvent>> {
        if self.checks_search_support && !frame.data.is_empty() {
            self.checks_search_support = false;
            if self.protocol.shows_ignored_search(&frame.data) {
                return Ok(Some(StreamEvent::SearchIgnored));
            }
        }
        if self.enforcement == Enforcement::Enforce {
            return self.enforce_frame(gate, frame, 0);
        }
        let event = self.observe_frame(gate, frame, 0);
        // The journal is written before the client receives the end of the reply.
        if matches!(event, Ok(Some(StreamEvent::RoundEnded))) {
            self.paused_frame = Some((FrameKind::Terminal, frame.to_static()));
        } else {
            gate.forward_observed_frame(frame);
        }
        event
    }

    /// Reads `frame`, and has the gate forward, buffer or drop it.
    fn enforce_frame(
        &mut self,
        gate: &mut StreamGate,
        frame: &Frame<'_>,
        depth: usize,
    ) -> Result<Option<StreamEvent>> {
        let frame = self.strip_echoed_tools(gate, frame);
        match gate.read_frame(&frame)? {
            FrameKind::Split(frames) => {
                check_split_depth(depth)?;
                for frame in frames.into_iter().rev() {
                    self.queued_frames.push_front((frame, depth + 1));
                }
                Ok(None)
            }
            FrameKind::Error if let Some(name) = find_undeclared_tool(&frame.data) => {
                self.paused_frame = Some((FrameKind::Error, frame.to_static()));
                Ok(Some(StreamEvent::UndeclaredTool(name)))
            }
            kind if gate.is_blocked(&kind) => {
                self.paused_frame = Some((kind, frame.to_static()));
                Ok(Some(StreamEvent::CallsComplete))
            }
            kind => {
                gate.route_frame(&kind, &frame)?;
                Ok(detect_end(gate, &kind))
            }
        }
    }

    /// Reads `frame` for the audit record only.
    fn observe_frame(
        &self,
        gate: &mut StreamGate,
        frame: &Frame<'_>,
        depth: usize,
    ) -> Result<Option<StreamEvent>> {
        let frames = match gate.read_frame(&self.strip_echoed_tools(gate, frame))? {
            FrameKind::Split(frames) => frames,
            kind => return Ok(detect_end(gate, &kind)),
        };
        check_split_depth(depth)?;
        let mut event = None;
        for frame in &frames {
            event = event.or(self.observe_frame(gate, frame, depth + 1)?);
        }
        Ok(event)
    }

    /// The echoed tool list is most of such a frame, and this copy will not reach the client.
    fn strip_echoed_tools<'a, 'b>(
        &self,
        gate: &StreamGate,
        frame: &'a Frame<'b>,
    ) -> Cow<'a, Frame<'b>> {
        let is_unused =
            self.enforcement == Enforcement::Observe || !gate.output.echoed_members.is_empty();
        if is_unused
            && frame.data.len() > MIN_STRIPPED_FRAME_BYTES
            && let Some(data) = self.protocol.strip_echoed_tools(&frame.data)
        {
            return Cow::Owned(frame.with_data(data));
        }
        Cow::Borrowed(frame)
    }
}

/// The event for a frame of `kind` that ends the round, or `None` if the round continues.
fn detect_end(gate: &StreamGate, kind: &FrameKind) -> Option<StreamEvent> {
    if matches!(kind, FrameKind::Error) {
        return Some(StreamEvent::ProviderError);
    }
    (gate.input.progress == Progress::Ended).then_some(StreamEvent::RoundEnded)
}

fn check_split_depth(depth: usize) -> Result<()> {
    if depth < MAX_SPLIT_DEPTH {
        return Ok(());
    }
    malformed(format!(
        "its events contradict each other after {MAX_SPLIT_DEPTH} levels of splitting"
    ))
}
