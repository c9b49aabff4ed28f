//! Encoders and decoders for server-sent events and the AWS binary event stream.

use bytes::Bytes;
use serde_json::Value;

use super::json::{KeyOrder, serialize_json};

pub const SSE: &str = "text/event-stream";
pub const EVENT_STREAM: &str = "application/vnd.amazon.eventstream";

/// One event of either framing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frame {
    pub name: String,
    pub data: String,
    pub is_exception: bool,
}

/// Encodes an unnamed event.
pub fn encode_sse_data(data: &Value) -> Bytes {
    format!("data: {}\n\n", serialize_json(data, KeyOrder::TypeFirst)).into()
}

/// Encodes an event whose name is `data["type"]`.
pub fn encode_sse_event(data: &Value) -> Bytes {
    let name = data["type"].as_str().unwrap();
    format!("event: {name}\ndata: {}\n\n", serialize_json(data, KeyOrder::TypeFirst)).into()
}

/// Decodes the complete events in `body`. As in browsers, an event without its terminating blank
/// line is discarded.
pub fn decode_sse(body: &[u8]) -> Vec<Frame> {
    let text = String::from_utf8_lossy(body).replace("\r\n", "\n").replace('\r', "\n");
    let mut frames = Vec::new();
    let mut name = "";
    let mut data = Vec::new();
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.trim_prefix(' ');
        match field {
            "event" => name = value,
            "data" => data.push(value),
            _ if line.is_empty() => {
                if !data.is_empty() {
                    let name = name.into();
                    let data = data.join("\n");
                    frames.push(Frame { name, data, is_exception: false });
                }
                name = "";
                data = Vec::new();
            }
            _ => {}
        }
    }
    frames
}

pub fn encode_aws_event(name: &str, payload: &Value) -> Bytes {
    encode_aws_message([(":event-type", name), (":message-type", "event")], payload)
}

pub fn encode_aws_exception(name: &str, payload: &Value) -> Bytes {
    encode_aws_message([(":exception-type", name), (":message-type", "exception")], payload)
}

const STRING_HEADER_TYPE: u8 = 7;

fn encode_aws_message(headers: [(&str, &str); 2], payload: &Value) -> Bytes {
    let mut header_bytes = Vec::new();
    for (name, value) in headers.into_iter().chain([(":content-type", "application/json")]) {
        header_bytes.push(name.len() as u8);
        header_bytes.extend(name.bytes());
        header_bytes.push(STRING_HEADER_TYPE);
        header_bytes.extend((value.len() as u16).to_be_bytes());
        header_bytes.extend(value.bytes());
    }
    let payload = serialize_json(payload, KeyOrder::TypeFirst);
    let mut message_bytes = Vec::new();
    message_bytes.extend(((16 + header_bytes.len() + payload.len()) as u32).to_be_bytes());
    message_bytes.extend((header_bytes.len() as u32).to_be_bytes());
    message_bytes.extend(crc32fast::hash(&message_bytes).to_be_bytes());
    message_bytes.extend(header_bytes);
    message_bytes.extend(payload.bytes());
    message_bytes.extend(crc32fast::hash(&message_bytes).to_be_bytes());
    message_bytes.into()
}

/// Decodes the complete messages in `body` and verifies both checksums of each.
pub fn decode_aws_stream(mut body: &[u8]) -> Result<Vec<Frame>, String> {
    let read_u32 = |bytes: &[u8], offset: usize| {
        u32::from_be_bytes(bytes[offset..offset + 4].try_into().unwrap())
    };
    let mut frames = Vec::new();
    while body.len() >= 12 {
        let total_length = read_u32(body, 0) as usize;
        let header_length = read_u32(body, 4) as usize;
        if read_u32(body, 8) != crc32fast::hash(&body[..8]) || total_length < header_length + 16 {
            return Err("bad prelude in the event stream".into());
        }
        let Some((message, rest)) = body.split_at_checked(total_length) else {
            break;
        };
        if read_u32(message, total_length - 4) != crc32fast::hash(&message[..total_length - 4]) {
            return Err("bad checksum in the event stream".into());
        }
        let (header_bytes, payload) = message[12..total_length - 4].split_at(header_length);
        let mut frame = Frame { data: String::from_utf8_lossy(payload).into(), ..Frame::default() };
        decode_aws_headers(header_bytes, &mut frame).ok_or("bad headers in the event stream")?;
        frames.push(frame);
        body = rest;
    }
    Ok(frames)
}

fn decode_aws_headers(mut header_bytes: &[u8], frame: &mut Frame) -> Option<()> {
    let mut message_type = None;
    while let Some((&length, rest)) = header_bytes.split_first() {
        let (name, rest) = rest.split_at_checked(length.into())?;
        let [STRING_HEADER_TYPE, high, low, rest @ ..] = rest else {
            return None;
        };
        let (value, rest) = rest.split_at_checked(u16::from_be_bytes([*high, *low]).into())?;
        match name {
            b":event-type" | b":exception-type" => frame.name = str::from_utf8(value).ok()?.into(),
            b":message-type" => message_type = Some(value),
            _ => {}
        }
        header_bytes = rest;
    }
    frame.is_exception = message_type? != b"event";
    Some(())
}

/// Splits `text` into at most three stream deltas.
pub fn split_into_deltas(text: &str) -> Vec<String> {
    let chars: Vec<char> = text.chars().collect();
    chars.chunks(chars.len().div_ceil(3).max(1)).map(String::from_iter).collect()
}
