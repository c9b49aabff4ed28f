//! A cache of the token issuer's signing keys, which follows key rotation.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwapOption;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;

use crate::serve::json_client::JsonClient;

/// The age at which keys are fetched again, which bounds how long a removed key is accepted.
const REFRESH_AGE: Duration = Duration::from_mins(5);
/// The age at which keys are discarded if every refresh has failed.
const MAX_AGE: Duration = Duration::from_hours(1);
/// The pause after a failed fetch, or after a fetch for an unknown key id. It bounds the load that
/// unauthenticated callers can put on the issuer.
const COOLDOWN: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

/// Where the JWKS document is fetched from.
pub(super) trait JwksSource: Send + Sync + 'static {
    fn fetch_document(&self) -> impl Future<Output = Result<JwksDocument>> + Send;
}

pub(super) struct JwksCache<S = JsonClient> {
    source: S,
    key_set: ArcSwapOption<KeySet>,
    /// The earliest time of the next fetch. The lock is held during a fetch.
    next_fetch: Arc<Mutex<Instant>>,
}

pub(super) struct KeySet {
    keys: Vec<SigningKey>,
    pub(super) fetch_time: Instant,
}

struct SigningKey {
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    key: DecodingKey,
}

#[derive(Deserialize)]
pub(super) struct JwksDocument {
    /// Parsed one by one, so that a key of an unsupported type does not invalidate the others.
    keys: Vec<serde_json::Value>,
}

impl JwksSource for JsonClient {
    async fn fetch_document(&self) -> Result<JwksDocument> {
        self.get().await
    }
}

impl<S: JwksSource> JwksCache<S> {
    pub(super) fn new(source: S) -> Self {
        let next_fetch = Arc::new(Mutex::new(Instant::now()));
        Self { source, key_set: ArcSwapOption::empty(), next_fetch }
    }

    /// Returns the keys, after a refresh if they are old or none of them matches `header`.
    pub(super) async fn get_keys(self: &Arc<Self>, header: &Header) -> Option<Arc<KeySet>> {
        let cached = self.get_unexpired_keys();
        let Some(key_set) = cached.as_ref().filter(|key_set| key_set.has_key(header)) else {
            let next_fetch = self.next_fetch.clone().lock_owned().await;
            // Another request may have fetched the key while this one waited for the lock.
            if !self.get_unexpired_keys().is_some_and(|key_set| key_set.has_key(header)) {
                let cooldown = if cached.is_some() { COOLDOWN } else { Duration::ZERO };
                self.refresh_keys(next_fetch, cooldown).await;
            }
            return self.get_unexpired_keys();
        };
        // Only one request waits for a periodic refresh. The others use the cached keys.
        if key_set.fetch_time.elapsed() >= REFRESH_AGE
            && let Ok(next_fetch) = self.next_fetch.clone().try_lock_owned()
        {
            self.refresh_keys(next_fetch, Duration::ZERO).await;
            return self.get_unexpired_keys();
        }
        cached
    }

    fn get_unexpired_keys(&self) -> Option<Arc<KeySet>> {
        self.key_set.load_full().filter(|key_set| key_set.fetch_time.elapsed() < MAX_AGE)
    }

    /// Fetches the keys unless a cooldown is running. On success, `cooldown` starts.
    async fn refresh_keys(
        self: &Arc<Self>,
        mut next_fetch: OwnedMutexGuard<Instant>,
        cooldown: Duration,
    ) {
        if Instant::now() < *next_fetch {
            return;
        }
        let cache = self.clone();
        // A separate task completes the fetch even if the client disconnects.
        let task = tokio::spawn(async move {
            match cache.fetch_keys().await {
                Ok(key_set) => {
                    cache.key_set.store(Some(Arc::new(key_set)));
                    *next_fetch = Instant::now() + cooldown;
                }
                Err(error) => {
                    tracing::warn!(cause = format!("{error:#}"), "cannot fetch auth.jwt.jwks_url");
                    *next_fetch = Instant::now() + COOLDOWN;
                }
            }
        });
        _ = task.await;
    }

