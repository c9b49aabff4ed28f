//! Decides whether an upstream error is retried. Only an error that the gateway caused is.

use http::StatusCode;
use tracing::warn;

use crate::Refusal;
use crate::audit::Style;
use crate::digest::{Digest, hash_parts};
use crate::engine::backend::{SearchSupport, UsageReporting};
use crate::engine::context::RequestContext;
use crate::engine::journal::JournalState;
use crate::engine::record::RetryOverrides;
use crate::engine::reply::Enforcement;
use crate::engine::upstream_request::UpstreamRequestBuilder;
use crate::escape::escape_truncated;
use crate::json::Object;
use crate::protocol::UpstreamErrorKind;
use crate::protocol::types::RoundSupport;

pub(super) struct RetryPolicy {
    overrides: RetryOverrides,
    /// What earlier requests showed about the server.
    known_search_support: Option<SearchSupport>,
    has_retried_reasoning: bool,
    /// This exchange fell back from the provider's search, and no reply has confirmed that yet.
    has_unconfirmed_fallback: bool,
    /// What earlier streams showed about the server, if the client does not ask for usage.
    usage_reporting: Option<UsageReporting>,
}

/// The upstream request that failed.
pub(super) struct Attempt<'a> {
    pub(super) context: &'a RequestContext,
    pub(super) journal: &'a JournalState,
    pub(super) builder: &'a UpstreamRequestBuilder,
    pub(super) enforcement: Enforcement,
    pub(super) hidden_round_count: usize,
    /// The upstream request's body differed from the client's.
    pub(super) is_modified: bool,
}

pub(super) enum RetryDecision {
    /// Build the request again with the new overrides.
    Retry,
    Refuse(Refusal),
    /// The client receives the upstream's error.
    Forward,
}

impl RetryPolicy {
    pub(super) fn new(context: &RequestContext, journal: &JournalState) -> Self {
        let mut known_search_support = None;
        if context.request.spec.supports_tool_search {
            known_search_support =
                context.engine.backends.get(&hash_backend(context), context.received_at);
        }
        let mut usage_reporting = None;
        if context.request.options.omits_usage_option {
            usage_reporting =
                context.engine.usage_reporting.get(&hash_backend(context), context.received_at);
        }
        let mut overrides = journal.get_overrides();
        // A running conversation keeps its style until one of its own requests fails.
        if journal.is_empty() && known_search_support == Some(SearchSupport::Unsupported) {
            overrides.tool_search_disabled = true;
        }
        Self {
            overrides,
            known_search_support,
            has_retried_reasoning: false,
            has_unconfirmed_fallback: false,
            usage_reporting,
        }
    }

    pub(super) fn overrides(&self) -> RetryOverrides {
        self.overrides
    }

    pub(super) fn is_search_known_to_work(&self) -> bool {
        self.known_search_support == Some(SearchSupport::Supported)
    }

    /// Whether the next request asks for usage. Strict servers reject that option but always report
    /// usage, so it is added only after a stream without usage.
    pub(super) fn requests_usage(
        &self,
        context: &RequestContext,
        enforcement: Enforcement,
    ) -> bool {
        self.usage_reporting == Some(UsageReporting::OnRequest)
            && enforcement == Enforcement::Enforce
            && context.request.options.round_support != RoundSupport::Signed
    }

    /// Records that a complete stream reported no usage.
    pub(super) fn handle_missing_usage(&mut self, context: &RequestContext) {
        if context.request.options.omits_usage_option && self.usage_reporting.is_none() {
            self.record_usage_reporting(context, UsageReporting::OnRequest);
        }
    }

    fn record_usage_reporting(&mut self, context: &RequestContext, reporting: UsageReporting) {
        self.usage_reporting = Some(reporting);
        context.engine.usage_reporting.insert(
            hash_backend(context),
            reporting,
            context.received_at,
        );
    }

