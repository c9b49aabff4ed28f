//! The result of an access check.

use std::fmt;

use crate::escape::quote_escaped;

/// Whether a tool or a call is allowed, and by which rule.
///
/// `Display` describes the rule. It never contains the values of a call's arguments.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Allowed: the policy has no restrictions for this caller.
    Open,
    /// Allowed: no allow list applies, and no deny pattern matches.
    NotDenied,
    /// Allowed by this pattern.
    Allow(String),
    /// Allowed: a tool search needs no grant. The tools that it loads do.
    Search,
    /// Denied: this server is disabled.
    ServerOff(String),
    /// Denied to everyone by this pattern.
    PolicyDeny(String),
    /// Denied to the account, or to the forwarding account, by this pattern.
    AccountDeny(String),
    /// Denied to the members of a group.
    GroupDeny {
        /// The name of the group.
        group: String,
        /// The deny pattern that matched.
        pattern: String,
    },
    /// Denied: the caller's rules list this group, and the policy does not define it.
    UndefinedGroup(String),
    /// Denied: an allow list applies, and none of its patterns matches.
    NoGrant,
    /// Denied: a client's script tool can make unchecked calls, so an allow list must name it
    /// exactly.
    NeedsExactGrant,
    /// Denied: a provider-run or unknown tool needs an allow pattern other than `*`.
    NeedsGrantByType,
    /// Denied by this argument rule.
    Arguments(String),
    /// Denied by the host's authorizer, or by its failure or timeout.
    Authorizer,
    /// Denied by this file rule.
    Files(String),
    /// Denied by this shell rule.
    Shell(String),
    /// Denied by this web rule.
    Web(String),
    /// Denied: the calls in a client's script cannot be checked, for this reason.
    Script(&'static str),
}

/// The complete result of checking one call.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// The verdict of the enforced rules.
    pub verdict: Verdict,
    /// For an allowed call, the denial that would apply if every rule set were enforced.
    pub would_deny: Option<Verdict>,
    /// For a denied call, the text that the model receives.
    pub explanation: Option<String>,
}

/// A denying verdict, with the details that the model is told.
#[derive(Debug)]
pub(super) struct Denial<'a> {
    pub(super) verdict: Verdict,
    /// Which argument failed and why. `None` if the tool itself is denied.
    pub(super) reason: Option<String>,
    /// The operator's `message` for the rule.
    pub(super) message: Option<&'a str>,
}

impl Verdict {
    /// Returns whether the tool or call may be used.
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Open | Self::NotDenied | Self::Allow(_) | Self::Search)
    }
}

impl<'a> Denial<'a> {
    pub(super) fn for_tool(verdict: Verdict, message: Option<&'a str>) -> Self {
        Self { verdict, reason: None, message }
    }

    pub(super) fn for_argument(
        verdict: Verdict,
        argument: &str,
        reason: &str,
        message: Option<&'a str>,
    ) -> Self {
        Self { verdict, reason: Some(format!("In {argument}, {reason}.")), message }
    }

    /// Formats the text for the model. It omits the verdict, whose pattern can name other tools.
    pub(super) fn format_explanation(&self, tool_name: &str) -> String {
        let tool_name = quote_escaped(tool_name);
        let mut text = match &self.reason {
            Some(reason) => format!(
                "{tool_name} was not run: the gateway's policy denies these arguments. {reason} \
                 This is final: the same call will be denied again."
            ),
            None => format!(
                "{tool_name} was not run: the gateway's policy denies this tool. This is final: \
                 do not call it again."
            ),
        };
        if let Some(message) = self.message {
            text.extend([" ", message]);
        }
        text
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open => f.write_str("allow all"),
            Self::NotDenied => f.write_str("no rule denies it"),
            Self::Allow(pattern) => write!(f, "allow {pattern}"),
            Self::Search => f.write_str("search tools need no grant"),
            Self::ServerOff(server) => write!(f, "server {server} is off"),
            Self::PolicyDeny(pattern) => write!(f, "policy deny {pattern}"),
            Self::AccountDeny(pattern) => write!(f, "account deny {pattern}"),
            Self::GroupDeny { group, pattern } => write!(f, "group {group} deny {pattern}"),
            Self::UndefinedGroup(group) => write!(f, "group {group} is not defined"),
            Self::NoGrant => f.write_str("not on the allow list"),
            Self::NeedsExactGrant => {
                f.write_str("a script tool can call tools unseen: allow it by its exact name")
            }
            Self::NeedsGrantByType => {
                f.write_str("a provider-run or unknown tool: allow it by a pattern other than *")
            }
            Self::Script(reason) => write!(f, "the script cannot be checked: {reason}"),
            Self::Authorizer => f.write_str("the authorizer denies it"),
            Self::Arguments(rule) => write!(f, "argument rule {rule}"),
            Self::Files(rule) | Self::Shell(rule) | Self::Web(rule) => f.write_str(rule),
        }
    }
}
