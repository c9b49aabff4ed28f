//! Finds and removes the credentials in a client's request.

use std::borrow::Cow;

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

/// Carries the gateway key of a client that also sends its own provider credential.
pub(super) const GATEWAY_KEY: HeaderName = HeaderName::from_static("x-toolgate-key");
pub(super) const ANTHROPIC_KEY: HeaderName = HeaderName::from_static("x-api-key");
pub(super) const GOOGLE_KEY: HeaderName = HeaderName::from_static("x-goog-api-key");
pub(super) const AZURE_KEY: HeaderName = HeaderName::from_static("api-key");

/// In order of precedence.
static CREDENTIAL_HEADERS: [HeaderName; 5] =
    [GATEWAY_KEY, AUTHORIZATION, ANTHROPIC_KEY, GOOGLE_KEY, AZURE_KEY];
/// The headers that accompany a SigV4 `Authorization` header.
const AWS_SIGNATURE_HEADERS: [&str; 3] =
    ["x-amz-date", "x-amz-security-token", "x-amz-content-sha256"];

/// Removes each credential for which `should_remove` returns true. It is called for every
/// credential header in order of precedence, and then for each `key` query parameter.
pub(super) fn remove_credentials(head: &mut Parts, mut should_remove: impl FnMut(&[u8]) -> bool) {
    for name in &CREDENTIAL_HEADERS {
        if head.headers.get_all(name).iter().any(|value| should_remove(strip_bearer(value))) {
            head.headers.remove(name);
        }
    }
    remove_query_keys(&mut head.uri, should_remove);
}

/// Removes each `key` query parameter, where Gemini clients may put a credential, for which
/// `should_remove` returns true.
pub(super) fn remove_query_keys(uri: &mut Uri, mut should_remove: impl FnMut(&[u8]) -> bool) {
    let Some(query) = uri.query().filter(|query| query.contains("key=")) else {
        return;
    };
    let is_retained = |parameter: &&str| match parameter.strip_prefix("key=") {
        Some(key) => !should_remove(&Cow::from(percent_decode_str(key))),
        None => true,
    };
    let parameters: Vec<&str> = query.split('&').filter(is_retained).collect();
    let separator = if parameters.is_empty() { "" } else { "?" };
    let path_and_query = [uri.path(), separator, &parameters.join("&")].concat();
    let mut uri_parts = std::mem::take(uri).into_parts();
    // A valid URI stays valid without some parameters, so neither conversion fails.
    uri_parts.path_and_query = PathAndQuery::try_from(path_and_query).ok();
    *uri = Uri::from_parts(uri_parts).unwrap_or_default();
}

/// Returns the credential in a header value, without its `Bearer` scheme.
pub(super) fn strip_bearer(value: &HeaderValue) -> &[u8] {
    match value.as_bytes().split_at_checked("bearer ".len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token.trim_ascii(),
        _ => value.as_bytes(),
    }
}

pub(super) fn has_aws_signature(headers: &HeaderMap) -> bool {
    headers.get(AUTHORIZATION).is_some_and(|value| value.as_bytes().starts_with(b"AWS4-"))
}

pub(super) fn remove_aws_signature(headers: &mut HeaderMap) {
    if !has_aws_signature(headers) {
        return;
    }
    headers.remove(AUTHORIZATION);
    for name in AWS_SIGNATURE_HEADERS {
        headers.remove(name);
    }
}
