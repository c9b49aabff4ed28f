//! Tests of the journal stores: one conformance suite for all, and a module for each.

#[macro_use]
mod conformance;
#[cfg(feature = "file-store")]
mod file;
#[cfg(feature = "file-store")]
mod file_formats;
mod helpers;
mod memory;
#[cfg(feature = "redis")]
#[path = "../cli/redis.rs"]
mod redis_server;
#[cfg(feature = "redis")]
mod redis_store;
mod sealed;
