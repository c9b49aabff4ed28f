//! Routes that wrap a complete model request in another object: Code Assist, and token counts.

use std::ops::Range;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;

use crate::json::{self, Object, Result, malformed};
use crate::protocol::route::{Endpoint, Operation};
use crate::settings::Api;

/// The members of a Gemini request that can hold tools.
const TOOL_KEYS: [&str; 4] = ["tools", "toolConfig", "contents", "cachedContent"];

/// The position and the encoding of a wrapped request in the client's body.
#[derive(Debug)]
pub(crate) struct Envelope {
    span: Range<usize>,
    is_base64: bool,
}

/// Extracts the wrapped request from `body`, if there is one, and sets `endpoint.api` to its API.
pub(crate) fn open(endpoint: &mut Endpoint, body: &Bytes) -> Result<Option<(Envelope, Bytes)>> {
    if endpoint.api == Api::CodeAssist {
        return open_code_assist(endpoint, body).map(Some);
    }
    if endpoint.operation != Operation::Count
        || !matches!(endpoint.api, Api::Gemini | Api::Converse)
    {
        return Ok(None);
    }
    let text = json::decode_utf8(body)?;
    let outer = Object::parse(text)?;
    let input = outer.get_object("input")?;
    let base64_request = input.get_object("invokeModel")?.get("body");
    let candidates = [outer.get("generateContentRequest"), input.get("converse"), base64_request];
    let mut requests = candidates.into_iter().flatten();
    let Some(request) = requests.next() else {
        return Ok(None);
    };
    if requests.next().is_some() || outer.has("tools") {
        return malformed("it holds two requests to count; send one");
    }
    let envelope =
        Envelope { span: json::get_span(text, request), is_base64: base64_request.is_some() };
    if !envelope.is_base64 {
        return Ok(Some((envelope, body.slice_ref(request.as_bytes()))));
    }
    endpoint.api = Api::Messages;
    match BASE64_STANDARD.decode(&*json::parse_string(request)?) {
        Ok(decoded) => Ok(Some((envelope, decoded.into()))),
        Err(_) => malformed("`input.invokeModel.body` is not JSON in Base64"),
    }
}

/// Extracts the member `request` of `body`, and sets `endpoint.model` if the envelope names one.
fn open_code_assist(endpoint: &mut Endpoint, body: &Bytes) -> Result<(Envelope, Bytes)> {
    let text = json::decode_utf8(body)?;
    let outer = Object::parse(text)?;
    if let Some(key) = TOOL_KEYS.into_iter().find(|key| outer.has(key)) {
        return malformed(format!("on this route, `{key}` belongs inside `request`"));
    }
    let Some(request) = outer.get("request") else {
        return malformed("`request` is missing; it must be a `generateContent` request");
    };
    if outer.has("model") {
        endpoint.model = Some(outer.get_string("model")?.into());
    }
    let envelope = Envelope { span: json::get_span(text, request), is_base64: false };
    Ok((envelope, body.slice_ref(request.as_bytes())))
}

impl Envelope {
    /// Returns the client's `body` with `request` in place of the wrapped request.
    pub(crate) fn wrap_request(&self, body: &[u8], mut request: Vec<u8>) -> Bytes {
        if self.is_base64 {
            request = json::quote(&BASE64_STANDARD.encode(request)).into();
        }
        let prefix = body.get(..self.span.start).unwrap_or_default();
        let suffix = body.get(self.span.end..).unwrap_or_default();
        [prefix, &request, suffix].concat().into()
    }
}