    async fn fetch_keys(&self) -> Result<KeySet> {
        let document = tokio::time::timeout(FETCH_TIMEOUT, self.source.fetch_document())
            .await
            .with_context(|| format!("no response within {FETCH_TIMEOUT:?}"))??;
        let keys: Vec<_> = document.keys.into_iter().filter_map(SigningKey::from_json).collect();
        if keys.is_empty() {
            tracing::warn!("auth.jwt.jwks_url has no RSA, P-256, P-384 or Ed25519 signing key");
        }
        Ok(KeySet { keys, fetch_time: Instant::now() })
    }
}

impl KeySet {
    /// Returns the keys that have the key id of `header`, if it has one, and allow its algorithm.
    pub(super) fn find_keys(&self, header: &Header) -> impl Iterator<Item = &DecodingKey> {
        self.keys
            .iter()
            .filter(|key| header.kid.is_none() || key.id == header.kid)
            .filter(|key| key.algorithms.contains(&header.alg))
            .map(|key| &key.key)
    }

    fn has_key(&self, header: &Header) -> bool {
        self.find_keys(header).next().is_some()
    }
}

impl SigningKey {
    /// Returns `None` unless `json` is a public key for signatures.
    fn from_json(json: serde_json::Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(json).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let is_for_signatures =
            matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
        // Anyone who can read the JWKS could sign with a symmetric key from it.
        if !is_for_signatures || key.family() == AlgorithmFamily::Hmac {
            return None;
        }
        let mut algorithms = key.family().algorithms().to_vec();
        if let Some(declared) = jwk.common.key_algorithm {
            algorithms.retain(|algorithm| declared == (*algorithm).into());
        }
        Some(Self { id: jwk.common.key_id, algorithms, key })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Publishes one key with this id, or fails if there is none.
    struct MockSource(std::sync::Mutex<Option<&'static str>>);

    impl JwksSource for MockSource {
        async fn fetch_document(&self) -> Result<JwksDocument> {
            let key_id = self.0.lock().unwrap().context("the issuer is down")?;
            let key = json!({"kty": "RSA", "kid": key_id, "n": "AQAB", "e": "AQAB"});
            Ok(JwksDocument { keys: vec![key] })
        }
    }

    /// Returns whether the cache has the key `old`, or `None` if it has no usable keys at all.
    async fn has_old_key(cache: &Arc<JwksCache<MockSource>>) -> Option<bool> {
        let header = Header { kid: Some("old".into()), ..Header::new(Algorithm::RS256) };
        Some(cache.get_keys(&header).await?.has_key(&header))
    }

    async fn create_warm_cache() -> Arc<JwksCache<MockSource>> {
        let cache = Arc::new(JwksCache::new(MockSource(Some("old").into())));
        assert_eq!(has_old_key(&cache).await, Some(true));
        cache
    }

    #[tokio::test(start_paused = true)]
    async fn a_removed_key_is_dropped_at_the_next_refresh() {
        let cache = create_warm_cache().await;
        *cache.source.0.lock().unwrap() = Some("new");
        assert_eq!(has_old_key(&cache).await, Some(true));
        tokio::time::advance(REFRESH_AGE).await;
        assert_eq!(has_old_key(&cache).await, Some(false));
    }

    #[tokio::test(start_paused = true)]
    async fn keys_outlast_an_outage_until_their_maximum_age() {
        let cache = create_warm_cache().await;
        *cache.source.0.lock().unwrap() = None;
        tokio::time::advance(REFRESH_AGE).await;
        assert_eq!(has_old_key(&cache).await, Some(true));
        tokio::time::advance(MAX_AGE).await;
        assert_eq!(has_old_key(&cache).await, None);

        *cache.source.0.lock().unwrap() = Some("old");
        tokio::time::advance(COOLDOWN).await;
        assert_eq!(has_old_key(&cache).await, Some(true));
    }
}
