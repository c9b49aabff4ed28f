//! Takes a request from its arrival to the start of its exchange.

use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use http::request::Parts;
use http_body::Body as _;

use super::driver::Driver;
use super::guard::RequestGuard;
use super::headers::{build_refusal_response, is_compressed, is_upgrade};
use super::identity::{build_caller, hash_principal, look_up_access, needs_ownership};
use super::ownership::{create_object, verify_ownership};
use super::planning::{parse_within_budget, start_exchange};
use super::request_body::read_body;
use super::state::SharedState;
use super::upstream::{InnerService, Upstream, UpstreamResult};
use crate::access::{Access, Grants, Policy};
use crate::audit::Outcome;
use crate::engine::{
    Admission, Exchange, OwnershipCheck, ParseBudget, RequestContext, RequestHead,
    ResolvedSettings, StorageAccess, Thread, admit_request, admit_storage_access,
};
use crate::protocol::route::Route;
use crate::settings::Limits;
use crate::{Body, ErrorCode, Refusal, Settings};

/// How an admitted request continues.
enum Dispatch {
    Exchange(Box<Exchange>),
    PassThrough,
    /// It passes, and the caller becomes the owner of the stored object that it creates.
    CreateObject,
}

/// The checks that can refuse a request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Checks {
    All,
    /// Only those that keep accounts apart. The tools are not checked.
    OwnershipOnly,
}

pub(super) async fn handle_request<S: InnerService>(
    state: Arc<SharedState>,
    mut upstream: Upstream<S>,
    request: Request<Body>,
) -> UpstreamResult<S> {
    let (head, mut body) = request.into_parts();
    let head = Arc::new(head);
    let settings = resolve_settings(&state, &head);
    let mut guard = RequestGuard::new(state, &head, &settings.values);
    let result = inspect_request(&mut guard, &settings, &head, &mut body, Checks::All).await;
    let dispatch = match result {
        Ok(dispatch) => dispatch,
        Err(refusal) => {
            guard.audit.record_refusal(&refusal);
            let is_unsupported = guard.state.refuses_upgrades && is_upgrade(&head);
            if !settings.values.dry_run || applies_in_dry_run(&refusal) || is_unsupported {
                return Ok(build_refusal_response(&head, refusal));
            }
            match Box::pin(waive_refusal(&mut guard, &settings, &head, &mut body)).await {
                Ok(dispatch) => dispatch,
                Err(refusal) => return Ok(build_refusal_response(&head, refusal)),
            }
        }
    };
    match dispatch {
        Dispatch::Exchange(exchange) => {
            Driver::new(exchange, guard, upstream, head, &settings.values)
                .run_until_response()
                .await
        }
        Dispatch::PassThrough => {
            guard.audit.record_outcome(Outcome::NotInspected);
            upstream.send_request(Request::from_parts(Arc::unwrap_or_clone(head), body)).await
        }
        Dispatch::CreateObject => {
            guard.audit.record_outcome(Outcome::NotInspected);
            let limits = &settings.values.limits;
            create_object(&mut upstream, &head, body, &*guard.state.store, limits).await
        }
    }
}

/// A dry run forwards what it would have refused, unless the body is lost or the request could
/// reach another account's data.
fn applies_in_dry_run(refusal: &Refusal) -> bool {
    use ErrorCode::*;
    let is_body_lost = matches!(refusal.error_code(), UnreadBody | RequestTooLarge | Overloaded);
    is_body_lost || matches!(refusal.error_code(), NotOwner | SharedKey | PreviousResponseNotFound)
}

/// Admits a request that a dry run forwards despite a refusal, which `guard` has recorded.
///
/// That refusal can precede the ownership checks, and it prevents the reply's owner records. So a
/// request that can name a stored object is inspected again, without the policy.
async fn waive_refusal(
    guard: &mut RequestGuard,
    settings: &Arc<ResolvedSettings>,
    head: &Parts,
    body: &mut Body,
) -> Result<Dispatch, Refusal> {
    let mut audited_guard = guard.split_off_audit();
    if !needs_ownership(head, &settings.values) || !build_request_head(head, body).can_use_storage()
    {
        return Ok(Dispatch::PassThrough);
    }
    let result = inspect_request(guard, settings, head, body, Checks::OwnershipOnly).await;
    result.inspect_err(|refusal| audited_guard.audit.record_refusal(refusal))
}

fn build_request_head<'a>(head: &'a Parts, body: &Body) -> RequestHead<'a> {
    RequestHead {
        method: &head.method,
        path_and_query: head.uri.path_and_query().map_or("/", |path| path.as_str()),
        has_body: !body.is_end_stream(),
        is_upgrade: is_upgrade(head),
        api: head.extensions.get().copied(),
    }
}

