//! Decides which caller may use which tool, with which arguments.
//!
//! This module is the only source of a `Granted` value, and all code that shows a tool to the model
//! or a call to the client requires one. It imports nothing from the engine, so a verdict cannot
//! depend on what was deferred, searched for or loaded.
//!
//! ```
//! use tower_toolgate::access::{Access, ArgumentRule, Grants, Policy};
//!
//! let policy = Policy::allow_all()
//!     .deny(["*_delete_*"])
//!     .argument_rule(ArgumentRule::under("Read", "/file_path", "/workspace")?)
//!     .account("ci", Grants::allow(["Read", "mcp__github__*"]));
//! let ci = Access::new(policy, Some("ci"))?;
//!
//! assert!(ci.tool("mcp__github__create_issue").is_allowed());
//! assert!(!ci.tool("mcp__github__delete_repo").is_allowed());
//! assert!(!ci.call("Read", r#"{"file_path":"/workspace/../etc/passwd"}"#).is_allowed());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod account;
#[cfg(feature = "agent-rules")]
mod agent;
mod arguments;
mod caller_rules;
mod checker;
#[cfg(feature = "agent-rules")]
mod client_script;
mod client_tools;
mod error;
mod grants;
mod identity;
mod listing;
mod path;
mod pattern;
mod pointer;
mod policy;
mod provider_tools;
mod rule_sets;
mod server_naming;
mod subject;
mod verdict;

use std::ops::Deref;
use std::sync::Arc;

pub use account::{Account, UnknownAccount};
#[cfg(feature = "agent-rules")]
pub use agent::{FileRules, ShellRules, WebRules};
pub use arguments::ArgumentRule;
#[cfg(feature = "agent-rules")]
pub use client_script::{NestedCall, ScriptDecision};
pub use client_tools::{ClientTool, ClientToolKind};
pub use error::InvalidRule;
pub use grants::Grants;
pub use identity::ScriptRuntime;
pub(crate) use identity::{ExecutionClass, ToolIdentity};
pub use listing::BoundRule;
pub use pattern::Pattern;
pub use policy::Policy;
pub(crate) use server_naming::ServerNaming;
pub use verdict::{Decision, Verdict};

use crate::digest::{Digest, hash_parts};
use caller_rules::CallerRules;
use checker::Checker;
use subject::Subject;
use verdict::Denial;

/// One caller's view of a [`Policy`].
#[derive(Debug, Clone)]
pub struct Access {
    policy: Arc<Policy>,
    rules: Arc<CallerRules>,
    /// The host has an authorizer, which must see every call and its arguments.
    has_authorizer: bool,
}

/// Proof that a tool or a call passed the access check.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Granted<T>(T);

/// The outcome of checking one call.
#[derive(Debug)]
pub(crate) struct Authorization<T> {
    pub(crate) verdict: Verdict,
    /// The denial that a rule set with `enforce = false` would have given.
    pub(crate) would_deny: Option<Verdict>,
    /// The call, or the denial message for the model.
    pub(crate) result: Result<Granted<T>, String>,
}

impl<T> Deref for Granted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl Access {
    /// Returns the access of the account named `account`. If the policy defines no accounts, every
    /// caller has the same access.
    ///
    /// # Errors
    /// Fails if the policy defines accounts and `account` is not one of them.
    pub fn new(
        policy: impl Into<Arc<Policy>>,
        account: Option<&str>,
    ) -> Result<Self, UnknownAccount> {
        Self::for_caller(policy.into(), account.map(Account::new).as_ref(), None)
    }

    /// Returns the access of `account`, with its groups and its forwarder.
    ///
    /// # Errors
    /// Fails if the policy does not define the forwarder, or if it defines accounts and `account`
    /// is neither one of them nor [external](Account::external).
    pub fn for_account(
        policy: impl Into<Arc<Policy>>,
        account: &Account,
    ) -> Result<Self, UnknownAccount> {
        Self::for_caller(policy.into(), Some(account), None)
    }

