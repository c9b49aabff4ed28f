//! Authenticates a request and addresses it to its upstream.
//!
//! This runs before the layer, so that the layer checks the path and headers that will be sent.

use std::sync::Arc;

use http::header::{HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};
use percent_encoding::percent_decode_str;
use tower_toolgate::ProviderKey;

use super::active_config::ActiveConfig;
use super::credentials::{GATEWAY_KEY, has_aws_signature, remove_aws_signature, remove_query_keys};
use super::headers::remove_hop_headers;
use super::refusal::GatewayRefusal;
use super::upstream::{ClientSdk, Upstream, detect_key_header};
use crate::config::is_loopback_host;

/// The destination of an admitted request.
pub(super) struct Destination {
    pub(super) upstream: Arc<Upstream>,
    /// The default header for the upstream's key on this route.
    pub(super) key_header: HeaderName,
}

/// Adds the caller's `Account` to `head`, and rewrites `head` for the upstream.
pub(super) async fn admit_request(
    config: &ActiveConfig,
    head: &mut Parts,
) -> Result<Destination, GatewayRefusal> {
    let client_sdk = ClientSdk::detect(&head.headers);
    if let Some(account) = config.authenticator.authenticate(head).await? {
        head.extensions.insert(account);
    }
    // The response to TRACE would echo the provider's key to the client.
    if matches!(head.method, Method::CONNECT | Method::TRACE) {
        return Err(GatewayRefusal::INVALID_METHOD);
    }
    let (upstream, path) =
        config.find_upstream(head.uri.path()).ok_or(GatewayRefusal::NO_UPSTREAM)?;
    if has_parent_segment(path) {
        return Err(GatewayRefusal::INVALID_PATH);
    }
    let uri =
        upstream.build_uri(path, head.uri.query()).map_err(|_| GatewayRefusal::INVALID_PATH)?;
    let client_uri = std::mem::replace(&mut head.uri, uri);

    let is_key_shared = upstream.has_credentials() && config.authenticator.is_enabled();
    head.extensions.insert(if is_key_shared {
        ProviderKey::Shared
    } else {
        ProviderKey::Exclusive
    });
    if upstream.has_credentials() {
        if !config.authenticator.is_enabled() && !is_local_request(&head.headers) {
            return Err(GatewayRefusal::FOREIGN_ORIGIN);
        }
        remove_query_keys(&mut head.uri, |_| true);
        // The layer does not rewrite a signed body, but this signature is never forwarded.
        remove_aws_signature(&mut head.headers);
    } else if has_aws_signature(&head.headers) {
        let keeps_host = head.headers.get(HOST).is_some_and(|host| host == upstream.host);
        if !keeps_host || client_uri.path() != head.uri.path() {
            return Err(GatewayRefusal::CLIENT_SIGNATURE);
        }
    }

    head.version = Version::HTTP_11;
    remove_hop_headers(&mut head.headers);
    head.headers.remove(GATEWAY_KEY);
    head.headers.remove(HOST);
    let key_header = detect_key_header(&head.uri, client_sdk);
    Ok(Destination { upstream: upstream.clone(), key_header })
}

fn has_parent_segment(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\', ';']).any(|segment| segment.trim() == "..")
}

/// A web page can make the operator's browser call a loopback port. The page's host then appears
/// in `Origin`, or in `Host` after DNS rebinding.
fn is_local_request(headers: &HeaderMap) -> bool {
    let is_local = |value: &HeaderValue| {
        let text = value.to_str().unwrap_or_default();
        let authority = text.split_once("://").map_or(text, |(_, rest)| rest).parse::<Authority>();
        authority.is_ok_and(|authority| is_loopback_host(authority.host()))
    };
    headers.get(ORIGIN).is_none_or(is_local) && headers.get(HOST).is_none_or(is_local)
}
