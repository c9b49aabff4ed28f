//! One `[[upstream]]` table, with its secrets resolved.

use std::time::Duration;

use anyhow::Result;
use http::uri::PathAndQuery;
use http::{HeaderValue, Uri};

use super::connector::Connector;
use super::provider_key::ProviderKey;
use crate::config::{self, UpstreamUrl};

pub(in crate::serve) struct Upstream {
    pub(in crate::serve) prefix: String,
    pub(in crate::serve) url: UpstreamUrl,
    pub(in crate::serve) host: HeaderValue,
    pub(super) credentials: Option<Credentials>,
    /// Set for a forward proxy that receives the request itself instead of a `CONNECT`.
    pub(super) proxy_authorization: Option<HeaderValue>,
    pub(super) timeout: Duration,
}

/// The gateway's credentials for an upstream, which replace the client's.
pub(super) enum Credentials {
    Key(ProviderKey),
    #[cfg(feature = "aws")]
    Aws(super::aws::AwsSigner),
}

impl Upstream {
    pub(in crate::serve) fn new(
        config: &config::Upstream,
        timeout: Duration,
        connector: &Connector,
    ) -> Result<Self> {
        Ok(Self {
            prefix: config.prefix.0.clone(),
            url: config.url.clone(),
            host: config.url.authority.as_str().parse()?,
            credentials: load_credentials(config)?,
            proxy_authorization: connector.prepare_target(&config.url.to_string().parse()?)?,
            timeout,
        })
    }

    pub(in crate::serve) fn has_credentials(&self) -> bool {
        self.credentials.is_some()
    }

    /// Appends `path` and `query` to the upstream's URL.
    pub(in crate::serve) fn build_uri(&self, path: &str, query: Option<&str>) -> http::Result<Uri> {
        let path = if self.url.path.is_empty() && path.is_empty() { "/" } else { path };
        let path_and_query = match query {
            Some(query) => [&self.url.path, path, "?", query].concat(),
            None => [&self.url.path, path].concat(),
        };
        Uri::builder()
            .scheme(self.url.scheme.clone())
            .authority(self.url.authority.clone())
            .path_and_query(PathAndQuery::try_from(path_and_query)?)
            .build()
    }
}

fn load_credentials(config: &config::Upstream) -> Result<Option<Credentials>> {
    #[cfg(feature = "aws")]
    if let Some(region) = &config.aws_region {
        return Ok(Some(Credentials::Aws(super::aws::AwsSigner::new(region.0.clone()))));
    }
    let Some(variable) = &config.api_key_env else {
        return Ok(None);
    };
    let header = config.api_key_header.as_ref().map(|header| header.0.clone());
    Ok(Some(Credentials::Key(ProviderKey::new(variable, header)?)))
}