/// The request's own settings if the host added them as an extension, or else the layer's.
fn resolve_settings(state: &SharedState, head: &Parts) -> Arc<ResolvedSettings> {
    let shared_settings = head.extensions.get::<Arc<Settings>>().cloned();
    match shared_settings.or_else(|| head.extensions.get::<Settings>().cloned().map(Arc::new)) {
        Some(settings) => Arc::new(ResolvedSettings::new(settings)),
        None => state.settings.load_full(),
    }
}

/// Admits the request, and starts its exchange if it is inspected. After `body` has been read, it
/// is replaced by a copy that can still be sent.
async fn inspect_request(
    guard: &mut RequestGuard,
    settings: &Arc<ResolvedSettings>,
    head: &Parts,
    body: &mut Body,
    checks: Checks,
) -> Result<Dispatch, Refusal> {
    let limits = &settings.values.limits;
    let request_head = build_request_head(head, body);
    if request_head.is_upgrade && guard.state.refuses_upgrades {
        return Err(Refusal::upgrade_refused());
    }
    let route = request_head.classify_route();
    // A grant source is asked only about requests that can carry tools.
    let is_tool_free = route == Route::ToolFree && !request_head.is_upgrade;
    let access = if checks == Checks::OwnershipOnly {
        Access::for_caller(Arc::new(Policy::allow_all()), None, None)?
    } else if is_tool_free && guard.state.grant_source.is_some() {
        guard.state.resolve_access(head.extensions.get(), Some(Arc::new(Grants::all())))?
    } else {
        look_up_access(&guard.state, head, limits).await?
    };
    let mut storage_access = StorageAccess::Unrestricted;
    if needs_ownership(head, &settings.values) {
        storage_access =
            admit_storage_access(&request_head, &route, &access, head.extensions.get().copied())?;
    }
    if let StorageAccess::RequireOwner(id) = &storage_access {
        let check = OwnershipCheck::for_object(&hash_principal(head), id);
        verify_ownership(&*guard.state.store, &check, limits).await?;
    }

    let admission = admit_request(&request_head, &route, &access)?;
    let names_stored_object = !matches!(storage_access, StorageAccess::Unrestricted);
    if names_stored_object && matches!(admission, Admission::PassThrough) && request_head.has_body {
        let bytes = buffer_body(head, body, guard, limits).await?;
        let check = OwnershipCheck::for_object_body(&hash_principal(head), &bytes)?;
        verify_ownership(&*guard.state.store, &check, limits).await?;
    }
    let engine = Arc::clone(&guard.state.engine);
    let caller = build_caller(access, head, &settings.values);
    let endpoint = match (admission, storage_access) {
        (Admission::PassThrough, StorageAccess::RecordOwner) => return Ok(Dispatch::CreateObject),
        (Admission::PassThrough, _) => return Ok(Dispatch::PassThrough),
        (Admission::InspectStoredReply { endpoint, id }, _) => {
            guard.audit.record_mut().api = Some(endpoint.api);
            let context = RequestContext::for_stored_reply(
                engine,
                Arc::clone(settings),
                caller,
                endpoint,
                id,
            )?;
            let exchange = start_exchange(guard, context, Thread::AsyncWorker, limits).await?;
            return Ok(Dispatch::Exchange(exchange));
        }
        (Admission::Inspect(endpoint), _) => endpoint,
    };
    guard.audit.record_mut().api = Some(endpoint.api);
    let bytes = buffer_body(head, body, guard, limits).await?;
    let body_bytes = bytes.len();
    let request_settings = Arc::clone(settings);
    let parse_request = move |budget: &ParseBudget| {
        let (engine, settings) = (Arc::clone(&engine), Arc::clone(&request_settings));
        RequestContext::new(
            engine,
            settings,
            caller.clone(),
            endpoint.clone(),
            bytes.clone(),
            budget,
        )
    };
    let (Some(mut context), thread) = parse_within_budget(body_bytes, parse_request).await? else {
        return Ok(Dispatch::PassThrough);
    };
    if checks == Checks::OwnershipOnly {
        context.ignore_tools_in_dry_run();
    }
    Ok(Dispatch::Exchange(start_exchange(guard, context, thread, limits).await?))
}

/// Reads all of `body`, and leaves a copy in its place for the upstream.
async fn buffer_body(
    head: &Parts,
    body: &mut Body,
    guard: &mut RequestGuard,
    limits: &Limits,
) -> Result<Bytes, Refusal> {
    if is_compressed(&head.headers) {
        let message = "the request has a `Content-Encoding` that the gateway does not decode; send it uncompressed";
        return Err(Refusal::new(ErrorCode::UnsupportedEncoding, message));
    }
    let bytes = read_body(body, guard, limits).await?;
    *body = bytes.clone().into();
    guard.audit.record_mut().request_bytes = bytes.len();
    Ok(bytes)
}