    /// Returns the access of a caller whose rule set comes from the host, not from an account.
    /// Groups that `grants` lists and the policy does not define are ignored.
    pub fn with_grants(policy: impl Into<Arc<Policy>>, grants: impl Into<Arc<Grants>>) -> Self {
        let policy = policy.into();
        let rules = Arc::new(CallerRules::for_host_grants(&policy, grants.into()));
        Self { policy, rules, has_authorizer: false }
    }

    /// Returns the access of one request. `host_grants` replace the account's own rule set.
    pub(crate) fn for_caller(
        policy: Arc<Policy>,
        account: Option<&Account>,
        host_grants: Option<Arc<Grants>>,
    ) -> Result<Self, UnknownAccount> {
        let rules = CallerRules::for_caller(&policy, account, host_grants)?;
        Ok(Self { policy, rules, has_authorizer: false })
    }

    /// Records that the host has an authorizer, which makes the access restrictive.
    pub(crate) fn with_authorizer(self) -> Self {
        Self { has_authorizer: true, ..self }
    }

    /// Returns whether the host's authorizer must approve each allowed call.
    pub(crate) fn has_authorizer(&self) -> bool {
        self.has_authorizer
    }

    /// Returns the verdict on a client-run tool. A namespaced tool is named `namespace__name`.
    pub fn tool(&self, name: &str) -> Verdict {
        self.authorize_tool(&ToolIdentity::new(name), ()).0
    }

    /// Returns the verdict on one call. `arguments` is JSON text, in which the input of a
    /// free-form tool is one string. Empty text equals `{}`.
    pub fn call(&self, name: &str, arguments: &str) -> Verdict {
        self.decide(name, arguments).verdict
    }

    /// Like [`Self::call`], and also returns the text for the model and any unenforced denial.
    ///
    /// With the feature `agent-rules`, a call to Codex's `exec` or opencode's `execute` is denied
    /// if a call in its script is.
    pub fn decide(&self, name: &str, arguments: &str) -> Decision {
        let identity = ToolIdentity::from_call(name, arguments);
        #[cfg(feature = "agent-rules")]
        if identity.class == ExecutionClass::Script
            && let Some(runtime) = identity::guess_script_runtime(name)
        {
            return self.decide_script_call(identity, runtime, arguments);
        }
        let Authorization { verdict, would_deny, result } =
            self.authorize_call(&identity, arguments, ());
        Decision { verdict, would_deny, explanation: result.err() }
    }

    /// Iterates over the enforced argument rules that apply to calls of the tool `name`.
    pub fn argument_rules(&self, name: &str) -> impl Iterator<Item = &ArgumentRule> {
        let identity = ToolIdentity::new(name);
        let subject = Subject::for_definition(&identity, &self.policy.client_tools);
        let rules = self.rules.enforced.iter().flat_map(|set| &set.grants.arguments);
        rules.filter(|rule| rule.covers_subject(&subject)).collect::<Vec<_>>().into_iter()
    }

    /// Lists every rule that binds the caller, enforced or not, in a stable order.
    pub fn list_rules(&self) -> Vec<BoundRule> {
        listing::list_rules(&self.policy, self.rules.get_all())
    }

    /// Lists the enforced rules of `old` that no enforced rule of this access implies. Rules are
    /// compared as text, so one that was rewritten with the same meaning is listed too.
    pub fn find_relaxed_rules(&self, old: &Self) -> Vec<BoundRule> {
        listing::find_relaxed_rules(old.list_rules(), &self.list_rules())
    }

    /// Returns whether anything can be denied. If so, what cannot be inspected is refused.
    pub fn is_restrictive(&self) -> bool {
        self.has_authorizer || self.rules.is_restrictive
    }

    /// Returns whether the verdict on some call can depend on its arguments.
    pub(crate) fn reads_arguments(&self) -> bool {
        self.has_authorizer || self.rules.reads_arguments
    }