    pub(super) fn handle_upstream_error(
        &mut self,
        status: StatusCode,
        body: &str,
        attempt: &Attempt<'_>,
    ) -> RetryDecision {
        let is_rejection =
            matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY);
        if !is_rejection || attempt.context.is_dry_run() {
            return RetryDecision::Forward;
        }
        let uses_provider_search =
            matches!(attempt.builder.resolver.plan.style, Style::Hosted | Style::Native);
        match UpstreamErrorKind::from_body(body) {
            Some(UpstreamErrorKind::Reasoning)
                if !self.has_retried_reasoning
                    && may_have_invalidated_reasoning(attempt)
                    && !has_client_detached_reasoning(attempt, body) =>
            {
                self.drop_reasoning(attempt);
                RetryDecision::Retry
            }
            Some(UpstreamErrorKind::ToolSearchUnsupported)
                if uses_provider_search && attempt.hidden_round_count == 0 =>
            {
                self.disable_tool_search(attempt.context);
                RetryDecision::Retry
            }
            Some(UpstreamErrorKind::UsageOptionUnsupported)
                if self.requests_usage(attempt.context, attempt.enforcement) =>
            {
                self.record_usage_reporting(attempt.context, UsageReporting::Unavailable);
                RetryDecision::Retry
            }
            Some(kind) if may_have_invalidated_stored_turns(attempt, kind) => {
                RetryDecision::Refuse(Refusal::previous_response_not_found())
            }
            _ => RetryDecision::Forward,
        }
    }

    /// Falls back to the gateway's search, because the server rejects or ignores the provider's.
    pub(super) fn disable_tool_search(&mut self, context: &RequestContext) {
        let model = escape_truncated(&context.request.options.model);
        warn!(
            model,
            "the server does not support the provider's tool search; the gateway searches instead"
        );
        self.overrides.tool_search_disabled = true;
        // A token count can be rejected by a server whose model calls accept the search tool.
        self.has_unconfirmed_fallback = context.allows_hidden_rounds();
    }

    /// Remembers a fallback that has worked, so that new conversations start with it.
    pub(super) fn handle_success_status(&mut self, context: &RequestContext) {
        if std::mem::take(&mut self.has_unconfirmed_fallback) {
            self.record_search_support(context, SearchSupport::Unsupported);
        }
    }

    pub(super) fn record_search_support(
        &mut self,
        context: &RequestContext,
        support: SearchSupport,
    ) {
        self.known_search_support = Some(support);
        context.engine.backends.insert(hash_backend(context), support, context.received_at);
    }

    fn drop_reasoning(&mut self, attempt: &Attempt<'_>) {
        let request = &attempt.context.request;
        let model = escape_truncated(&request.options.model);
        warn!(
            model,
            "the provider rejected earlier reasoning after a journal miss or a change of tools; \
             retrying without it"
        );
        let drop_block = Object::parse(&request.params_json)
            .and_then(|params| request.protocol.enable_drop_block(&params, &request.endpoint));
        let supports_drop_block =
            attempt.builder.capabilities.binds_reasoning && matches!(drop_block, Ok(Some(_)));
        if supports_drop_block && !self.overrides.drop_block_enabled {
            self.overrides.drop_block_enabled = true;
        } else {
            let current_turn_count = usize::from(attempt.hidden_round_count > 0);
            self.overrides.stripped_turn_count = attempt.journal.turns.len() + current_turn_count;
        }
        self.has_retried_reasoning = true;
    }
}

/// Identifies a model at a server for one caller, whose errors must not affect other callers.
fn hash_backend(context: &RequestContext) -> Digest {
    let caller = &context.caller;
    hash_parts([
        &caller.principal,
        caller.upstream_host.as_bytes(),
        context.request.options.model.as_bytes(),
    ])
}

/// Whether the gateway may have shown the provider another prefix before this conversation's
/// reasoning than it shows now.
fn may_have_invalidated_reasoning(attempt: &Attempt<'_>) -> bool {
    let Attempt { context, journal, builder, .. } = *attempt;
    let current_settings = &builder.resolver.plan.encoded_settings;
    let has_changed_settings = (journal.iter_entries())
        .filter_map(|entry| entry.encoded_settings.as_ref())
        .any(|settings| settings != current_settings);
    if has_changed_settings
        || builder.history.has_diverged()
        || !builder.history.loaded.declared.is_empty()
    {
        return true;
    }
    if context.request.options.has_reasoning_error_policy {
        return false;
    }
    // Where reasoning is bound to the prefix, every turn with reasoning has an entry. On other
    // models a turn without an entry is normal, so it counts only if the request was changed.
    let turns = context.request.history.iter_items().filter(|(_, entry)| entry.is_from_model);
    let mut turns_without_entry = turns.zip(&journal.turns).filter(|(_, record)| record.is_none());
    if builder.capabilities.binds_reasoning {
        attempt.enforcement == Enforcement::Enforce
            && turns_without_entry.any(|((_, turn), _)| turn.has_reasoning)
    } else {
        attempt.is_modified && turns_without_entry.next().is_some()
    }
}

/// Whether the error `body` is about reasoning that is invalid in the client's own history.
fn has_client_detached_reasoning(attempt: &Attempt<'_>, body: &str) -> bool {
    let request = &attempt.context.request;
    let mut turns = request.iter_history().filter(|(_, entry)| entry.has_reasoning);
    turns.any(|(span, _)| {
        let items = request.split_history_items(span).unwrap_or_default();
        request.protocol.blames_detached_reasoning(body, &items)
    })
}

/// Whether the gateway may be why turns that the provider stores do not fit this request. No retry
/// can repair those.
fn may_have_invalidated_stored_turns(attempt: &Attempt<'_>, kind: UpstreamErrorKind) -> bool {
    if attempt.context.request.options.previous_response_id.is_none() {
        return false;
    }
    match &attempt.journal.previous_response {
        None => attempt.enforcement == Enforcement::Enforce,
        Some(_) if kind == UpstreamErrorKind::UnpairedCall => false,
        Some(entry) => {
            entry.style != Style::Eager || attempt.builder.resolver.plan.style != Style::Eager
        }
    }
}
