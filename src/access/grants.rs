//! A rule set: the rules for everyone, for a group or for an account.

use std::sync::OnceLock;

#[cfg(feature = "agent-rules")]
use super::agent::{FileRules, ShellRules, WebRules};
use super::arguments::ArgumentRule;
use super::pattern::Pattern;
use crate::digest::{Digest, hash_parts};

/// The entry of a deny list that closes every provider-run tool that no allow list names.
pub(super) const PROVIDER_KEYWORD: &str = "provider:*";

/// A rule set. Denials take precedence over allow lists.
#[derive(Debug, Clone)]
pub struct Grants {
    pub(super) allow: Option<Vec<Pattern>>,
    pub(super) deny: Vec<Pattern>,
    /// The deny list contained [`PROVIDER_KEYWORD`].
    pub(super) closes_provider_tools: bool,
    pub(super) arguments: Vec<ArgumentRule>,
    #[cfg(feature = "agent-rules")]
    pub(super) files: FileRules,
    #[cfg(feature = "agent-rules")]
    pub(super) shell: ShellRules,
    #[cfg(feature = "agent-rules")]
    pub(super) web: WebRules,
    pub(super) message: Option<String>,
    pub(super) groups: Vec<String>,
    pub(super) is_enforced: bool,
    summary: OnceLock<Summary>,
}

/// Values derived from a rule set, computed on first use.
#[derive(Debug, Clone, Copy)]
pub(super) struct Summary {
    /// Covers every rule, the rule set's message and `is_enforced`.
    pub(super) fingerprint: Digest,
    /// The allow list is absent or contains `*`.
    pub(super) allows_everything: bool,
}

/// One key of a rule set with its values, as the configuration file spells them.
#[derive(Debug)]
pub(super) struct RuleEntry {
    pub(super) key: &'static str,
    pub(super) values: Vec<String>,
}

impl Grants {
    /// Creates a rule set without an allow list, which allows every tool that is not denied.
    pub fn all() -> Self {
        Self {
            allow: None,
            deny: Vec::new(),
            closes_provider_tools: false,
            arguments: Vec::new(),
            #[cfg(feature = "agent-rules")]
            files: FileRules::new(),
            #[cfg(feature = "agent-rules")]
            shell: ShellRules::new(),
            #[cfg(feature = "agent-rules")]
            web: WebRules::new(),
            message: None,
            groups: Vec::new(),
            is_enforced: true,
            summary: OnceLock::new(),
        }
    }

    /// Creates a rule set that allows only the tools that match. An empty list allows nothing.
    pub fn allow<T: Into<String>>(patterns: impl IntoIterator<Item = T>) -> Self {
        Self::all().extend_allow_list(patterns)
    }

    /// Denies the tools that match. The entry `provider:*` closes every provider-run tool and all
    /// provider-held state that no allow list names.
    #[must_use]
    pub fn deny<T: Into<String>>(self, patterns: impl IntoIterator<Item = T>) -> Self {
        self.apply_change(|grants| {
            for pattern in patterns.into_iter().map(Pattern::new) {
                if pattern.as_str() == PROVIDER_KEYWORD {
                    grants.closes_provider_tools = true;
                } else {
                    grants.deny.push(pattern);
                }
            }
        })
    }

    /// Adds a rule that calls must pass.
    #[must_use]
    pub fn argument_rule(self, rule: ArgumentRule) -> Self {
        self.apply_change(|grants| grants.arguments.push(rule))
    }

    /// Sets the rules for the paths that tools access.
    #[cfg(feature = "agent-rules")]
    #[must_use]
    pub fn files(self, rules: FileRules) -> Self {
        self.apply_change(|grants| grants.files = rules)
    }

    /// Sets the rules for the commands that shell tools run.
    #[cfg(feature = "agent-rules")]
    #[must_use]
    pub fn shell(self, rules: ShellRules) -> Self {
        self.apply_change(|grants| grants.shell = rules)
    }