    /// Returns whether an enforced argument, file, shell or web rule applies to calls of a tool.
    pub(crate) fn has_call_rules(&self, identity: &ToolIdentity) -> bool {
        let subject = Subject::for_definition(identity, &self.policy.client_tools);
        self.get_checker().has_call_rules(&subject)
    }

    /// Checks the definition `tool`.
    pub(crate) fn authorize_tool<T>(
        &self,
        identity: &ToolIdentity,
        tool: T,
    ) -> (Verdict, Option<Granted<T>>) {
        let outcome = self.check_enforced(|checker| {
            checker.check_tool(&Subject::for_definition(identity, &self.policy.client_tools))
        });
        match outcome {
            Ok(verdict) => (verdict, Some(Granted(tool))),
            Err(denial) => (denial.verdict, None),
        }
    }

    /// Checks `call`, whose `arguments` are JSON text, for release without changes.
    pub(crate) fn authorize_call<T>(
        &self,
        identity: &ToolIdentity,
        arguments: &str,
        call: T,
    ) -> Authorization<T> {
        // Such a tool needs no exact grant because `authorize_script_call` wraps its scripts.
        if identity.script_runtime.is_some() && self.is_restrictive() {
            let denial = Denial::for_tool(Verdict::Script("this reply cannot be rewritten"), None);
            let result = Err(denial.format_explanation(&identity.name));
            return Authorization { verdict: denial.verdict, would_deny: None, result };
        }
        self.authorize_outer_call(identity, arguments, call)
    }

    /// Checks `call`, but not the calls in a script that it contains.
    fn authorize_outer_call<T>(
        &self,
        identity: &ToolIdentity,
        arguments: &str,
        call: T,
    ) -> Authorization<T> {
        // Providers send empty text for a call without arguments.
        let arguments = if arguments.trim_ascii().is_empty() { "{}" } else { arguments };
        let build_subject = || Subject::for_call(identity, &self.policy.client_tools, arguments);
        match self.check_enforced(|checker| checker.check_call(&build_subject(), arguments)) {
            Ok(verdict) => {
                let would_deny = self.rules.with_unenforced.as_ref().and_then(|rule_sets| {
                    let checker = Checker { rule_sets, ..self.get_checker() };
                    Some(checker.check_call(&build_subject(), arguments).err()?.verdict)
                });
                Authorization { verdict, would_deny, result: Ok(Granted(call)) }
            }
            Err(denial) => Authorization {
                result: Err(denial.format_explanation(
                    identity.called_member.as_deref().unwrap_or(&identity.name),
                )),
                verdict: denial.verdict,
                would_deny: None,
            },
        }
    }

    /// Returns whether the operator lets the route `path` pass uninspected.
    pub(crate) fn is_route_exempt(&self, path: &str) -> bool {
        self.policy.exempt_routes.iter().any(|route| route.matches(path))
    }

    /// Returns a digest that is equal only for accesses with equal verdicts on every definition.
    pub(crate) fn fingerprint(&self) -> Digest {
        if self.has_authorizer {
            return hash_parts([self.rules.fingerprint]);
        }
        self.rules.fingerprint
    }

    fn check_enforced<'a>(
        &'a self,
        check: impl FnOnce(Checker<'a>) -> Result<Verdict, Denial<'a>>,
    ) -> Result<Verdict, Denial<'a>> {
        if !self.is_restrictive() {
            return Ok(Verdict::Open);
        }
        if let Some(group) = &self.rules.undefined_group {
            return Err(Denial::for_tool(Verdict::UndefinedGroup(group.clone()), None));
        }
        check(self.get_checker())
    }

    fn get_checker(&self) -> Checker<'_> {
        Checker {
            policy: &self.policy,
            rule_sets: &self.rules.enforced,
            has_authorizer: self.has_authorizer,
        }
    }
}
