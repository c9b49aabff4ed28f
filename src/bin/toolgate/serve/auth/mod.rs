//! Authenticates callers by gateway key, by the headers of a gateway in front, or by JWT.

mod forwarded;
mod gateway_keys;
mod jwks;
mod jwt;

use std::sync::Arc;

use anyhow::{Result, ensure};
use http::HeaderName;
use http::request::Parts;
use tower_toolgate::Account;

use super::credentials::{GATEWAY_KEY, remove_credentials, strip_bearer};
use super::refusal::GatewayRefusal;
use super::upstream::Connector;
use crate::config::Config;
use gateway_keys::GatewayKeys;
use jwt::JwtVerifier;

pub(super) struct Authenticator {
    keys: GatewayKeys,
    jwt_verifier: Option<Arc<JwtVerifier>>,
    /// Every account's identity headers. They are removed from all requests, whichever key is used.
    identity_headers: Vec<HeaderName>,
}

impl Authenticator {
    pub(super) fn new(config: &Config, connector: &Connector) -> Result<Self> {
        let mut identity_headers = Vec::new();
        for headers in config.accounts.values().filter_map(|auth| auth.identity_headers.clone()) {
            identity_headers.push(headers.account);
            identity_headers.extend(headers.groups);
        }
        // An account without a key is reachable only by name, in a token or an identity header.
        let has_external_identities = config.jwt.is_some() || !identity_headers.is_empty();
        for (name, auth) in &config.accounts {
            ensure!(
                auth.key.is_some() || has_external_identities,
                "account {name:?} has no key; give it key_env or key_sha256"
            );
        }
        let jwt_verifier = match &config.jwt {
            Some(jwt) => Some(Arc::new(JwtVerifier::new(jwt.clone(), connector)?)),
            None => None,
        };
        Ok(Self { keys: GatewayKeys::new(&config.accounts)?, jwt_verifier, identity_headers })
    }

    /// Keeps the cached JWKS of `previous` if `[auth.jwt]` is unchanged, so that a reload does not
    /// depend on the issuer being reachable.
    pub(super) fn reuse_key_cache(&mut self, previous: &Self) {
        if let (Some(verifier), Some(previous)) = (&mut self.jwt_verifier, &previous.jwt_verifier)
            && verifier.config == previous.config
        {
            *verifier = previous.clone();
        }
    }

    /// Whether requests need a credential.
    pub(super) fn is_enabled(&self) -> bool {
        !self.keys.is_empty() || self.jwt_verifier.is_some()
    }

    /// Returns the caller, or `None` if authentication is disabled. Removes the gateway's
    /// credentials and the identity headers from `head`, so that they are never sent upstream.
    pub(super) async fn authenticate(
        &self,
        head: &mut Parts,
    ) -> Result<Option<Account>, GatewayRefusal> {
        if !self.is_enabled() {
            return Ok(None);
        }
        let account = match (self.keys.take_key(head), &self.jwt_verifier) {
            (Some(owner), _) => match &owner.identity_headers {
                Some(names) => forwarded::read_caller(&owner.account, names, &head.headers)?,
                None => owner.account.clone(),
            },
            (None, Some(verifier)) => {
                let token = take_token(head).ok_or(GatewayRefusal::UNAUTHENTICATED)?;
                Box::pin(verifier.verify_token(token)).await?
            }
            (None, None) => return Err(GatewayRefusal::UNAUTHENTICATED),
        };
        for name in &self.identity_headers {
            head.headers.remove(name);
        }
        Ok(Some(account))
    }
}

/// Removes and returns the token: the value of `x-toolgate-key`, or else the first credential that
/// has the form of a JWT. A provider credential beside it is kept.
fn take_token(head: &mut Parts) -> Option<Vec<u8>> {
    let mut token = head.headers.get(GATEWAY_KEY).map(|value| strip_bearer(value).to_vec());
    remove_credentials(head, |credential| {
        if token.is_none() && memchr::memchr_iter(b'.', credential).count() == 2 {
            token = Some(credential.to_vec());
        }
        token.as_deref() == Some(credential)
    });
    token
}
