//! Storage for the journal.
//!
//! The journal records the provider's version of each turn that differs from the client's. Losing a
//! record costs a round and a prompt cache miss, and never changes access, so a store may evict any
//! record. It must never return bytes other than those written under the key.

mod cipher;
#[cfg(feature = "file-store")]
mod file;
mod interface;
mod memory;
#[cfg(feature = "redis")]
mod redis;
mod sealed;

#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
#[cfg(feature = "file-store")]
pub use file::FileStore;
pub use interface::{DEFAULT_TTL, Key, Store, StoreError, StoreFuture};
pub use memory::MemoryStore;
pub use sealed::SealedStore;
