//! The Redis store, which replicas can share.

mod connection;

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use redis::{Script, ScriptInvocation};

use super::cipher::RecordCipher;
use super::interface::{Key, Store, StoreError, StoreFuture, check_result_count};
use connection::Connection;

/// Reads all keys in one command, and renews the expiry of each hit.
static GET_SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local values = {}
        for i, key in ipairs(KEYS) do values[i] = redis.call('GETEX', key, 'PX', ARGV[1]) end
        return values",
    )
});

/// Writes atomically. If a key holds a different value, it writes the empty conflict marker.
static PUT_SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "for i, key in ipairs(KEYS) do
            local existing = redis.call('GET', key)
            local value = ARGV[i + 1]
            if existing and existing ~= value then value = '' end
            redis.call('SET', key, value, 'PX', ARGV[1])
        end",
    )
});

/// Redis rejects an expiry that overflows when it is added to the current time.
const MAX_TTL_MILLIS: u64 = 1 << 50;

/// Keeps sealed records in Redis 6.2 or later, or in Valkey, under the key prefix `toolgate:1:`.
///
/// The server's `maxmemory` bounds its size. Redis Cluster is not supported.
pub struct RedisStore {
    connection: Arc<Connection>,
    cipher: RecordCipher,
    ttl_millis: u64,
}

impl RedisStore {
    /// Creates a store at `url` whose records expire `ttl` after their last use.
    ///
    /// It connects on first use, so the server may be down now. It reconnects after a connection
    /// error, after a failover and when the server stops responding. Call it inside a Tokio runtime
    /// that lives as long as the store.
    ///
    /// # Errors
    ///
    /// Fails if `url` is invalid, or if there is no current Tokio runtime.
    pub fn new(url: &str, ttl: Duration) -> Result<Self, StoreError> {
        let ttl_millis = u64::try_from(ttl.as_millis()).unwrap_or(u64::MAX);
        Ok(Self {
            connection: Arc::new(Connection::new(url)?),
            cipher: RecordCipher::new(&[]),
            ttl_millis: ttl_millis.clamp(1, MAX_TTL_MILLIS),
        })
    }

    /// Adds `secret` to the key derivation. Without one, someone who can read the store and guess a
    /// whole conversation can decrypt its records. All replicas need the same secret.
    #[must_use]
    pub fn with_secret(self, secret: &[u8]) -> Self {
        Self { cipher: RecordCipher::new(secret), ..self }
    }

    fn build_invocation<'a>(
        &self,
        script: &'static Script,
        keys: impl Iterator<Item = &'a Key>,
    ) -> ScriptInvocation<'static> {
        let mut invocation = script.arg(self.ttl_millis);
        for key in keys {
            invocation.key(format!("toolgate:1:{}", self.cipher.derive_name(key).to_hex()));
        }
        invocation
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").field("ttl_millis", &self.ttl_millis).finish_non_exhaustive()
    }
}

impl Store for RedisStore {
    fn get<'a>(&'a self, keys: &'a [Key]) -> StoreFuture<'a, Vec<Option<Bytes>>> {
        Box::pin(async move {
            if keys.is_empty() {
                return Ok(Vec::new());
            }
            let invocation = self.build_invocation(&GET_SCRIPT, keys.iter());
            let values: Vec<Option<Vec<u8>>> = self.connection.run_script(&invocation).await?;
            check_result_count(values.len(), keys.len())?;
            let entries = keys.iter().zip(values);
            Ok(entries.map(|(key, sealed)| self.cipher.decrypt(key, &sealed?)).collect())
        })
    }

    fn put<'a>(&'a self, records: &'a [(Key, Bytes)]) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let keys = records.iter().map(|(key, _)| key);
            let mut invocation = self.build_invocation(&PUT_SCRIPT, keys);
            for (key, plaintext) in records {
                invocation.arg(self.cipher.encrypt(key, plaintext));
            }
            self.connection.run_script(&invocation).await
        })
    }

    fn needs_sealing(&self) -> bool {
        false
    }
}
