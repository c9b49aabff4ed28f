//! The inputs of one request, and the caches that all requests share.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::backend::{BackendCache, SearchSupport, UsageReporting};
use super::journal::{EntryCache, JournalKeys};
use super::ownership::OwnershipCheck;
use super::plan::planner::{Planner, ResolvedSettings};
use super::request::{ParseBudget, ParseCaches, ParsedRequest};
use crate::access::Access;
use crate::digest::Digest;
use crate::json::{self, Object};
use crate::protocol::route::{Endpoint, Operation};
use crate::protocol::types::{RequestShape, RoundSupport};
use crate::protocol::{classify_request, get_protocol};
use crate::search::Ranker;
use crate::settings::{Capabilities, Limits, ToolGroups};
use crate::{ErrorCode, Refusal};

/// The state that requests share. All of it can be rebuilt, and none of it grants anything.
pub(crate) struct Engine {
    parse_caches: ParseCaches,
    pub(super) planner: Planner,
    pub(super) journal_entries: EntryCache,
    pub(super) backends: BackendCache<SearchSupport>,
    pub(super) usage_reporting: BackendCache<UsageReporting>,
}

/// The caller and the destination of a request.
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub(crate) access: Access,
    /// The digest of the account or the credential. No state is shared between principals.
    pub(crate) principal: Digest,
    /// The host in the request's URI or `Host` header, or an empty string.
    pub(crate) upstream_host: String,
    /// The capabilities that the host gives for this request's model.
    pub(crate) capabilities: Option<Capabilities>,
    pub(crate) tool_groups: Option<ToolGroups>,
    /// The client signed the body, so the body cannot change.
    pub(crate) has_signed_body: bool,
    /// Other accounts can use the same provider key, so stored objects need owner records.
    pub(crate) needs_ownership: bool,
}

/// Everything about a request that is fixed once its body has been parsed.
pub(crate) struct RequestContext {
    pub(super) engine: Arc<Engine>,
    pub(super) settings: Arc<ResolvedSettings>,
    pub(super) caller: Caller,
    pub(super) request: ParsedRequest,
    pub(crate) received_at: Instant,
}

impl Engine {
    pub(crate) fn new(ranker: Option<Arc<dyn Ranker>>, cache_bytes: usize) -> Self {
        let engine = Self {
            parse_caches: ParseCaches::new(),
            planner: Planner::new(ranker),
            journal_entries: EntryCache::new(1),
            backends: BackendCache::new(),
            usage_reporting: BackendCache::new(),
        };
        engine.resize_caches(cache_bytes);
        engine
    }

    pub(crate) fn clear_conversation_caches(&self) {
        self.parse_caches.clear_histories();
        self.journal_entries.clear();
    }

    /// Divides `cache_bytes` among the caches.
    pub(crate) fn resize_caches(&self, cache_bytes: usize) {
        self.parse_caches.resize(cache_bytes);
        self.planner.resize(cache_bytes);
        self.journal_entries.resize(cache_bytes / 16);
    }
}

impl RequestContext {
    /// Parses `body` as a request to `endpoint`. Returns `None` if it has another format than the
    /// endpoint's API and passes uninspected.
    pub(crate) fn new(
        engine: Arc<Engine>,
        settings: Arc<ResolvedSettings>,
        caller: Caller,
        endpoint: Endpoint,
        body: Bytes,
        budget: &ParseBudget,
    ) -> Result<Option<Box<Self>>, Refusal> {
        let received_at = Instant::now();
        let limits = &settings.values.limits;
        let caches = &engine.parse_caches;
        let parsed = ParsedRequest::parse(
            caches,
            endpoint.clone(),
            body.clone(),
            &caller.principal,
            limits,
            budget,
        );
        // An uninspected body could also name another account's stored reply.
        let needs_inspection = caller.access.is_restrictive()
            || (caller.needs_ownership && get_protocol(endpoint.api).spec().stores_replies);
        let shape = match &parsed {
            Ok(request) => request.options.shape,
            Err(refusal)
                if refusal.error_code() == ErrorCode::InvalidRequest && !needs_inspection =>
            {
                classify_unparsed_body(&body, &endpoint)
            }
            Err(_) => RequestShape::Recognized,
        };
        if shape == RequestShape::Foreign && needs_inspection {
            let message = "the request body does not have the format of this route's API, so the \
                           gateway cannot check its tools; send it to the route of its own API";
            return Err(Refusal::new(ErrorCode::RouteNotInspected, message));
        }
        if shape != RequestShape::Recognized {
            return Ok(None);
        }
        let mut request = parsed?;
        if caller.has_signed_body {
            request.mark_signed();
        }
        Ok(Some(Box::new(Self { engine, settings, caller, request, received_at })))
    }

    /// The context for fetching the stored reply `id`. Such a request declares no tools, so each
    /// call in the reply is authorized by its name.
    pub(crate) fn for_stored_reply(
        engine: Arc<Engine>,
        settings: Arc<ResolvedSettings>,
        caller: Caller,
        endpoint: Endpoint,
        id: String,
    ) -> Result<Box<Self>, Refusal> {
        let body = Bytes::from_static(b"{}");
        let limits = &settings.values.limits;
        let mut request = ParsedRequest::parse(
            &engine.parse_caches,
            endpoint,
            body,
            &caller.principal,
            limits,
            &ParseBudget::without_limit(),
        )?;
        if caller.has_signed_body {
            request.mark_signed();
        }
        request.original_body = Bytes::new();
        request.options.previous_response_id = Some(id);
        Ok(Box::new(Self { engine, settings, caller, request, received_at: Instant::now() }))
    }

    /// Leaves the tool list out of planning. Only a dry run can do so, since it sends the client's
    /// body whatever the plan.
    pub(crate) fn ignore_tools_in_dry_run(&mut self) {
        if self.is_dry_run() {
            self.request.tools = Default::default();
        }
    }

    /// The check that the caller owns the stored objects that the request's body names.
    pub(crate) fn build_ownership_check(&self) -> Result<OwnershipCheck, Refusal> {
        if !self.caller.needs_ownership || self.is_fetch() {
            return Ok(OwnershipCheck::default());
        }
        Ok(OwnershipCheck::for_request(&self.caller.principal, &self.request)?)
    }

    /// The keys to look up in the journal store before the exchange starts.
    pub(crate) fn derive_journal_keys(&self) -> JournalKeys {
        if self.is_dry_run() || self.request.options.round_support != RoundSupport::Multiple {
            return JournalKeys::default();
        }
        JournalKeys::new(&self.request, &self.caller.principal)
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.settings.values.limits
    }

    pub(super) fn is_fetch(&self) -> bool {
        self.request.endpoint.operation == Operation::Fetch
    }

    /// Whether the ids in the reply need owner records.
    pub(super) fn records_ownership(&self) -> bool {
        self.caller.needs_ownership && self.request.options.is_stored && !self.is_fetch()
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.settings.values.dry_run
    }

    /// Whether the provider can be asked again within this request.
    pub(super) fn allows_hidden_rounds(&self) -> bool {
        self.request.options.round_support == RoundSupport::Multiple
            && self.request.endpoint.operation == Operation::Generate
    }
}

/// Classifies a `body` that the adapter of `endpoint` rejected. Invalid JSON counts as recognized,
/// so that the client receives the adapter's error.
fn classify_unparsed_body(body: &[u8], endpoint: &Endpoint) -> RequestShape {
    let spec = get_protocol(endpoint.api).spec();
    let body = json::decode_utf8(body).and_then(Object::parse);
    body.map_or(RequestShape::Recognized, |body| classify_request(&body, &spec, endpoint))
}
