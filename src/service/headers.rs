//! The heads of upstream requests and of the client's response.

use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, TRANSFER_ENCODING,
    UPGRADE,
};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, request};

use crate::engine::UpstreamRequest;
use crate::protocol::route::get_error_format;
use crate::protocol::{HeaderListValue, get_protocol};
use crate::settings::Api;
use crate::{Body, ErrorCode, Refusal};

/// The headers that hold a digest of a body's exact bytes.
const DIGEST_HEADERS: [&str; 6] =
    ["content-md5", "digest", "content-digest", "repr-digest", "x-amz-content-sha256", "etag"];
const IDEMPOTENCY_HEADERS: [&str; 2] = ["idempotency-key", "x-idempotency-key"];

/// Whether the layer may change `Accept-Encoding`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplyEncoding {
    /// The upstream is asked not to compress its reply, so that the layer can read it.
    Identity,
    /// The client's header stays, because it is signed or this is a dry run.
    AsRequested,
}

/// An error in the format of the API that `path` belongs to, for a host's own refusals.
pub fn error_response(path: &str, status: StatusCode, message: &str) -> Response<Body> {
    build_error_response(get_error_format(path), Refusal::from_host(status, message))
}

/// The response for `refusal`, in the format of the API of the request with `head`.
pub(super) fn build_refusal_response(head: &request::Parts, refusal: Refusal) -> Response<Body> {
    let api = head.extensions.get().copied().unwrap_or_else(|| get_error_format(head.uri.path()));
    build_error_response(api, refusal)
}

fn build_error_response(api: Api, refusal: Refusal) -> Response<Body> {
    let protocol = get_protocol(api);
    let mut response =
        build_synthetic_response("application/json", protocol.serialize_error(&refusal).into());
    *response.status_mut() = refusal.status();
    let headers = response.headers_mut();
    if let Some((name, value)) = protocol.get_error_header(&refusal) {
        headers.insert(name, HeaderValue::from_static(value));
    }
    // The official SDKs retry a 502 unless told not to, and each attempt would be billed.
    if matches!(refusal.error_code(), ErrorCode::BadReply | ErrorCode::LimitExceeded) {
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
    }
    response.extensions_mut().insert(refusal);
    response
}

pub(super) fn build_synthetic_response(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// The HTTP request for the round at `round_index`, with the client's `head`.
pub(super) fn build_upstream_request(
    mut head: request::Parts,
    request: UpstreamRequest,
    round_index: usize,
    reply_encoding: ReplyEncoding,
) -> Request<Body> {
    let headers = &mut head.headers;
    if reply_encoding == ReplyEncoding::Identity {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    if request.is_modified {
        remove_content_headers(headers);
    }
    // The body has been read, so its length is known and `100 Continue` has no use.
    headers.remove(TRANSFER_ENCODING);
    headers.remove(EXPECT);
    if head.method != Method::GET || !request.body.is_empty() {
        headers.insert(CONTENT_LENGTH, request.body.len().into());
    }
    if let Some(list_value) = request.added_header {
        add_list_value(headers, list_value);
    }
    if round_index > 0 {
        suffix_idempotency_keys(headers, round_index);
    }
    Request::from_parts(head, Body::from_chunks(request.body.into_chunks()))
}

/// Removes the headers that describe a body's exact bytes.
pub(super) fn remove_content_headers(headers: &mut HeaderMap) {
    headers.remove(CONTENT_LENGTH);
    headers.remove(TRANSFER_ENCODING);
    for name in DIGEST_HEADERS {
        headers.remove(name);
    }
}

pub(super) fn is_compressed(headers: &HeaderMap) -> bool {
    let is_identity = |value: &HeaderValue| {
        value.is_empty() || value.as_bytes().eq_ignore_ascii_case(b"identity")
    };
    !headers.get_all(CONTENT_ENCODING).iter().all(is_identity)
}

/// Whether the request asks for a WebSocket or a tunnel. A server may ignore an offer of `h2c`.
pub(super) fn is_upgrade(head: &request::Parts) -> bool {
    head.method == Method::CONNECT
        || head.headers.get_all(UPGRADE).iter().any(|protocol| protocol != "h2c")
}

fn add_list_value(headers: &mut HeaderMap, (name, value): HeaderListValue) {
    let mut values: Vec<_> = (headers.get_all(name).iter())
        .flat_map(|list| list.as_bytes().split(|byte| *byte == b','))
        .filter(|existing| existing.trim_ascii() != value.as_bytes())
        .collect();
    values.push(value.as_bytes());
    if let Ok(list) = HeaderValue::from_bytes(&values.join(&b',')) {
        headers.insert(name, list);
    }
}

/// With the same key, the provider would answer every round with its reply to the first.
fn suffix_idempotency_keys(headers: &mut HeaderMap, round_index: usize) {
    let suffix = format!("-{round_index}");
    for name in IDEMPOTENCY_HEADERS {
        if let Some(key) = headers.get_mut(name)
            && let Ok(suffixed) =
                HeaderValue::from_bytes(&[key.as_bytes(), suffix.as_bytes()].concat())
        {
            *key = suffixed;
        }
    }
}
