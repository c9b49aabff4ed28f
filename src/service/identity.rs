//! Who sent a request, and what that caller may use.

use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;

use super::runtime::with_timeout;
use super::state::SharedState;
use crate::access::{Access, Account};
use crate::digest::{Digest, hash_parts};
use crate::engine::{Caller, ProviderKey};
use crate::settings::{Limits, Settings};
use crate::{ErrorCode, Refusal};

/// Resolves the caller's access, from the grant source if the layer has one.
pub(super) async fn look_up_access(
    state: &SharedState,
    head: &Parts,
    limits: &Limits,
) -> Result<Access, Refusal> {
    let account = head.extensions.get::<Account>();
    let Some(source) = &state.grant_source else {
        return state.resolve_access(account, None);
    };
    let timeout = limits.grants_timeout;
    match with_timeout(timeout, source.grants(head)).await {
        Some(Ok(grants)) => return state.resolve_access(account, Some(grants)),
        Some(Err(error)) => match error.downcast::<Refusal>() {
            Ok(refusal) => return Err(*refusal),
            Err(error) => tracing::warn!(%error, "the grant source failed"),
        },
        None => tracing::warn!(?timeout, "the grant source timed out (`limits.grants_timeout`)"),
    }
    let message = "the gateway could not look up your grants; try again";
    Err(Refusal::new(ErrorCode::GrantsUnavailable, message))
}

pub(super) fn build_caller(access: Access, head: &Parts, settings: &Settings) -> Caller {
    let host_header = || head.headers.get(HOST)?.to_str().ok();
    let host = head.uri.authority().map(|authority| authority.as_str()).or_else(host_header);
    Caller {
        access,
        principal: hash_principal(head),
        needs_ownership: needs_ownership(head, settings),
        upstream_host: host.unwrap_or_default().to_owned(),
        capabilities: head.extensions.get().copied(),
        tool_groups: head.extensions.get().cloned(),
        has_signed_body: get_aws_key_id(head).is_some(),
    }
}

/// Whether the stored objects that the caller creates and names are checked against owner records.
pub(super) fn needs_ownership(head: &Parts, settings: &Settings) -> bool {
    match head.extensions.get::<ProviderKey>() {
        Some(provider_key) => *provider_key == ProviderKey::Shared,
        None => head.extensions.get::<Account>().is_some() && !settings.dry_run,
    }
}

/// The digest under which the caller's state is kept.
pub(super) fn hash_principal(head: &Parts) -> Digest {
    head.extensions.get().map_or_else(|| hash_credential(head), hash_account)
}

/// The principal of a caller with an account.
pub(super) fn hash_account(account: &Account) -> Digest {
    hash_parts([account.principal_name()])
}

/// The principal of a caller without an account: the stable part of its credential.
fn hash_credential(head: &Parts) -> Digest {
    let get_header = |name| head.headers.get(name).map_or_default(|value| value.as_bytes());
    let query = head.uri.query().unwrap_or_default();
    let query_key = query.split('&').find(|pair| pair.starts_with("key="));
    hash_parts([
        get_aws_key_id(head).map_or(get_header("authorization"), str::as_bytes),
        get_header("x-api-key"),
        get_header("api-key"),
        get_header("x-goog-api-key"),
        query_key.unwrap_or_default().as_bytes(),
    ])
}

/// The access key id of the request's AWS signature, if it has one.
pub(super) fn get_aws_key_id(head: &Parts) -> Option<&str> {
    let signature = head.headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("AWS4-")?;
    signature.split_once("Credential=")?.1.split('/').next()
}
