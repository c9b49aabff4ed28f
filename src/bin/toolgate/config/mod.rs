//! Parses the configuration file.
//!
//! The text is deserialized twice. The library's [`ConfigFile`] reads the policy and the settings,
//! and rejects unknown keys. [`ServerFile`] reads the keys that only `serve` uses.
//!
//! This module does no I/O and imports no other module of the binary, so that a fuzz target can
//! include it by path.

mod accounts;
mod auth;
mod error;
mod ranker;
mod server;
mod upstream;
mod values;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use serde::Deserialize;
use toml::Spanned;
use tower_toolgate::config::{ConfigFile, TestCall, ToolRule, deserialize_strict};
use tower_toolgate::{Policy, Settings};

pub use accounts::{AccountAuth, GatewayKey, IdentityHeaders};
pub use auth::{Authorizer, Jwt};
pub use error::{ConfigError, KeyLocator, get_line_number};
pub use ranker::Hybrid;
pub use server::{Audit, Store, StoreUrl, Timeouts, Tls};
pub use upstream::{Upstream, UpstreamUrl};
pub use values::{Address, Variable, is_loopback_host};

use error::SpannedError;
use values::Count;

/// A validated configuration file, with defaults for absent keys.
#[derive(Debug, Clone)]
pub struct Config {
    pub listen: SocketAddr,
    /// The address for health and metrics, or `None` to serve them on `listen`.
    pub admin_listen: Option<SocketAddr>,
    pub tls: Option<Tls>,
    /// The number of worker threads, or `None` for one per core.
    pub threads: Option<usize>,
    pub upstreams: Vec<Upstream>,
    pub timeouts: Timeouts,
    pub settings: Settings,
    /// The hybrid ranker, or `None` for the word ranker.
    pub hybrid: Option<Hybrid>,
    pub policy: Policy,
    /// Every account by name.
    pub accounts: BTreeMap<String, AccountAuth>,
    pub jwt: Option<Jwt>,
    pub authorizer: Option<Authorizer>,
    /// Every name or pattern in the file that refers to tools.
    pub rules: Vec<ToolRule>,
    /// The calls of `[[tests]]`, all of which had the expected verdict.
    pub tests: Vec<TestCall>,
    pub store: Store,
    pub audit: Audit,
}

/// The keys that the library ignores. Each must also be listed in the library's `ConfigFile`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ServerFile {
    listen: Option<Address>,
    admin_listen: Option<Address>,
    #[serde(deserialize_with = "deserialize_strict")]
    tls: Option<Tls>,
    #[serde(deserialize_with = "deserialize_strict")]
    auth: auth::Auth,
    #[serde(deserialize_with = "deserialize_strict")]
    authorizer: Option<Authorizer>,
    threads: Option<Count<1024>>,
    #[serde(deserialize_with = "deserialize_strict")]
    upstream: Vec<Spanned<Upstream>>,
    #[serde(deserialize_with = "deserialize_strict")]
    timeouts: Timeouts,
    loading: ranker::RankerKeys,
    accounts: BTreeMap<Spanned<String>, accounts::AccountTable>,
    #[serde(deserialize_with = "deserialize_strict")]
    store: Option<Spanned<Store>>,
    #[serde(deserialize_with = "deserialize_strict")]
    audit: Audit,
}

impl Config {
    /// Parses and validates the text of a configuration file.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        Self::build(text).map_err(|error| error.locate(text))
    }

    /// Whether a token or a gateway in front can name a caller who is not in `[accounts]`.
    pub fn accepts_external_callers(&self) -> bool {
        self.jwt.is_some() || self.accounts.values().any(|auth| auth.identity_headers.is_some())
    }

    fn build(text: &str) -> Result<Self, SpannedError> {
        let library_file: ConfigFile = toml::from_str(text)?;
        let file: ServerFile = toml::from_str(text)?;
        let library = library_file
            .build()
            .map_err(|error| SpannedError::from_key_path(text, &error.path, error.message))?;
        let default_address = (Ipv4Addr::LOCALHOST, 8787).into();
        Ok(Self {
            listen: file.listen.map_or(default_address, |address| address.0),
            admin_listen: file.admin_listen.map(|address| address.0),
            tls: file.tls,
            threads: file.threads.map(usize::from),
            upstreams: upstream::validate_upstreams(file.upstream)?,
            timeouts: file.timeouts,
            settings: library.settings,
            hybrid: file.loading.into_hybrid()?,
            policy: library.policy,
            accounts: accounts::validate_accounts(&file.accounts)?,
            jwt: file.auth.into_jwt()?,
            authorizer: file.authorizer,
            rules: library.rules,
            tests: library.tests,
            store: file.store.map(server::validate_store).transpose()?.unwrap_or_default(),
            audit: file.audit,
        })
    }
}
