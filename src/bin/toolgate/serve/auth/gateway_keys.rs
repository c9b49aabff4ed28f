//! The accounts' gateway keys, stored as SHA-256 digests.

use std::collections::{BTreeMap, HashMap};
use std::hash::{Hash, Hasher};

use anyhow::{Context, Result, bail};
use http::request::Parts;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tower_toolgate::Account;

use crate::config::{AccountAuth, GatewayKey, IdentityHeaders};
use crate::serve::credentials::remove_credentials;
use crate::serve::secret::read_secret;

pub(super) struct GatewayKeys(HashMap<KeyDigest, KeyOwner>);

pub(super) struct KeyOwner {
    pub(super) account: Account,
    pub(super) identity_headers: Option<IdentityHeaders>,
}

/// Compared in constant time. The map's hasher is randomly seeded, so lookup time leaks nothing.
struct KeyDigest([u8; 32]);

impl GatewayKeys {
    pub(super) fn new(accounts: &BTreeMap<String, AccountAuth>) -> Result<Self> {
        let mut owners = HashMap::new();
        for (name, auth) in accounts {
            let digest = match &auth.key {
                Some(GatewayKey::Sha256(digest)) => KeyDigest(*digest),
                Some(GatewayKey::Variable(variable)) => {
                    let key = read_secret(variable).with_context(|| format!("account {name:?}"))?;
                    KeyDigest::from_key(key.as_bytes())
                }
                None => continue,
            };
            // These digests result from hashing a shell variable that is not set.
            if digest == KeyDigest::from_key(b"") || digest == KeyDigest::from_key(b"\n") {
                bail!("account {name:?} has the digest of an empty key; hash the real one");
            }
            let owner = KeyOwner {
                account: Account::new(name.as_str()),
                identity_headers: auth.identity_headers.clone(),
            };
            if let Some(other) = owners.insert(digest, owner) {
                let other_name = other.account.name();
                bail!("accounts {other_name:?} and {name:?} have the same key; give each its own");
            }
        }
        Ok(Self(owners))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes every gateway key from `head`, and returns the owner of the first.
    pub(super) fn take_key(&self, head: &mut Parts) -> Option<&KeyOwner> {
        let mut first_owner = None;
        remove_credentials(head, |credential| {
            let owner = self.0.get(&KeyDigest::from_key(credential));
            first_owner = first_owner.or(owner);
            owner.is_some()
        });
        first_owner
    }
}

impl KeyDigest {
    fn from_key(key: &[u8]) -> Self {
        Self(Sha256::digest(key).into())
    }
}

impl PartialEq for KeyDigest {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Eq for KeyDigest {}

impl Hash for KeyDigest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}
