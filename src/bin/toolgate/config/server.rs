//! The `[tls]`, `[timeouts]`, `[store]` and `[audit]` tables.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use tower_toolgate::store::DEFAULT_TTL;

use super::error::SpannedError;
use super::values::{Size, Time, Variable};

/// The PEM files for TLS on the listener.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Tls {
    pub certificate_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Timeouts {
    /// The timeout for opening a connection to an upstream.
    pub connect: Time,
    /// The idle timeout for an upstream, before or during its response.
    pub upstream: Time,
    /// The idle timeout for a client, before or during its request.
    pub client: Time,
    /// The minimum rate of a request body, in bytes per second, or 0 for no minimum.
    pub min_upload_rate: Size<0>,
    /// How long running requests may continue after `SIGTERM` or `SIGINT`.
    pub shutdown: Time,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Store {
    pub url: Option<StoreUrl>,
    pub url_env: Option<Variable>,
    pub secret_env: Option<Variable>,
    pub max_bytes: Size<{ 64 << 10 }>,
    pub ttl: Time,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum StoreUrl {
    Memory,
    File(PathBuf),
    Redis(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Audit {
    /// The file to append to, or `-` for standard output.
    pub path: Option<PathBuf>,
    /// Whether records include the arguments of denied calls and the queries that found nothing.
    #[serde(default)]
    pub include_content: bool,
}

pub(super) fn validate_store(table: Spanned<Store>) -> Result<Store, SpannedError> {
    if table.get_ref().url.is_some() && table.get_ref().url_env.is_some() {
        return Err(SpannedError::at(&table, "give the store url or url_env, not both"));
    }
    Ok(table.into_inner())
}

impl TryFrom<String> for StoreUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split_once(':') {
            None if text == "memory" => Ok(Self::Memory),
            Some(("file", path)) if !path.is_empty() => {
                Ok(Self::File(path.trim_prefix("//").into()))
            }
            Some(("redis" | "rediss" | "redis+unix" | "valkey" | "valkeys", _)) => {
                Ok(Self::Redis(text))
            }
            _ => Err(
                "give \"memory\", \"file:PATH\", \"redis://HOST:PORT\" or \"rediss://HOST:PORT\"",
            ),
        }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Time(Duration::from_secs(10)),
            upstream: Time(Duration::from_mins(15)),
            client: Time(Duration::from_mins(2)),
            min_upload_rate: Size(16 << 10),
            shutdown: Time(Duration::from_mins(5)),
        }
    }
}

impl Default for Store {
    fn default() -> Self {
        Self {
            url: None,
            url_env: None,
            secret_env: None,
            max_bytes: Size(256 << 20),
            ttl: Time(DEFAULT_TTL),
        }
    }
}
