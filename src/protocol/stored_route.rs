//! The routes that create, read, change or delete what a provider stores for an API key.

use http::Method;

use super::route::{Endpoint, Operation, Route, normalize_path};
use super::types::BlockContent;
use super::{Protocol, get_protocol, route_table};
use crate::json::{self, Object};
use crate::settings::Api;

/// The collections whose objects the gateway can attribute to a caller, each with the API whose
/// replies it holds, if it holds replies.
const ATTRIBUTED_COLLECTIONS: &[(&str, Option<Api>)] = &[
    ("responses", Some(Api::Responses)),
    ("interactions", Some(Api::Interactions)),
    ("conversations", None),
];

/// How a request relates to the provider's storage.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum StoredRoute {
    /// It names no stored object.
    Unrelated,
    /// It creates an object, and the reply has the object's `id`.
    Create,
    /// It names the object `id`. The reply is a stored model reply if there is a `fetch_endpoint`.
    Object { id: String, fetch_endpoint: Option<Endpoint> },
    /// It can list or name objects that the gateway cannot attribute to a caller.
    Unattributed,
}

impl StoredRoute {
    /// `path` may have a query, and `route` is its classification.
    pub(crate) fn from_request(method: &Method, path: &str, route: &Route) -> Self {
        let path = path.split('?').next().unwrap_or_default();
        let Some(normalized) = normalize_path(path) else {
            return Self::Unattributed;
        };
        let is_model_route =
            matches!(route, Route::Model(endpoint) if endpoint.operation != Operation::Cache);
        let mut segments = route_table::iter_keywords(&normalized);
        let collection = segments
            .find_map(|segment| ATTRIBUTED_COLLECTIONS.iter().find(|(name, _)| *name == segment));
        let rest: Vec<_> = segments.collect();
        match (collection, rest.as_slice()) {
            // Such as `/responses` and `/responses/compact`, whose ids are in the body.
            (Some((_, Some(_))), [] | [_]) if is_model_route => Self::Unrelated,
            (Some(_), []) if method == Method::POST => Self::Create,
            (Some((_, api)), [id, action @ ..]) => {
                let returns_reply = match action {
                    [] => method == Method::GET,
                    [action] => method == Method::POST && *action == "cancel",
                    _ => false,
                };
                // Ids are case-sensitive, and the normalized path is in lower case.
                let id = path
                    .split(['/', ':'])
                    .find(|segment| segment.eq_ignore_ascii_case(id))
                    .unwrap_or(id);
                let fetch_endpoint = api.filter(|_| returns_reply).map(|api| Endpoint {
                    operation: Operation::Fetch,
                    ..Endpoint::for_api(api, path)
                });
                Self::Object { id: id.to_owned(), fetch_endpoint }
            }
            _ if is_model_route => Self::Unrelated,
            _ if can_reach_storage(method, path, &normalized) => Self::Unattributed,
            _ => Self::Unrelated,
        }
    }
}

fn can_reach_storage(method: &Method, path: &str, normalized: &str) -> bool {
    if matches!(*method, Method::GET | Method::HEAD) {
        let lists_models = normalized.rsplit('/').take(2).any(|segment| segment == "models");
        return !lists_models || path.contains(['%', ';', '\\']);
    }
    // A request to the collection itself creates an object. One below it names an existing one.
    let (parent, _) = normalized.rsplit_once('/').unwrap_or_default();
    method == Method::DELETE
        || route_table::has_stored_replies(parent)
        || route_table::has_stored_data(parent)
        || route_table::is_batch(parent)
}

/// Returns the ids of the stored items that `body` adds to a conversation by reference.
pub(crate) fn list_item_references(body: &str) -> json::Result<Vec<String>> {
    let protocol = get_protocol(Api::Responses);
    let mut ids = Vec::new();
    for item in Object::parse(body)?.get_objects("items")? {
        ids.extend(list_referenced_ids(protocol, &item)?);
    }
    Ok(ids)
}

/// Returns the ids of the stored items that the history item `item` refers to.
pub(crate) fn list_referenced_ids(
    protocol: &dyn Protocol,
    item: &Object<'_>,
) -> json::Result<Vec<String>> {
    let blocks = protocol.parse_item(item)?.blocks.into_iter();
    let ids = blocks.filter_map(|block| match block.content {
        BlockContent::ItemReference(id) => Some(id.into_owned()),
        _ => None,
    });
    Ok(ids.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(method: Method, path: &str) -> StoredRoute {
        StoredRoute::from_request(
            &method,
            path,
            &Route::from_request(&method, path, method == Method::POST),
        )
    }

    #[test]
    fn every_spelling_of_an_object_route_names_the_object() {
        for (method, path) in [
            (Method::DELETE, "/v1/responses/Id_1"),
            (Method::GET, "/openai/v1/Responses/Id_1/input_items?limit=1"),
            (Method::POST, "/v1/responses/other/../Id_1/cancel"),
            (Method::POST, "/v1/conversations/Id_1/items"),
            (Method::POST, "/v1/conversations/Id_1/messages"),
        ] {
            let route = classify(method, path);
            assert!(
                matches!(&route, StoredRoute::Object { id, .. } if id == "Id_1"),
                "{path}: {route:?}"
            );
        }
    }

    #[test]
    fn other_storage_routes_are_unattributed() {
        for (method, path) in [
            (Method::GET, "/v1/files"),
            (Method::GET, "/v1/responses"),
            (Method::DELETE, "/v1/models/m"),
            (Method::POST, "/v1/chat/completions/c1"),
            (Method::POST, "/v1/threads/t1/runs"),
            (Method::POST, "/v1/vector_stores/v1/search"),
            (Method::PATCH, "/v1beta/cachedContents/c1"),
            (Method::POST, "/v1/messages/batches/b1/cancel"),
        ] {
            assert_eq!(classify(method, path), StoredRoute::Unattributed, "{path}");
        }
        assert_eq!(classify(Method::GET, "/v1/models/m"), StoredRoute::Unrelated);
        assert_eq!(classify(Method::POST, "/v1/files"), StoredRoute::Unrelated);
        assert_eq!(classify(Method::POST, "/v1/responses/compact"), StoredRoute::Unrelated);
        assert_eq!(classify(Method::POST, "/v1/conversations"), StoredRoute::Create);
    }
}
