//! The identity of a caller.

use std::sync::Arc;

/// The caller's identity. The host authenticates a request, and adds this as an extension.
///
/// ```
/// use tower_toolgate::Account;
///
/// let by_key = Account::new("ci");
/// let by_token = Account::external("user-81").with_groups(["interns"]);
/// let by_proxy = Account::external("user-81").forwarded_by("proxy");
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Account {
    name: Arc<str>,
    principal_name: Arc<str>,
    groups: Vec<Arc<str>>,
    forwarder: Option<Arc<str>>,
    is_external: bool,
}

/// The policy defines accounts, and the request belongs to none of them.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("this gateway serves named accounts only, and the request belongs to none of them")]
pub struct UnknownAccount;

impl Account {
    /// Creates the account `name`. If the policy defines accounts, it must define this one.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        let name = name.into();
        Self {
            principal_name: Arc::clone(&name),
            name,
            groups: Vec::new(),
            forwarder: None,
            is_external: false,
        }
    }

    /// Creates an identity that the policy need not define, such as the subject of a token. If the
    /// policy has an account of this name, that account's rules apply.
    pub fn external(name: impl Into<Arc<str>>) -> Self {
        let account = Self::new(name);
        let principal_name = format!("\0external\0{}", account.name).into();
        Self { principal_name, is_external: true, ..account }
    }

    /// Adds the caller to groups. Names that the policy does not define are ignored.
    #[must_use]
    pub fn with_groups<T: Into<Arc<str>>>(mut self, names: impl IntoIterator<Item = T>) -> Self {
        self.groups.extend(names.into_iter().map(Into::into));
        self
    }

    /// Records that the policy's account `forwarder`, a gateway in front, named this caller. Every
    /// rule that binds the forwarder then binds the caller as well.
    #[must_use]
    pub fn forwarded_by(self, forwarder: impl Into<Arc<str>>) -> Self {
        let forwarder = forwarder.into();
        let principal_name = format!("\0forwarded\0{forwarder:?}{}", self.name).into();
        Self { principal_name, forwarder: Some(forwarder), ..self }
    }

    /// Returns the account's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Iterates over the groups that were added with [`Self::with_groups`].
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().map(|name| &**name)
    }

    /// Returns the name of the forwarding account.
    pub fn forwarder(&self) -> Option<&str> {
        self.forwarder.as_deref()
    }

    /// Returns the name for audit records.
    pub(crate) fn shared_name(&self) -> Arc<str> {
        Arc::clone(&self.name)
    }

    /// Returns the text that journal keys are derived from. It includes the source of the name, so
    /// that equal names from a key, a token and two forwarders share no state.
    pub(crate) fn principal_name(&self) -> &str {
        &self.principal_name
    }

    pub(super) fn is_external(&self) -> bool {
        self.is_external
    }
}
