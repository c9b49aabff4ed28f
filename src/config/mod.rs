//! The configuration schema of `docs/configuration.md`, in any self-describing serde format.
//!
//! [`Policy`] and [`Settings`] each deserialize from a whole configuration document, and
//! [`Grants`] from one account's table. `toolgate check` and `toolgate serve` run the same code.
//!
//! ```
//! use tower_toolgate::access::Access;
//! use tower_toolgate::{Grants, Policy, Settings};
//!
//! let document = r#"{"policy": {"deny": ["*_delete_*"]}, "loading": {"default_limit": 5}}"#;
//! let policy: Policy = serde_json::from_str(document)?;
//! let settings: Settings = serde_json::from_str(document)?;
//! let grants: Grants = serde_json::from_str(r#"{"allow": ["mcp__github__*"]}"#)?;
//!
//! let access = Access::with_grants(policy, grants);
//! assert!(access.tool("mcp__github__get_issue").is_allowed());
//! assert!(!access.tool("mcp__github__delete_repo").is_allowed());
//! assert_eq!(settings.default_limit.get(), 5);
//! # Ok::<(), serde_json::Error>(())
//! ```
//!
//! Input that could silently drop a rule is an error: an unknown key, a duplicate key, `null`, or
//! a list in place of a table. The keys that only `toolgate serve` uses (the listener, upstreams,
//! authentication, the authorizer, the store, the audit log and the ranker) are accepted and have
//! no effect here, so one file serves both.

mod agent_rules;
mod arguments;
mod error;
mod file;
mod policy;
mod policy_test;
mod rule_set;
mod settings;
mod strict;
mod tool_rule;
mod values;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

pub use error::{ConfigError, KeyPath, PathSegment};
pub use file::{Config, ConfigFile};
pub use policy_test::TestCall;
pub use strict::deserialize_strict;
pub use tool_rule::{RuleKind, ToolRule};
pub use values::{Count, Size, Time};

use crate::{Grants, Policy, Settings};

/// Reads a whole configuration document, and runs its `tests`.
impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let config = ConfigFile::deserialize(deserializer)?.build().map_err(D::Error::custom)?;
        Ok(config.policy)
    }
}

/// Reads `loading`, `models` and `limits` from a whole configuration document.
impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ConfigFile::deserialize(deserializer)?.build_settings().map_err(D::Error::custom)
    }
}

/// Reads the table of one account.
impl<'de> Deserialize<'de> for Grants {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table: rule_set::AccountTable = deserialize_strict(deserializer)?;
        table.as_rule_set(KeyPath::default()).build_grants().map_err(D::Error::custom)
    }
}
