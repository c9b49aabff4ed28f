//! What the services of one layer share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use arc_swap::ArcSwap;

use super::hooks::{Authorizer, GrantSource};
use crate::access::{Access, Account, Grants, Policy};
use crate::audit::Observer;
use crate::engine::{Engine, ResolvedSettings, ScriptRunner};
use crate::store::{MemoryStore, Store};
use crate::{Refusal, Settings};

#[derive(Clone)]
pub(super) struct SharedState {
    /// Shared by every layer that is derived from the same [`Self::new`].
    pub(super) policy: Arc<ArcSwap<Policy>>,
    pub(super) settings: Arc<ArcSwap<ResolvedSettings>>,
    pub(super) engine: Arc<Engine>,
    pub(super) store: Arc<dyn Store>,
    pub(super) observer: Option<Arc<dyn Observer>>,
    pub(super) grant_source: Option<Arc<dyn GrantSource>>,
    pub(super) authorizer: Option<Arc<dyn Authorizer>>,
    pub(super) script_runner: ScriptRunner,
    /// The host cannot carry an upgraded connection, so every upgrade is refused.
    pub(super) refuses_upgrades: bool,
    pub(super) request_count: Arc<AtomicU64>,
    /// The bytes that all requests in progress hold.
    pub(super) buffered_bytes: Arc<AtomicUsize>,
}

impl SharedState {
    pub(super) fn new(policy: Arc<Policy>) -> Self {
        let settings = Settings::default();
        Self {
            policy: Arc::new(ArcSwap::new(policy)),
            engine: Arc::new(Engine::new(None, settings.limits.cache_bytes)),
            settings: Arc::new(ArcSwap::from_pointee(ResolvedSettings::new(Arc::new(settings)))),
            store: Arc::new(MemoryStore::default()),
            observer: None,
            grant_source: None,
            authorizer: None,
            script_runner: ScriptRunner::default(),
            refuses_upgrades: false,
            request_count: Arc::default(),
            buffered_bytes: Arc::default(),
        }
    }

    /// The access of `account` under the current policy. `host_grants` come from the grant source.
    pub(super) fn resolve_access(
        &self,
        account: Option<&Account>,
        host_grants: Option<Arc<Grants>>,
    ) -> Result<Access, Refusal> {
        let access = Access::for_caller(self.policy.load_full(), account, host_grants)?;
        Ok(if self.authorizer.is_some() { access.with_authorizer() } else { access })
    }
}
