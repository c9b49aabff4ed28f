//! The keys of `[accounts.NAME]` that authenticate a caller. The library reads the rules.

use std::collections::{BTreeMap, HashMap};

use http::HeaderName;
use serde::Deserialize;
use toml::Spanned;

use super::error::SpannedError;
use super::values::{Header, Variable};

/// How a caller authenticates as an account.
#[derive(Debug, Clone)]
pub struct AccountAuth {
    pub key: Option<GatewayKey>,
    /// Set for a gateway in front, whose requests name the end user.
    pub identity_headers: Option<IdentityHeaders>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IdentityHeaders {
    pub account: HeaderName,
    pub groups: Option<HeaderName>,
}

/// The key that authenticates a caller as an account.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum GatewayKey {
    /// The key is the value of this environment variable.
    Variable(Variable),
    /// The key has this digest.
    Sha256([u8; 32]),
}

#[derive(Deserialize)]
pub(super) struct AccountTable {
    key_env: Option<Variable>,
    key_sha256: Option<Sha256>,
    account_header: Option<Header>,
    groups_header: Option<Header>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Sha256([u8; 32]);

/// Validates each account's authentication keys, and checks that no two share a gateway key.
pub(super) fn validate_accounts(
    accounts: &BTreeMap<Spanned<String>, AccountTable>,
) -> Result<BTreeMap<String, AccountAuth>, SpannedError> {
    let mut validated = BTreeMap::new();
    let mut key_owners = HashMap::new();
    for (name, table) in accounts {
        let key = match (&table.key_env, &table.key_sha256) {
            (None, None) => None,
            (Some(variable), None) => Some(GatewayKey::Variable(variable.clone())),
            (None, Some(digest)) => Some(GatewayKey::Sha256(digest.0)),
            _ => {
                return Err(SpannedError::at(
                    name,
                    "give the account key_env or key_sha256, not both",
                ));
            }
        };
        if let Some(key) = &key
            && let Some(owner) = key_owners.insert(key.clone(), name.get_ref())
        {
            let message = format!("{owner:?} has this key; give each account its own");
            return Err(SpannedError::at(name, message));
        }
        let identity_headers =
            table.get_identity_headers().map_err(|message| SpannedError::at(name, message))?;
        validated.insert(name.get_ref().clone(), AccountAuth { key, identity_headers });
    }
    Ok(validated)
}

impl AccountTable {
    fn get_identity_headers(&self) -> Result<Option<IdentityHeaders>, &'static str> {
        let groups = self.groups_header.clone().map(|header| header.0);
        let Some(Header(account)) = self.account_header.clone() else {
            return groups.map_or(Ok(None), |_| Err("groups_header needs account_header"));
        };
        if self.key_env.is_none() && self.key_sha256.is_none() {
            return Err("an account with account_header needs key_env or key_sha256");
        }
        if groups.as_ref() == Some(&account) {
            return Err("account_header and groups_header are the same; give two headers");
        }
        Ok(Some(IdentityHeaders { account, groups }))
    }
}

impl TryFrom<String> for Sha256 {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        // A BLAKE3 hash is also 32 bytes long, so its hex parser is reused.
        let digest = blake3::Hash::from_hex(hex).map(|digest| Self(digest.into()));
        digest.map_err(|_| "give the 64 hex digits that `printf %s \"$KEY\" | sha256sum` prints")
    }
}
