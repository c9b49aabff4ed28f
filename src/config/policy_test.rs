//! `[[tests]]`: calls with an expected verdict, which are checked whenever a document is loaded.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::error::{ConfigError, KeyPath, describe_unknown_name};
use super::policy::PolicySections;
use super::values::{Name, to_strings};
use crate::access::Access;
use crate::{Account, Policy};

/// The call of one `[[tests]]` table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TestCall {
    /// The tool's name.
    pub tool: String,
    /// The arguments as JSON text, or `None` if the test checks only the grant of the tool.
    pub arguments: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(super) struct TestTable {
    account: Option<String>,
    groups: Option<Vec<Name>>,
    tool: Name,
    arguments: Option<Value>,
    expect: ExpectedVerdict,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ExpectedVerdict {
    Allow,
    Deny,
    /// Allowed, but denied by a rule set that has `enforce = false`.
    WouldDeny,
}

impl TestTable {
    /// Runs the test at `path` against `policy`, which was built from `sections`.
    pub(super) fn run_test(
        &self,
        policy: &Arc<Policy>,
        sections: &PolicySections<'_>,
        path: &KeyPath,
    ) -> Result<TestCall, ConfigError> {
        let caller = self.build_caller(sections, path)?;
        let access = Access::for_account(Arc::clone(policy), &caller)
            .map_err(|error| ConfigError::new(path.join_key("account"), error))?;
        let call = TestCall {
            tool: self.tool.0.clone(),
            arguments: self.arguments.as_ref().map(Value::to_string),
        };
        let mut decision = access.decide(&call.tool, call.arguments.as_deref().unwrap_or("{}"));
        if call.arguments.is_none() {
            decision.verdict = access.tool(&call.tool);
        }
        let is_allowed = decision.verdict.is_allowed();
        let expected = match self.expect {
            ExpectedVerdict::Allow if !is_allowed => "allowed",
            ExpectedVerdict::Deny if is_allowed => "denied",
            ExpectedVerdict::WouldDeny if !is_allowed || decision.would_deny.is_none() => {
                "denied only by a rule set with enforce = false"
            }
            _ => return Ok(call),
        };
        let actual = if is_allowed { "allowed" } else { "denied" };
        let message = format!(
            "test failed: expected {:?} to be {expected}, but it is {actual} ({}); \
             fix the rules or the test",
            call.tool, decision.verdict
        );
        Err(ConfigError::new(path.clone(), message))
    }

    /// An undefined account is accepted only together with `groups`. Otherwise a misspelled name
    /// would silently test a different caller.
    fn build_caller(
        &self,
        sections: &PolicySections<'_>,
        path: &KeyPath,
    ) -> Result<Account, ConfigError> {
        let name = self.account.as_deref().unwrap_or_default();
        if self.account.is_some() && self.groups.is_none() && !sections.accounts.contains_key(name)
        {
            let defined_names: Vec<&str> = sections.accounts.keys().map(String::as_str).collect();
            let message = describe_unknown_name("account", name, &defined_names)
                + " (for a caller from a token or a header, also give `groups`)";
            return Err(ConfigError::new(path.join_key("account"), message));
        }
        let groups = self.groups.as_deref().unwrap_or_default();
        sections.check_groups_are_defined(groups, &path.join_key("groups"))?;
        Ok(Account::external(name).with_groups(to_strings(groups)))
    }
}
