//! The part of a plan that depends only on the client's tool list.

use std::sync::{Arc, Weak};

use super::declarations::Declarations;
use super::text_pool::TextPool;
use crate::Refusal;
use crate::digest::hash_parts;
use crate::engine::cache::{HeapSize, SharedCache};
use crate::engine::request::ParsedRequest;

/// What all plans for one tool list share, whatever their grants and settings.
#[derive(Debug)]
pub(super) struct SharedTools {
    pub(super) declarations: Arc<Declarations>,
    pub(super) text_pool: TextPool,
    /// The size of `declarations`.
    pub(super) size_bytes: usize,
}

impl SharedTools {
    /// The cache holds a weak reference, since the plans own the value and are charged for it.
    pub(super) fn get_or_build(
        cache: &SharedCache,
        request: &ParsedRequest,
    ) -> Result<Arc<Self>, Refusal> {
        let key = hash_parts(request.tools.iter_chunk_digests());
        if let Some(shared) = cache.get::<Weak<Self>>(&key).and_then(|weak| weak.upgrade()) {
            return Ok(shared);
        }
        let declarations = Declarations::new(request.tools.iter_items().map(|(_, tool)| tool))?;
        let text_bytes: usize = declarations.entries.iter().map(|entry| entry.tool.raw.len()).sum();
        let shared = Arc::new(Self {
            size_bytes: declarations.estimate_size(),
            declarations: Arc::new(declarations),
            // Room for every tool in its deferred form, and for most in their original form.
            text_pool: TextPool::new(2 * text_bytes),
        });
        cache.insert(key, Arc::new(Arc::downgrade(&shared)));
        Ok(shared)
    }
}

impl HeapSize for Weak<SharedTools> {
    fn heap_size(&self) -> usize {
        size_of::<SharedTools>() + 128
    }
}
