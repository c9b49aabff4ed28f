//! Decides from a request's head whether the layer inspects, passes or refuses it.

use http::Method;

use super::ownership::ProviderKey;
use crate::access::Access;
use crate::protocol::get_protocol;
use crate::protocol::route::{Endpoint, Operation, Route, has_http_fallback, normalize_path};
use crate::protocol::stored_route::StoredRoute;
use crate::settings::{Api, Limits};
use crate::{ErrorCode, Refusal};

/// The properties of a request that admission depends on.
pub(crate) struct RequestHead<'a> {
    pub(crate) method: &'a Method,
    pub(crate) path_and_query: &'a str,
    pub(crate) has_body: bool,
    /// The client asks for a WebSocket or a tunnel.
    pub(crate) is_upgrade: bool,
    /// The API that the host says the path speaks.
    pub(crate) api: Option<Api>,
}

pub(crate) enum Admission {
    /// The request and its reply pass unchanged.
    PassThrough,
    /// The body is a model request for this endpoint.
    Inspect(Endpoint),
    /// The reply is the stored reply `id`, whose calls must be checked.
    InspectStoredReply { endpoint: Endpoint, id: String },
}

/// What keeping accounts apart requires of a request that has been admitted.
pub(crate) enum StorageAccess {
    Unrestricted,
    /// The caller must own the object with this id.
    RequireOwner(String),
    /// The reply has the id of a new object, which belongs to the caller.
    RecordOwner,
}

impl RequestHead<'_> {
    pub(crate) fn classify_route(&self) -> Route {
        match self.api {
            Some(api) if self.has_body => Route::Model(Endpoint::for_api(api, self.path_and_query)),
            _ => Route::from_request(self.method, self.path_and_query, self.has_body),
        }
    }

    /// Whether the path or the body can name or create an object that the provider stores.
    pub(crate) fn can_use_storage(&self) -> bool {
        let route = self.classify_route();
        matches!(&route, Route::Model(endpoint) if get_protocol(endpoint.api).spec().stores_replies)
            || StoredRoute::from_request(self.method, self.path_and_query, &route)
                != StoredRoute::Unrelated
    }

    fn normalize_path(&self) -> Option<String> {
        normalize_path(self.path_and_query.split('?').next().unwrap_or_default())
    }

    fn is_exempt(&self, access: &Access) -> bool {
        self.normalize_path().is_some_and(|path| access.is_route_exempt(&path))
    }
}

/// Admits the request with `head`, whose route is `route`, for a caller with `access`.
pub(crate) fn admit_request(
    head: &RequestHead<'_>,
    route: &Route,
    access: &Access,
) -> Result<Admission, Refusal> {
    if head.is_upgrade {
        return admit_upgrade(head, access);
    }
    match route {
        Route::Model(endpoint)
            if endpoint.operation == Operation::Cache
                && !access.allows_cached_content()
                && !head.is_exempt(access) =>
        {
            let message = "the policy closes `cachedContent`; have the operator allow it";
            Err(Refusal::new(ErrorCode::ToolDenied, message))
        }
        Route::Model(endpoint) => Ok(Admission::Inspect(endpoint.clone())),
        Route::Uninspectable(reason) if access.is_restrictive() && !head.is_exempt(access) => {
            if let StoredRoute::Object { id, fetch_endpoint: Some(endpoint) } =
                StoredRoute::from_request(head.method, head.path_and_query, route)
            {
                return Ok(Admission::InspectStoredReply { endpoint, id });
            }
            let message = format!(
                "{reason}; use a route that it checks, or have the operator exempt this one"
            );
            Err(Refusal::new(ErrorCode::RouteNotInspected, message))
        }
        Route::Uninspectable(_) | Route::ToolFree => Ok(Admission::PassThrough),
    }
}

/// Admits a request's access to the provider's storage, for a caller whose provider key can be
/// shared with other accounts.
pub(crate) fn admit_storage_access(
    head: &RequestHead<'_>,
    route: &Route,
    access: &Access,
    provider_key: Option<ProviderKey>,
) -> Result<StorageAccess, Refusal> {
    match StoredRoute::from_request(head.method, head.path_and_query, route) {
        StoredRoute::Create => Ok(StorageAccess::RecordOwner),
        StoredRoute::Object { id, .. } => Ok(StorageAccess::RequireOwner(id)),
        StoredRoute::Unattributed
            if provider_key == Some(ProviderKey::Shared) && !head.is_exempt(access) =>
        {
            let message = "accounts share the gateway's provider key, so this route could reach \
                           another account's data; have the operator list it in `exempt_routes`";
            Err(Refusal::new(ErrorCode::SharedKey, message))
        }
        StoredRoute::Unattributed | StoredRoute::Unrelated => Ok(StorageAccess::Unrestricted),
    }
}

fn admit_upgrade(head: &RequestHead<'_>, access: &Access) -> Result<Admission, Refusal> {
    // A client that falls back to HTTP gets deferral, so it is refused under any policy.
    let falls_back = head.normalize_path().is_some_and(|path| has_http_fallback(&path));
    if head.is_exempt(access) || !(access.is_restrictive() || falls_back) {
        return Ok(Admission::PassThrough);
    }
    Err(Refusal::upgrade_refused())
}

/// Refuses a request body of `byte_count` bytes if that exceeds `limits.request_bytes`.
pub(crate) fn check_request_size(byte_count: usize, limits: &Limits) -> Result<(), Refusal> {
    if byte_count <= limits.request_bytes {
        return Ok(());
    }
    let refusal =
        Refusal::limit_exceeded("the request body's size", limits.request_bytes, "request_bytes");
    Err(Refusal::new(ErrorCode::RequestTooLarge, refusal.message()))
}
