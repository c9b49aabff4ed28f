//! `[auth.jwt]` and `[authorizer]`: the external services that take part in access decisions.

use http::uri::Scheme;
use serde::Deserialize;
use toml::Spanned;

use super::error::SpannedError;
use super::values::{HttpUrl, Variable, is_loopback_host};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct Auth {
    jwt: Option<Spanned<Jwt>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Jwt {
    pub issuer: String,
    pub audience: String,
    pub jwks_url: HttpUrl,
    /// The claim with the account's name. The default is `sub`.
    pub account_claim: Option<String>,
    pub groups_claim: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Authorizer {
    pub url: HttpUrl,
    /// The variable that holds a bearer token for `url`.
    pub token_env: Option<Variable>,
}

impl Auth {
    pub(super) fn into_jwt(self) -> Result<Option<Jwt>, SpannedError> {
        let Some(table) = self.jwt else {
            return Ok(None);
        };
        let jwt = table.get_ref();
        if jwt.issuer.is_empty() || jwt.audience.is_empty() {
            let message = "give issuer and audience the values of the tokens' `iss` and `aud`";
            return Err(SpannedError::at(&table, message));
        }
        let HttpUrl(url) = &jwt.jwks_url;
        if url.scheme() == Some(&Scheme::HTTP) && !url.host().is_some_and(is_loopback_host) {
            let message = "keys fetched over http:// could be replaced in transit; \
                           give jwks_url an https:// URL";
            return Err(SpannedError::at(&table, message));
        }
        Ok(Some(table.into_inner()))
    }
}
