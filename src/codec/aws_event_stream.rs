//! `application/vnd.amazon.eventstream`. A frame is a prelude (two lengths and their CRC-32),
//! headers, a payload, and a CRC-32 of all of these.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, BufMut};

use super::frame::{Frame, decode_text};
use crate::json::{Object, Result, build_object, malformed, quote};

pub(super) const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;

/// The type code of a header whose value is a string.
const STRING_TYPE: u8 = 7;

/// The headers that identify a frame.
struct Headers<'a> {
    message_type: &'a [u8],
    /// The event type or the exception type.
    name: &'a [u8],
}

/// Returns the length of the first frame in `bytes`, once its prelude has arrived.
pub(super) fn read_frame_length(bytes: &[u8]) -> Result<Option<usize>> {
    let Some(prelude) = bytes.get(..PRELUDE_BYTES) else {
        return Ok(None);
    };
    match verify_checksum(prelude).and_then(|mut lengths| lengths.try_get_u32().ok()) {
        Some(total_length) => Ok(Some(total_length as usize)),
        None => malformed("an event's length fails its checksum"),
    }
}

pub(super) fn decode_frame(raw: &[u8]) -> Result<Frame<'_>> {
    let parsed =
        split_frame(raw).and_then(|(headers, payload)| Some((parse_headers(headers)?, payload)));
    let Some((headers, payload)) = parsed else {
        return malformed("an event has a wrong checksum or malformed headers");
    };
    Ok(Frame {
        raw: raw.into(),
        name: decode_text(headers.name)?.into(),
        data: decode_text(payload)?.into(),
        is_error: headers.message_type != b"event",
    })
}

/// As [`decode_frame`], and unwraps the Base64 payload of a `chunk` event.
pub(super) fn decode_chunk_frame(raw: &[u8]) -> Result<Frame<'_>> {
    let frame = decode_frame(raw)?;
    if frame.is_error {
        return Ok(frame);
    }
    let payload = BASE64_STANDARD.decode(&*Object::parse(&frame.data)?.require_string("bytes")?);
    let payload = payload.or_else(|_| malformed("a chunk is not Base64"))?;
    Ok(Frame { name: "".into(), data: decode_text(&payload)?.to_owned().into(), ..frame })
}

pub(super) fn encode_frame(frame: &Frame<'_>, output: &mut Vec<u8>) {
    let (message_type, name_key) =
        if frame.is_error { ("exception", ":exception-type") } else { ("event", ":event-type") };
    let mut headers = Vec::new();
    for (key, value) in [
        (name_key, &*frame.name),
        (":content-type", "application/json"),
        (":message-type", message_type),
    ] {
        headers.put_u8(key.len() as u8);
        headers.put_slice(key.as_bytes());
        headers.put_u8(STRING_TYPE);
        headers.put_u16(value.len() as u16);
        headers.put_slice(value.as_bytes());
    }
    let start = output.len();
    let append_checksum = |output: &mut Vec<u8>| {
        output.put_u32(crc32fast::hash(output.get(start..).unwrap_or_default()));
    };
    output.put_u32((PRELUDE_BYTES + headers.len() + frame.data.len() + CHECKSUM_BYTES) as u32);
    output.put_u32(headers.len() as u32);
    append_checksum(output);
    output.put_slice(&headers);
    output.put_slice(frame.data.as_bytes());
    append_checksum(output);
}

/// As [`encode_frame`], and wraps a frame that is not an error in a `chunk` event.
pub(super) fn encode_chunk_frame(frame: &Frame<'_>, output: &mut Vec<u8>) {
    if frame.is_error {
        return encode_frame(frame, output);
    }
    let payload = build_object(&[("bytes", &quote(&BASE64_STANDARD.encode(&*frame.data)))]);
    encode_frame(&Frame::new("chunk", payload), output);
}

/// Returns the headers and the payload of the frame `raw`, if its checksum is valid.
pub(super) fn split_frame(raw: &[u8]) -> Option<(&[u8], &[u8])> {
    let (mut prelude, body) = verify_checksum(raw)?.split_at_checked(PRELUDE_BYTES)?;
    let _total_length = prelude.try_get_u32().ok()?;
    body.split_at_checked(prelude.try_get_u32().ok()? as usize)
}

/// Returns `bytes` without their trailing checksum, if it is valid.
fn verify_checksum(bytes: &[u8]) -> Option<&[u8]> {
    let (content, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    (crc32fast::hash(content) == u32::from_be_bytes(*checksum)).then_some(content)
}

/// Returns `None` if `bytes` are malformed, or have one of the identifying headers twice.
fn parse_headers(mut bytes: &[u8]) -> Option<Headers<'_>> {
    let mut message_type = None;
    let mut name = None;
    while let Ok(key_length) = bytes.try_get_u8() {
        let key = bytes.split_off(..usize::from(key_length))?;
        let value_length = match bytes.try_get_u8().ok()? {
            0 | 1 => 0,
            2 => 1,
            3 => 2,
            4 => 4,
            5 | 8 => 8,
            6 | STRING_TYPE => bytes.try_get_u16().ok()?,
            9 => 16,
            _ => return None,
        };
        let value = bytes.split_off(..usize::from(value_length))?;
        let field = match key {
            b":message-type" => &mut message_type,
            b":event-type" | b":exception-type" => &mut name,
            _ => continue,
        };
        if field.replace(value).is_some() {
            return None;
        }
    }
    Some(Headers { message_type: message_type?, name: name.unwrap_or_default() })
}
