//! Tests of the gate alone. Output is compared by label. A re-encoded frame also shows its sequence
//! number and its output index, as in `text#2@1`.

use super::*;
use crate::access::{Access, Policy, ToolIdentity};
use crate::audit::Usage;
use crate::codec::FrameDecoder;
use crate::protocol;
use crate::protocol::types::BlockKey;
use crate::settings::Api;

const TEXT: &str = r#"{"type":"message","role":"assistant","content":[]}"#;
const CALL: &str = r#"{"type":"shell_call","call_id":"1"}"#;

fn new_gate(api: Api) -> StreamGate {
    StreamGate::new(
        protocol::get_protocol(api),
        Framing::Sse,
        StreamOutputState::default(),
        HostedSearchVisibility::Visible,
    )
}

/// A gate on Responses, whose events are numbered, with one block for each of `kinds`.
fn gate_with_blocks(kinds: &[PartKind]) -> StreamGate {
    let mut gate = new_gate(Api::Responses);
    for (index, kind) in (0..).zip(kinds) {
        gate.input.open_block(
            BlockKey::new(index),
            *kind,
            if *kind == PartKind::Call { CALL } else { TEXT },
        );
    }
    gate
}

fn labelled_frame(label: &str) -> Frame<'static> {
    Frame::new("", format!(r#"{{"type":"{label}"}}"#))
}

fn route_label(gate: &mut StreamGate, kind: FrameKind, label: &str) {
    gate.route_frame(&kind, &labelled_frame(label)).unwrap();
}

fn for_each_frame(stream: &[u8], mut take: impl FnMut(Frame<'_>)) {
    let mut decoder = FrameDecoder::new(Framing::Sse);
    decoder.push(stream);
    while let Some(frame) = decoder.next_frame().unwrap() {
        take(frame);
    }
}

/// Takes the labels of the frames that were written for the client.
fn take_labels(gate: &mut StreamGate) -> String {
    let mut labels = Vec::new();
    for_each_frame(&gate.encoder.take_bytes().unwrap_or_default(), |frame| {
        labels.push(Object::parse(&frame.data).map_or(frame.data.to_string(), |data| {
            let mark =
                |sign, key| data.get(key).map_or(String::new(), |value| format!("{sign}{value}"));
            let label = data.get_string("type").unwrap().replace("response.output_item.", "");
            label + &mark('#', "sequence_number") + &mark('@', "output_index")
        }));
    });
    labels.join(" ")
}

fn build_release(raw: &str, wire_type: &str, index: usize) -> Release {
    let (access, call) = (
        Access::new(Policy::allow_all(), None).unwrap(),
        Call { wire_type: wire_type.into(), ..Call::default() },
    );
    let call = access.authorize_call(&ToolIdentity::default(), "{}", call).result.unwrap();
    Release { call, part: Part::new(raw, PartKind::Call), output_index: index }
}

fn take_block_indexes(gate: &mut StreamGate, boundary: Boundary) -> Option<Vec<usize>> {
    gate.take_parts(boundary)
        .ok()
        .map(|parts| parts.into_iter().filter_map(|part| part.block_index).collect())
}

#[test]
fn framing_alone_identifies_errors_and_comments() {
    let mut gate = new_gate(Api::Responses);
    assert!(matches!(
        gate.read_frame(&Frame { is_error: true, ..labelled_frame("other") }),
        Ok(FrameKind::Error)
    ));
    assert!(matches!(gate.read_frame(&Frame::default()), Ok(FrameKind::Ignorable)));
    assert!(gate.read_frame(&Frame::new("", "not JSON")).is_err());
}

#[test]
fn first_start_event_of_first_round_sets_reply_id() {
    let start_event = |id| {
        Frame::new(
            "",
            format!(
                r#"{{"type":"response.created","sequence_number":{id},"response":{{"id":"{id}"}}}}"#
            ),
        )
    };
    let mut gate = new_gate(Api::Responses);
    for frame in [labelled_frame("keepalive"), start_event(1), start_event(2)] {
        gate.read_frame(&frame).unwrap();
    }
    assert_eq!((&*gate.input.start_data, gate.is_unmodified), (&*start_event(1).data, true));
    gate.start_next_round().unwrap();
    gate.read_frame(&start_event(3)).unwrap();
    assert_eq!(gate.input.start_data, start_event(3).data);
    let StreamOutputState { start_data: start, id, first_sequence_number: first_number, .. } =
        &gate.output;
    assert_eq!((&**start, &**id, *first_number), (&*start_event(1).data, "1", 1));
}

#[test]
fn split_frame_marks_stream_as_modified() {
    let (mut gate, mixed) = (new_gate(Api::Chat), Frame::new("", r#"{"choices":[{},{}]}"#));
    assert!(matches!(gate.read_frame(&mixed), Ok(FrameKind::Split(_))) && !gate.is_unmodified);
}

#[test]
fn text_passes_unparsed_only_in_unmodified_stream_with_empty_buffer() {
    let delta = "data: {\"type\":\"content_block_delta\",\"index\":0,\"delta\":{\"type\":\"t\",\"partial_json\":\"x\"}}\n\n";
    let count_forwarded = |kind: &str, enforcement, prepare: fn(&mut StreamGate)| {
        let mut gate = new_gate(Api::Messages);
        let start = format!(
            r#"data: {{"type":"content_block_start","index":0,"content_block":{{"type":"{kind}","name":"n"}}}}"#
        );
        for_each_frame(format!("{start}\n\n{delta}{delta}").as_bytes(), |frame| {
            drop(gate.read_frame(&frame).unwrap())
        });
        prepare(&mut gate);
        gate.output.event_count = 3;
        let length = gate.consume_text_frames(delta.repeat(2).as_bytes(), enforcement);
        (length, gate.output.event_count)
    };
    let (all, none) = ((2 * delta.len(), 5), (0, 3));
    assert_eq!(count_forwarded("text", Enforcement::Enforce, |_| {}), all);
    assert_eq!(count_forwarded("thinking", Enforcement::Enforce, |_| {}), all);
    assert_eq!(count_forwarded("tool_use", Enforcement::Enforce, |_| {}), none);
    assert_eq!(count_forwarded("tool_use", Enforcement::Observe, |_| {}), all);
    assert_eq!(count_forwarded("text", Enforcement::Enforce, StreamGate::mark_modified), none);
    assert_eq!(
        count_forwarded("text", Enforcement::Enforce, |gate| route_label(
            gate,
            FrameKind::Terminal,
            "end"
        )),
        none
    );
}

#[test]
fn text_is_blocked_only_by_earlier_complete_calls() {
    let mut gate =
        gate_with_blocks(&[PartKind::Content, PartKind::Call, PartKind::Content, PartKind::Call]);
    let is_blocked = |gate: &StreamGate| {
        [0, 1, 2, 3].map(|block_index| gate.is_blocked(&FrameKind::Delta(block_index)))
    };
    assert_eq!(is_blocked(&gate), [false; 4]);
    route_label(&mut gate, FrameKind::Delta(1), "call");
    assert_eq!(is_blocked(&gate), [false; 4]);
    gate.input.blocks[1].is_complete = true;
    assert_eq!(is_blocked(&gate), [false, false, true, false]);
    assert!(!gate.is_blocked(&FrameKind::Terminal));
}

#[test]
fn buffered_frames_are_forwarded_unchanged_on_release() {
    let mut gate = gate_with_blocks(&[PartKind::Content, PartKind::Call]);
    route_label(&mut gate, FrameKind::Start, "start");
    route_label(&mut gate, FrameKind::Ignorable, "ping");
    route_label(&mut gate, FrameKind::Delta(0), "text");
    route_label(&mut gate, FrameKind::Delta(1), "call");
    route_label(&mut gate, FrameKind::Ignorable, "ping");
    route_label(&mut gate, FrameKind::Terminal, "end");
    assert_eq!(take_labels(&mut gate), "start ping text");
    gate.release_calls(&[build_release(CALL, "shell_call", 1)], CallEncoding::Original).unwrap();
    assert_eq!(take_labels(&mut gate), "call ping end");
}

#[test]
fn buffered_frames_are_discarded_after_any_modification() {
    type Change = fn(&mut StreamGate);
    let changes: [(Change, CallEncoding, &str); 5] = [
        (|_| {}, CallEncoding::Reencoded, "added#0@7 done#1@7"),
        (|gate| gate.input.needs_reencoding = true, CallEncoding::Original, "added#0@7 done#1@7"),
        (
            |gate| route_label(gate, FrameKind::Delta(1), "text"),
            CallEncoding::Original,
            "text#0@0 added#1@7 done#2@7",
        ),
        (
            |gate| gate.write_synthetic_frame(&labelled_frame("ping")).unwrap(),
            CallEncoding::Original,
            "ping#0 added#1@7 done#2@7",
        ),
        (
            |gate| {
                gate.hosted_search = HostedSearchVisibility::Hidden;
                route_label(gate, FrameKind::Delta(2), "search");
            },
            CallEncoding::Original,
            "added#0@7 done#1@7",
        ),
    ];
    for (change, encoding, expected) in changes {
        let mut gate =
            gate_with_blocks(&[PartKind::Call, PartKind::Content, PartKind::HostedSearch]);
        route_label(&mut gate, FrameKind::Delta(0), "call");
        change(&mut gate);
        gate.release_calls(&[build_release(CALL, "shell_call", 7)], encoding).unwrap();
        assert_eq!(take_labels(&mut gate), expected);
    }
}

#[test]
fn client_requested_search_is_forwarded() {
    let mut gate = gate_with_blocks(&[PartKind::HostedSearch]);
    route_label(&mut gate, FrameKind::Delta(0), "search");
    assert_eq!(take_labels(&mut gate), "search");
}

#[test]
fn call_cannot_change_after_it_is_taken() {
    let mut gate = gate_with_blocks(&[PartKind::Call; 4]);
    route_label(&mut gate, FrameKind::Delta(0), "call");
    gate.input.blocks[0].is_complete = true;
    assert_eq!(take_block_indexes(&mut gate, Boundary::MidRound), Some(vec![0]));
    assert!(gate.route_frame(&FrameKind::Delta(0), &labelled_frame("more")).is_err());
    [1, 1, 3, 1]
        .into_iter()
        .for_each(|block_index| route_label(&mut gate, FrameKind::Delta(block_index), "call"));
    assert_eq!(gate.buffered_calls, [1, 3]);
}

#[test]
fn parts_are_taken_once_and_calls_must_be_complete() {
    let mut gate =
        gate_with_blocks(&[PartKind::Content, PartKind::Call, PartKind::Content, PartKind::Call]);
    route_label(&mut gate, FrameKind::Delta(1), "call");
    (gate.input.blocks[1].is_complete, gate.input.blocks[3].is_complete) = (true, true);
    assert_eq!(take_block_indexes(&mut gate, Boundary::MidRound), Some(vec![0, 1]));
    assert_eq!(take_block_indexes(&mut gate, Boundary::EndOfRound), None);
    (gate.input.progress, gate.input.blocks[3].is_complete) = (Progress::Stopped, false);
    assert_eq!(take_block_indexes(&mut gate, Boundary::EndOfRound), None);
    gate.input.blocks[3].is_complete = true;
    assert_eq!(take_block_indexes(&mut gate, Boundary::EndOfRound), Some(vec![2, 3]));

    // On Chat, no event ends a call.
    let mut gate = new_gate(Api::Chat);
    let call =
        gate.input.open_block(BlockKey { choice_index: 2, wire_index: 0 }, PartKind::Call, "{}");
    gate.input.append_delta(call, "name", "\"f\"").unwrap();
    gate.input.progress = Progress::Stopped;
    assert_eq!(gate.take_parts(Boundary::EndOfRound).unwrap()[0].part.choice_index, 2);
}

#[test]
fn withdrawn_call_marks_stream_as_modified() {
    for (kind, is_unmodified) in [(PartKind::Call, false), (PartKind::Content, true)] {
        let mut gate = gate_with_blocks(&[kind]);
        (gate.input.progress, gate.input.blocks[0].is_withdrawn) = (Progress::Ended, true);
        assert_eq!(
            (take_block_indexes(&mut gate, Boundary::EndOfRound), gate.is_unmodified),
            (Some(Vec::new()), is_unmodified)
        );
    }
}

#[test]
fn output_index_is_reused_only_after_withdrawn_last_block() {
    for (withdrawn, next) in [(None, 2), (Some(0), 2), (Some(1), 1)] {
        let mut gate = gate_with_blocks(&[PartKind::Content; 2]);
        assert_eq!(
            [
                gate.assign_output_index(Some(0)),
                gate.assign_output_index(Some(1)),
                gate.assign_output_index(Some(0))
            ],
            [0, 1, 0]
        );
        withdrawn
            .iter()
            .for_each(|block_index: &usize| gate.input.blocks[*block_index].is_withdrawn = true);
        route_label(&mut gate, FrameKind::Delta(withdrawn.unwrap_or(1)), "stop");
        assert_eq!(gate.assign_output_index(None), next);
    }
}

#[test]
fn reencoded_calls_are_indexed_from_zero() {
    let mut gate = new_gate(Api::Chat);
    gate.release_calls(
        &[4, 5].map(|index| build_release(r#"{"id":"c"}"#, "", index)),
        CallEncoding::Reencoded,
    )
    .unwrap();
    let stream = String::from_utf8(gate.encoder.take_bytes().unwrap().into()).unwrap();
    assert_eq!(
        [0, 1].map(|at| stream.matches(&format!(r#""id":"c","index":{at}"#)).count()),
        [1, 1]
    );
}

#[test]
fn only_last_round_ends_the_reply() {
    let mut gate = gate_with_blocks(&[PartKind::Content]);
    let end = Frame::new("", r#"{"type":"end","response":{}}"#);
    let finish = |gate: &mut StreamGate| {
        gate.finish_stream(&ReplySummary {
            parts: &[],
            earlier_usage: Usage::default(),
            earlier_rounds: &[],
        })
    };
    route_label(&mut gate, FrameKind::Start, "start");
    route_label(&mut gate, FrameKind::Delta(0), "text");
    gate.input.add_terminal_frame(&end, Progress::Ended);
    gate.input.trailing_text_frames.push(labelled_frame("tail"));
    gate.start_next_round().unwrap();
    gate.input.open_block(BlockKey::new(0), PartKind::Content, TEXT);
    route_label(&mut gate, FrameKind::Start, "start");
    route_label(&mut gate, FrameKind::Delta(0), "text");
    gate.input.add_terminal_frame(&end, Progress::Ended);
    gate.input.add_terminal_frame(&Frame::new("", "[DONE]"), Progress::Ended);
    finish(&mut gate).unwrap();
    assert_eq!(take_labels(&mut gate), "start text tail#2 text#3@1 end#4 [DONE]");
}

#[test]
fn closing_array_bracket_is_buffered() {
    let mut gate = new_gate(Api::Gemini);
    gate.route_frame(&FrameKind::Ignorable, &Frame { raw: b"]".into(), ..Frame::default() })
        .unwrap();
    assert_eq!(gate.encoder.take_bytes(), None);
}

#[test]
fn synthetic_frame_keeps_unnumbered_stream_unmodified() {
    let mut gate = new_gate(Api::Messages);
    gate.write_synthetic_frame(&labelled_frame("ping")).unwrap();
    assert_eq!((&*take_labels(&mut gate), gate.is_unmodified), ("ping", true));
}

#[test]
fn echoing_frames_are_reencoded_but_error_frames_are_not() {
    let mut gate = gate_with_blocks(&[PartKind::Content]);
    gate.output.echoed_members = vec![("tools", "[]".into())];
    route_label(&mut gate, FrameKind::Start, "start");
    route_label(&mut gate, FrameKind::Delta(0), "text");
    gate.route_frame(&FrameKind::Error, &Frame { is_error: true, ..labelled_frame("error") })
        .unwrap();
    assert_eq!(take_labels(&mut gate), "start#0 text error");
}

#[test]
fn observed_frames_advance_sequence_number() {
    let mut gate = new_gate(Api::Responses);
    [labelled_frame("a"), Frame::default(), labelled_frame("b")]
        .iter()
        .for_each(|frame| gate.forward_observed_frame(frame));
    gate.write_synthetic_frame(&labelled_frame("error")).unwrap();
    assert_eq!(take_labels(&mut gate), "a b error#2");
}

#[test]
fn trailing_frames_that_can_contain_calls_are_dropped() {
    for (closed, expected) in [(false, "error  [DONE]"), (true, " [DONE]")] {
        let mut gate = new_gate(Api::Responses);
        gate.mark_modified();
        gate.input.terminal_frames.extend(closed.then(|| labelled_frame("end")));
        let comment = Frame { raw: b": alive\n\n".into(), ..Frame::default() };
        for frame in
            [labelled_frame("call"), labelled_frame("error"), comment, Frame::new("", "[DONE]")]
        {
            gate.route_trailing_frame(&frame);
        }
        assert_eq!(take_labels(&mut gate).replace("#0", ""), expected);
    }
}

#[test]
fn buffered_frames_count_toward_limit_unless_discarded() {
    for (is_unmodified, needs_reencoding, kept) in
        [(true, false, 2), (true, true, 0), (false, false, 0)]
    {
        let mut gate = gate_with_blocks(&[PartKind::Call]);
        (gate.is_unmodified, gate.input.needs_reencoding) = (is_unmodified, needs_reencoding);
        let before = gate.input.buffered_bytes;
        (0..2).for_each(|_| route_label(&mut gate, FrameKind::Delta(0), "call"));
        assert_eq!(gate.input.buffered_bytes, before + kept * labelled_frame("call").len());
        assert_eq!(gate.buffered_frames.len(), kept.max(1));
    }
}
