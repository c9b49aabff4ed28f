//! Verifies JSON Web Tokens, and maps their claims to an account.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use jsonwebtoken::{Header, Validation};
use quick_cache::sync::Cache;
use serde_json::Value;
use tokio::time::Instant;
use tower_toolgate::Account;

use super::jwks::{JwksCache, KeySet};
use crate::config::Jwt;
use crate::serve::json_client::JsonClient;
use crate::serve::refusal::GatewayRefusal;
use crate::serve::upstream::Connector;

/// The allowed difference between the issuer's clock and the gateway's, for `exp` and `nbf`.
const CLOCK_SKEW_SECONDS: u64 = 5;
const MAX_CACHED_TOKENS: usize = 4096;

pub(super) struct JwtVerifier {
    pub(super) config: Jwt,
    jwks: Arc<JwksCache>,
    /// By the token's digest. A signature check costs more than the rest of a request.
    verified_tokens: Cache<blake3::Hash, VerifiedToken>,
}

#[derive(Clone)]
struct VerifiedToken {
    account: Account,
    /// The `exp` claim, in seconds since the Unix epoch.
    expiry: u64,
    /// Identifies the key set that verified the token. A refresh invalidates the entry.
    keys_fetch_time: Instant,
}

impl JwtVerifier {
    pub(super) fn new(config: Jwt, connector: &Connector) -> Result<Self> {
        let client =
            JsonClient::new(config.jwks_url.0.clone(), connector).context("auth.jwt.jwks_url")?;
        Ok(Self {
            config,
            jwks: Arc::new(JwksCache::new(client)),
            verified_tokens: Cache::new(MAX_CACHED_TOKENS),
        })
    }

    pub(super) async fn verify_token(
        self: &Arc<Self>,
        token: Vec<u8>,
    ) -> Result<Account, GatewayRefusal> {
        let header = jsonwebtoken::decode_header(&token).map_err(refuse_token)?;
        let key_set = self.jwks.get_keys(&header).await.ok_or(GatewayRefusal::JWKS_UNAVAILABLE)?;
        let digest = blake3::hash(&token);
        if let Some(cached) = self.verified_tokens.get(&digest)
            && cached.keys_fetch_time == key_set.fetch_time
            && jsonwebtoken::get_current_timestamp() < cached.expiry
        {
            return Ok(cached.account);
        }
        let verifier = self.clone();
        let task =
            tokio::task::spawn_blocking(move || verifier.decode_token(&token, &header, &key_set));
        let verified = task.await.map_err(refuse_token)?.map_err(refuse_token)?;
        self.verified_tokens.insert(digest, verified.clone());
        Ok(verified.account)
    }

    fn decode_token(
        &self,
        token: &[u8],
        header: &Header,
        key_set: &KeySet,
    ) -> Result<VerifiedToken> {
        // The algorithm is safe to take from `header`: `find_keys` returns only keys that allow it.
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.config.issuer]);
        validation.set_audience(&[&self.config.audience]);
        validation.set_required_spec_claims(&["iss", "aud", "exp"]);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_SKEW_SECONDS;
        let claims = key_set
            .find_keys(header)
            .map(|key| jsonwebtoken::decode::<Value>(token, key, &validation))
            .reduce(Result::or)
            .context("the JWKS has no key for the token's `kid` and `alg`")??
            .claims;

        let account_claim = self.config.account_claim.as_deref().unwrap_or("sub");
        let name = find_claim(&claims, account_claim).and_then(Value::as_str).unwrap_or_default();
        ensure!(!name.is_empty(), "the claim {account_claim:?} is missing, empty or not a string");
        let groups = match &self.config.groups_claim {
            Some(groups_claim) => read_groups(&claims, groups_claim)?,
            None => Vec::new(),
        };
        Ok(VerifiedToken {
            account: Account::external(name).with_groups(groups),
            expiry: claims.get("exp").and_then(Value::as_u64).unwrap_or_default(),
            keys_fetch_time: key_set.fetch_time,
        })
    }
}

/// Logs `cause` for the operator. The client gets the same response for every cause.
fn refuse_token(cause: impl std::fmt::Display) -> GatewayRefusal {
    // The cause can quote the token's header, so it is truncated and escaped.
    let cause: String = cause.to_string().chars().take(200).collect();
    tracing::info!(cause, "a token was refused");
    GatewayRefusal::UNAUTHENTICATED
}

/// `name` is a top-level claim, or a JSON pointer if it starts with a slash.
fn find_claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    if name.starts_with('/') { claims.pointer(name) } else { claims.get(name) }
}

/// A group may carry denials, so a claim that cannot be read is an error and not an empty list.
fn read_groups<'a>(claims: &'a Value, name: &str) -> Result<Vec<&'a str>> {
    let is_distributed = claims.get("_claim_names").is_some_and(|names| names.get(name).is_some());
    let values = match find_claim(claims, name) {
        // Microsoft Entra ID does this for a user in more than 200 groups.
        None if is_distributed => bail!("the token has only a reference to the claim {name:?}"),
        None | Some(Value::Null) => &[],
        Some(Value::Array(values)) => values.as_slice(),
        Some(value) => std::slice::from_ref(value),
    };
    let groups: Option<Vec<&str>> = values.iter().map(Value::as_str).collect();
    groups.with_context(|| format!("the claim {name:?} is not a string or a list of strings"))
}
