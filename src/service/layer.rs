//! The tower layer, and the handle that reconfigures it.

use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::Method;

use super::hooks::{Authorizer, GrantSource};
use super::identity::hash_account;
use super::state::SharedState;
use super::tool_gate::ToolGate;
use crate::access::{Account, Policy};
use crate::audit::Observer;
use crate::engine::{
    Admission, Caller, Engine, ParseBudget, RequestContext, RequestHead, ResolvedSettings, Rewrite,
    ToolFate, admit_request, check_request_size, list_tool_fates,
};
use crate::search::Ranker;
use crate::store::{SealedStore, Store};
use crate::{Refusal, Settings};

/// Defers tools, answers tool search and enforces grants.
///
/// Clones share their policy, caches and journal, also after a `with_` method has changed one of
/// them. See the [crate's documentation](crate) for an example.
#[derive(Clone)]
pub struct ToolGateLayer {
    state: SharedState,
}

/// Changes the settings and the policy of a running layer.
///
/// A new policy reaches every layer that was derived from the same [`ToolGateLayer::new`], so a
/// revocation cannot miss one. New settings reach the layers that have not been given their own.
#[derive(Clone)]
pub struct Handle {
    policy: Arc<ArcSwap<Policy>>,
    settings: Arc<ArcSwap<ResolvedSettings>>,
    engine: Arc<Engine>,
}

impl ToolGateLayer {
    /// A layer with default settings and a journal in memory.
    pub fn new(policy: impl Into<Arc<Policy>>) -> Self {
        Self { state: SharedState::new(policy.into()) }
    }

    /// Uses these settings. Earlier clones and their handles keep their own.
    #[must_use]
    pub fn with_settings(mut self, settings: Settings) -> Self {
        self.state.engine.resize_caches(settings.limits.cache_bytes);
        self.state.settings =
            Arc::new(ArcSwap::from_pointee(ResolvedSettings::new(Arc::new(settings))));
        self
    }

    /// Keeps the journal in `store`, which receives only encrypted records. Replicas that serve the
    /// same conversations must share a store.
    #[must_use]
    pub fn with_store(mut self, store: impl Store) -> Self {
        self.state.store = SealedStore::wrap_if_needed(store);
        self
    }

    /// Sends audit records to `observer`.
    #[must_use]
    pub fn with_observer(mut self, observer: impl Observer) -> Self {
        self.state.observer = Some(Arc::new(observer));
        self
    }

    /// Has `ranker` answer `ToolSearch` in place of the built-in word match.
    #[must_use]
    pub fn with_ranker(mut self, ranker: impl Ranker) -> Self {
        let cache_bytes = self.state.settings.load().values.limits.cache_bytes;
        self.state.engine = Arc::new(Engine::new(Some(Arc::new(ranker)), cache_bytes));
        self
    }

    /// Takes each request's grants from `source`, instead of from the policy's accounts.
    #[must_use]
    pub fn with_grants(mut self, source: impl GrantSource) -> Self {
        self.state.grant_source = Some(Arc::new(source));
        self
    }

    /// Asks `authorizer` about each call that the policy allows.
    #[must_use]
    pub fn with_authorizer(mut self, authorizer: impl Authorizer) -> Self {
        self.state.authorizer = Some(Arc::new(authorizer));
        self
    }

    /// Answers every WebSocket or tunnel request with status 426, whatever the policy. This is for
    /// a host that cannot carry an upgraded connection.
    #[must_use]
    pub fn with_upgrades_refused(mut self) -> Self {
        self.state.refuses_upgrades = true;
        self
    }

    /// Has `runner` run code mode's scripts, which otherwise run on threads of this process.
    #[cfg(feature = "code-mode")]
    #[must_use]
    pub fn with_script_runner(mut self, runner: impl crate::script::Runner) -> Self {
        self.state.script_runner = crate::engine::ScriptRunner::new(runner);
        self
    }

    /// A handle on the settings and the policy of this layer and its services.
    pub fn handle(&self) -> Handle {
        Handle {
            policy: Arc::clone(&self.state.policy),
            settings: Arc::clone(&self.state.settings),
            engine: Arc::clone(&self.state.engine),
        }
    }

