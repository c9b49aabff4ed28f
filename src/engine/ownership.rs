//! Keeps accounts that share a provider key out of each other's stored objects.
//!
//! The provider cannot tell such accounts apart. So the journal store has an *owner record* for each
//! response, item and conversation id that an account received, and a request can name only ids
//! that have one. If the record is lost, the request is refused.

use bytes::Bytes;

use super::journal::derive_id_key;
use super::request::ParsedRequest;
use crate::digest::{Digest, hash_parts};
use crate::escape::quote_escaped;
use crate::json::{self, Object};
use crate::protocol::stored_route::{list_item_references, list_referenced_ids};
use crate::store::Key;
use crate::{ErrorCode, Refusal};

/// Whose provider key a request is sent with. A host adds this as a request extension.
///
/// Without it, a request that has an [`Account`](crate::Account) can use only the stored responses
/// and conversations of that account, and other routes are not restricted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProviderKey {
    /// Other accounts use the same key. Routes that list, read or delete anything else that the
    /// provider stores, such as files, are refused too, unless they are exempt.
    Shared,
    /// Only this account uses the key, so the provider keeps its objects apart.
    Exclusive,
}

/// The ids that a request names, and the keys of their owner records.
#[derive(Default)]
pub(crate) struct OwnershipCheck {
    /// [`KEYS_PER_ID`] keys for each of `objects`.
    keys: Vec<Key>,
    objects: Vec<NamedObject>,
}

/// An owner record, and the journal entry under the same id, which proves the same.
const KEYS_PER_ID: usize = 2;

enum NamedObject {
    PreviousResponse,
    Other(String),
}

impl OwnershipCheck {
    /// The check for a route that names the object `id`.
    pub(crate) fn for_object(principal: &Digest, id: &str) -> Self {
        let mut check = Self::default();
        check.push(principal, id, NamedObject::Other(id.to_owned()));
        check
    }

    /// The check for the ids in `body`, which creates or changes a stored object.
    pub(crate) fn for_object_body(principal: &Digest, body: &[u8]) -> json::Result<Self> {
        let mut check = Self::default();
        if body.is_empty() {
            return Ok(check);
        }
        for id in list_item_references(json::decode_utf8(body)?)? {
            check.push(principal, &id, NamedObject::Other(id.clone()));
        }
        Ok(check)
    }

    /// The check for the ids in the body of `request`.
    pub(super) fn for_request(principal: &Digest, request: &ParsedRequest) -> json::Result<Self> {
        let mut check = Self::default();
        if let Some(id) = &request.options.previous_response_id {
            check.push(principal, id, NamedObject::PreviousResponse);
        }
        if let Some(id) = &request.options.conversation_id {
            check.push(principal, id, NamedObject::Other(id.clone()));
        }
        for (span, _) in request.iter_history().filter(|(_, entry)| entry.item_reference.is_some())
        {
            for item in request.split_history_items(span)? {
                for id in list_referenced_ids(request.protocol, &Object::parse(item)?)? {
                    check.push(principal, &id, NamedObject::Other(id.clone()));
                }
            }
        }
        Ok(check)
    }

    /// The keys to look up in the journal store.
    pub(crate) fn keys(&self) -> &[Key] {
        &self.keys
    }

    /// Refuses the request unless `records`, the store's answers for [`Self::keys`], show that the
    /// caller owns every object.
    pub(crate) fn verify_records(&self, records: &[Option<Bytes>]) -> Result<(), Refusal> {
        let mut answers = records.chunks(KEYS_PER_ID);
        let mut is_owned =
            || answers.next().is_some_and(|answer| answer.iter().any(Option::is_some));
        match self.objects.iter().find(|_| !is_owned()) {
            None => Ok(()),
            Some(NamedObject::PreviousResponse) => Err(Refusal::previous_response_not_found()),
            Some(NamedObject::Other(id)) => {
                let message = format!(
                    "the gateway has no record that {} belongs to this account; use only ids that \
                     this account received through the gateway, or send the content itself",
                    quote_escaped(id)
                );
                Err(Refusal::new(ErrorCode::NotOwner, message))
            }
        }
    }

    fn push(&mut self, principal: &Digest, id: &str, object: NamedObject) {
        self.keys.extend([derive_owner_key(principal, id), derive_id_key(principal, id)]);
        self.objects.push(object);
    }
}

/// The owner record of the object `id`, with its key.
pub(crate) fn build_owner_record(principal: &Digest, id: &str) -> (Key, Bytes) {
    (derive_owner_key(principal, id), Bytes::from_static(b"owner"))
}

fn derive_owner_key(principal: &Digest, id: &str) -> Key {
    Key(hash_parts([principal, b"owner".as_slice(), id.as_bytes()]))
}
