//! Reads and writes the owner records of stored objects.

use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};

use super::headers::build_refusal_response;
use super::identity::hash_principal;
use super::journal_io::{read_records, write_records};
use super::upstream::{InnerService, Upstream, UpstreamResult};
use crate::engine::{JournalWrite, OwnershipCheck, build_owner_record};
use crate::escape::escape_truncated;
use crate::json::{self, Object};
use crate::settings::Limits;
use crate::store::Store;
use crate::{Body, Refusal};

/// Refuses the request unless `store` has an owner record for every object of `check`.
pub(super) async fn verify_ownership(
    store: &dyn Store,
    check: &OwnershipCheck,
    limits: &Limits,
) -> Result<(), Refusal> {
    let records = read_records(store, check.keys(), limits.store_timeout).await;
    check.verify_records(&records.unwrap_or_default())
}

/// Sends a request that creates a stored object, and records the caller as its owner.
pub(super) async fn create_object<S: InnerService>(
    upstream: &mut Upstream<S>,
    head: &Parts,
    body: Body,
    store: &dyn Store,
    limits: &Limits,
) -> UpstreamResult<S> {
    let mut request = Request::from_parts(head.clone(), body);
    request.headers_mut().remove(http::header::ACCEPT_ENCODING);
    let (response_head, response_body) = upstream.send_request(request).await?.into_parts();
    let bytes = match Limited::new(response_body, limits.reply_bytes).collect().await {
        Ok(collected) => collected.to_bytes(),
        Err(error) => {
            return Ok(build_refusal_response(
                head,
                Refusal::bad_reply(escape_truncated(&error.to_string())),
            ));
        }
    };
    let id = json::decode_utf8(&bytes)
        .and_then(Object::parse)
        .and_then(|object| object.require_string("id"));
    if let Ok(id) = id
        && response_head.status.is_success()
    {
        let (key, record) = build_owner_record(&hash_principal(head), &id);
        let mut write = JournalWrite::default();
        write.push(key, record);
        write_records(store, write, limits.store_timeout).await;
    }
    Ok(Response::from_parts(response_head, bytes.into()))
}