    /// Frees the cached copies of conversation text, for example while the host is idle. No result
    /// changes, and each conversation's next request parses its history again.
    pub fn clear_conversation_caches(&self) {
        self.state.engine.clear_conversation_caches();
        self.state.store.clear_cache();
    }

    /// What would go upstream if `account` posted `body` to `path` and the journal were empty.
    ///
    /// It does no I/O. Grants come from the policy's accounts, and `dry_run` has no effect.
    ///
    /// ```
    /// use tower_toolgate::{Policy, ToolGateLayer};
    ///
    /// let layer = ToolGateLayer::new(Policy::allow_all().deny(["drop_*"]));
    /// let body = r#"{"messages":[],"tools":[{"name":"read_row"},{"name":"drop_table"}]}"#;
    /// let rewrite = layer.rewrite("/v1/messages", None, body.into())?;
    /// assert_eq!(rewrite.body(), r#"{"messages":[],"tools":[{"name":"read_row"}]}"#);
    /// # Ok::<(), tower_toolgate::Refusal>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The refusal that the service would answer this request with.
    pub fn rewrite(
        &self,
        path: &str,
        account: Option<&str>,
        body: Bytes,
    ) -> Result<Rewrite, Refusal> {
        match self.parse_request(path, account, body.clone())? {
            Some(context) => Rewrite::new(&context),
            None => Ok(Rewrite::unmodified(body)),
        }
    }

    /// The fate of each tool that `body` defines, as in [`Rewrite::tools`]. Unlike
    /// [`Self::rewrite`], this succeeds for a request that is refused because of a denied tool.
    ///
    /// # Errors
    ///
    /// A refusal if the account is unknown, the route is closed or `body` is invalid.
    pub fn explain(
        &self,
        path: &str,
        account: Option<&str>,
        body: Bytes,
    ) -> Result<Vec<ToolFate>, Refusal> {
        self.parse_request(path, account, body)?.as_deref().map_or(Ok(Vec::new()), list_tool_fates)
    }

    /// Admits and parses a `POST` as the service does. Returns `None` if it passes uninspected.
    fn parse_request(
        &self,
        path: &str,
        account: Option<&str>,
        body: Bytes,
    ) -> Result<Option<Box<RequestContext>>, Refusal> {
        let settings = self.state.settings.load_full();
        let account = account.map(Account::new);
        let access = self.state.resolve_access(account.as_ref(), None)?;
        let head = RequestHead {
            method: &Method::POST,
            path_and_query: path,
            has_body: true,
            is_upgrade: false,
            api: None,
        };
        let endpoint = match admit_request(&head, &head.classify_route(), &access)? {
            Admission::PassThrough | Admission::InspectStoredReply { .. } => return Ok(None),
            Admission::Inspect(endpoint) => endpoint,
        };
        check_request_size(body.len(), &settings.values.limits)?;
        let caller = Caller {
            access,
            principal: account.as_ref().map_or_default(hash_account),
            upstream_host: String::new(),
            capabilities: None,
            tool_groups: None,
            has_signed_body: false,
            needs_ownership: false,
        };
        RequestContext::new(
            Arc::clone(&self.state.engine),
            settings,
            caller,
            endpoint,
            body,
            &ParseBudget::without_limit(),
        )
    }
}

impl<S> tower::Layer<S> for ToolGateLayer {
    type Service = ToolGate<S>;

    fn layer(&self, inner: S) -> ToolGate<S> {
        ToolGate::with_state(inner, self.state.clone())
    }
}

impl Handle {
    /// Replaces both. Grants hold from the next request, and how tools are offered from the next
    /// conversation. No request sees the new settings with the old policy.
    pub fn set(&self, settings: Settings, policy: impl Into<Arc<Policy>>) {
        self.set_policy(policy);
        self.set_settings(settings);
    }

    /// Replaces the policy.
    pub fn set_policy(&self, policy: impl Into<Arc<Policy>>) {
        self.policy.store(policy.into());
    }

    /// Replaces the settings.
    pub fn set_settings(&self, settings: Settings) {
        self.engine.resize_caches(settings.limits.cache_bytes);
        self.settings.store(Arc::new(ResolvedSettings::new(Arc::new(settings))));
    }
}

impl fmt::Debug for ToolGateLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ToolGateLayer").field(&self.handle()).finish()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("policy", &self.policy)
            .field("settings", &self.settings.load().values)
            .finish_non_exhaustive()
    }
}
