//! Opens the journal store that the configuration selects.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tower_toolgate::store::{FileStore, MemoryStore, RedisStore, Store};

use super::secret::read_secret;
use super::telemetry::metrics;
use crate::config::{self, StoreUrl};

pub(super) fn open_store(config: &config::Store) -> Result<Arc<dyn Store>> {
    let secret = match &config.secret_env {
        Some(variable) => read_secret(variable).context("store.secret_env")?,
        None => String::new(),
    };
    match resolve_url(config).context("store.url_env")? {
        Some(StoreUrl::Memory) => Ok(create_memory_store(config)),
        Some(StoreUrl::Redis(url)) => {
            let store =
                RedisStore::new(&url, config.ttl.0).context("cannot use the store's URL")?;
            Ok(Arc::new(store.with_secret(secret.as_bytes())))
        }
        Some(StoreUrl::File(path)) => match open_file_store(&path, config, &secret) {
            Err(error) if is_invalid_data(&error) => Ok(fall_back_to_memory(config, &error)),
            result => result,
        },
        None => {
            let result = dirs::state_dir()
                .or_else(dirs::data_local_dir)
                .context("the journal has no default path, since the user has no home directory")
                .and_then(|base| open_file_store(&base.join("toolgate/journal"), config, &secret));
            Ok(result.unwrap_or_else(|error| fall_back_to_memory(config, &error)))
        }
    }
}

fn resolve_url(config: &config::Store) -> Result<Option<StoreUrl>> {
    let Some(variable) = &config.url_env else {
        return Ok(config.url.clone());
    };
    StoreUrl::try_from(read_secret(variable)?).map(Some).map_err(anyhow::Error::msg)
}

fn open_file_store(path: &Path, config: &config::Store, secret: &str) -> Result<Arc<dyn Store>> {
    let store = FileStore::open(path, config.max_bytes.0, config.ttl.0)
        .with_context(|| format!("cannot open the journal {}", path.display()))?;
    tracing::info!("the journal is in {}", path.display());
    Ok(Arc::new(store.with_secret(secret.as_bytes())))
}

fn create_memory_store(config: &config::Store) -> Arc<dyn Store> {
    Arc::new(MemoryStore::new(config.max_bytes.0, config.ttl.0))
}

/// Losing the journal only adds rounds and cache misses, so it must not prevent startup.
fn fall_back_to_memory(config: &config::Store, error: &anyhow::Error) -> Arc<dyn Store> {
    tracing::error!("{error:#}; the journal is kept in memory instead, and is lost on restart");
    metrics::record_store_fallback();
    create_memory_store(config)
}

fn is_invalid_data(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == ErrorKind::InvalidData)
}