    /// Sets the rules for the hosts that fetch tools request.
    #[cfg(feature = "agent-rules")]
    #[must_use]
    pub fn web(self, rules: WebRules) -> Self {
        self.apply_change(|grants| grants.web = rules)
    }

    /// Sets a text that the model receives when a rule without its own message denies a call.
    #[must_use]
    pub fn message(self, message: impl Into<String>) -> Self {
        self.apply_change(|grants| grants.message = Some(message.into()))
    }

    /// Makes the callers that this rule set binds members of the named groups.
    #[must_use]
    pub fn groups<T: Into<String>>(self, names: impl IntoIterator<Item = T>) -> Self {
        self.apply_change(|grants| grants.groups.extend(names.into_iter().map(Into::into)))
    }

    /// Sets whether the rules are enforced. If not, they neither deny nor allow anything, and the
    /// audit record reports what they would deny. A group that a caller is in only through an
    /// unenforced group is not enforced either.
    #[must_use]
    pub fn enforce(self, is_enforced: bool) -> Self {
        self.apply_change(|grants| grants.is_enforced = is_enforced)
    }

    pub(super) fn extend_allow_list<T: Into<String>>(
        self,
        patterns: impl IntoIterator<Item = T>,
    ) -> Self {
        let patterns = patterns.into_iter().map(Pattern::new);
        self.apply_change(|grants| grants.allow.get_or_insert_default().extend(patterns))
    }

    /// Returns whether a rule other than the tool allow list can deny something.
    pub(super) fn has_denials(&self) -> bool {
        !self.deny.is_empty() || self.closes_provider_tools || self.reads_arguments()
    }

    pub(super) fn reads_arguments(&self) -> bool {
        #[cfg(feature = "agent-rules")]
        if self.files.has_rules() || self.shell.has_rules() || self.web.has_rules() {
            return true;
        }
        !self.arguments.is_empty()
    }

    /// Lists the rules in a stable order. An absent list has no entry.
    pub(super) fn list_entries(&self) -> Vec<RuleEntry> {
        let mut entries =
            Vec::from_iter(self.allow.as_ref().map(|list| RuleEntry::new("allow", list)));
        entries.extend(RuleEntry::from_nonempty("deny", &self.deny));
        if self.closes_provider_tools {
            entries.push(RuleEntry::new("deny", [PROVIDER_KEYWORD]));
        }
        entries.extend(RuleEntry::from_nonempty("arguments", &self.arguments));
        #[cfg(feature = "agent-rules")]
        {
            entries.extend(self.files.list_entries());
            entries.extend(self.shell.list_entries());
            entries.extend(self.web.list_entries());
        }
        entries
    }

    pub(super) fn get_summary(&self) -> &Summary {
        self.summary.get_or_init(|| {
            let entries = self.list_entries().into_iter().map(|entry| {
                hash_parts(
                    std::iter::once(entry.key).chain(entry.values.iter().map(String::as_str)),
                )
            });
            let message = hash_parts(&self.message);
            let enforcement = hash_parts([[u8::from(self.is_enforced)]]);
            let allow_list = self.allow.as_ref();
            Summary {
                fingerprint: hash_parts(entries.chain([message, enforcement])),
                allows_everything: allow_list
                    .is_none_or(|list| list.iter().any(Pattern::matches_everything)),
            }
        })
    }

    fn apply_change(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self.summary.take();
        self
    }
}

impl RuleEntry {
    pub(super) fn new<T: ToString>(key: &'static str, values: impl IntoIterator<Item = T>) -> Self {
        Self { key, values: values.into_iter().map(|value| value.to_string()).collect() }
    }

    pub(super) fn from_nonempty<T: std::fmt::Display>(
        key: &'static str,
        values: &[T],
    ) -> Option<Self> {
        (!values.is_empty()).then(|| Self::new(key, values))
    }
}
