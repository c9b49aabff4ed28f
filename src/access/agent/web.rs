//! The `web` table of a rule set, and the check of URLs against it.

use std::fmt;

use url::{Host, Url};

use super::{RuleTable, ToolCall, Violation, format_allow_list};
use crate::access::client_tools::OperandFormat;
use crate::access::error::InvalidRule;
use crate::access::grants::{Grants, RuleEntry};
use crate::access::pointer::Pointer;
use crate::access::rule_sets::RuleSets;
use crate::access::verdict::Denial;
use crate::escape::quote_escaped;

/// Rules for the hosts that clients' fetch tools request.
///
/// An entry is a host, `*.` followed by a domain for its subdomains alone, or `*` for every host.
/// URLs with user information, or with a scheme other than HTTP or HTTPS, are denied. Redirects
/// and requests from shell commands are not checked.
///
/// ```
/// use tower_toolgate::access::{Access, Policy, WebRules};
///
/// let web = WebRules::new().allow(["docs.rs", "*.example.com"])?;
/// let access = Access::new(Policy::allow_all().web(web), None)?;
///
/// assert!(access.call("WebFetch", r#"{"url":"https://Docs.rs/tower"}"#).is_allowed());
/// assert!(!access.call("webfetch", r#"{"url":"https://example.com/"}"#).is_allowed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct WebRules {
    allow: Option<Vec<HostPattern>>,
    deny: Vec<HostPattern>,
    pub(super) message: Option<String>,
}

#[derive(Debug, Clone)]
enum HostPattern {
    Any,
    Exact(String),
    /// A domain with a leading dot.
    Suffix(String),
}

impl WebRules {
    /// Creates rules that allow every host.
    pub fn new() -> Self {
        Self::default()
    }

    /// Extends the list of allowed hosts. Once the list exists, every other host is denied.
    ///
    /// # Errors
    /// Fails if an entry is not a host pattern.
    pub fn allow<T: AsRef<str>>(
        mut self,
        hosts: impl IntoIterator<Item = T>,
    ) -> Result<Self, InvalidRule> {
        let list = self.allow.get_or_insert_default();
        for host in hosts {
            list.push(HostPattern::parse(host.as_ref())?);
        }
        Ok(self)
    }

    /// Denies hosts.
    ///
    /// # Errors
    /// Fails if an entry is not a host pattern.
    pub fn deny<T: AsRef<str>>(
        mut self,
        hosts: impl IntoIterator<Item = T>,
    ) -> Result<Self, InvalidRule> {
        for host in hosts {
            self.deny.push(HostPattern::parse(host.as_ref())?);
        }
        Ok(self)
    }

    /// Sets a text that the model receives when these rules deny a call.
    #[must_use]
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = Some(message.into());
        self
    }

    pub(in crate::access) fn has_rules(&self) -> bool {
        self.allow.is_some() || !self.deny.is_empty()
    }

    pub(in crate::access) fn list_entries(&self) -> impl Iterator<Item = RuleEntry> {
        let allow = self.allow.as_ref().map(|list| RuleEntry::new("web.allow", list));
        allow.into_iter().chain(RuleEntry::from_nonempty("web.deny", &self.deny))
    }
}

impl HostPattern {
    fn parse(text: &str) -> Result<Self, InvalidRule> {
        if text == "*" {
            return Ok(Self::Any);
        }
        let domain = text.strip_prefix("*.");
        let is_valid = |host: &String| {
            !host.is_empty() && !host.starts_with('.') && !host.contains(['*', ','])
        };
        let host = Host::parse(domain.unwrap_or(text)).ok().map(|host| normalize_host(&host));
        let host = host.filter(is_valid).ok_or_else(|| InvalidRule::Host(text.to_owned()))?;
        Ok(if domain.is_some() { Self::Suffix(format!(".{host}")) } else { Self::Exact(host) })
    }

    fn matches(&self, host: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Exact(expected) => host == expected,
            Self::Suffix(suffix) => host.ends_with(suffix),
        }
    }
}

/// Checks the URLs at `pointer` in a call to a fetch tool.
pub(super) fn check_operand<'a>(
    call: &ToolCall<'a, '_>,
    pointer: &Pointer,
) -> Result<(), Denial<'a>> {
    for url in call.select_required(pointer)?.iter_scalars() {
        let host = parse_host(url, call.row.format).ok_or_else(|| {
            let reason = format!(
                "{} must be a complete http or https URL without a user name or password",
                quote_escaped(url)
            );
            call.deny_unanalyzable(pointer, reason)
        })?;
        check_host(call.rule_sets, &host).map_err(|violation| violation.into_denial(pointer))?;
    }
    Ok(())
}

fn check_host<'a>(rule_sets: &'a RuleSets, host: &str) -> Result<(), Violation<'a>> {
    let table = RuleTable::Web;
    for set in rule_sets.iter() {
        if let Some(pattern) = set.grants.web.deny.iter().find(|pattern| pattern.matches(host)) {
            let reason = format!("the host {} must not be requested", quote_escaped(host));
            return Err(Violation { set, table, rule: format!(".deny {pattern}"), reason });
        }
    }
    let allows_host =
        |grants: &Grants| Some(grants.web.allow.as_ref()?.iter().any(|each| each.matches(host)));
    let Some(set) = rule_sets.find_rejecting_set(allows_host) else {
        return Ok(());
    };
    let reason = format!(
        "the host {} is not one of the allowed hosts ({})",
        quote_escaped(host),
        format_allow_list(set.grants.web.allow.as_ref())
    );
    Err(Violation { set, table, rule: ".allow".to_owned(), reason })
}

fn parse_host(text: &str, format: OperandFormat) -> Option<String> {
    let url = Url::parse(text).ok()?;
    let is_socket = format == OperandFormat::Endpoint && matches!(url.scheme(), "ws" | "wss");
    // URL parsers disagree on where the authority ends if it has one of these characters.
    let authority = text.split_once("://")?.1.split(['/', '?', '#']).next()?;
    let is_ambiguous = authority.is_empty()
        || authority.contains(|c: char| matches!(c, '\\' | '@') || c.is_whitespace());
    let has_user_info = !url.username().is_empty() || url.password().is_some();
    if is_ambiguous || has_user_info || !(is_socket || matches!(url.scheme(), "http" | "https")) {
        return None;
    }
    Some(normalize_host(&url.host()?.to_owned()))
}

/// Returns the host without trailing dots, and an IPv4-mapped IPv6 address as IPv4.
fn normalize_host(host: &Host) -> String {
    if let Host::Ipv6(address) = host
        && let Some(mapped) = address.to_ipv4_mapped()
    {
        return mapped.to_string();
    }
    host.to_string().trim_end_matches('.').to_owned()
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Exact(host) => f.write_str(host),
            Self::Suffix(suffix) => write!(f, "*{suffix}"),
        }
    }
}
