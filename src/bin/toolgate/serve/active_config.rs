//! The reloadable configuration that is applied before the layer, with its secrets resolved.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio_rustls::TlsAcceptor;

use super::auth::Authenticator;
use super::tls;
use super::upstream::{Connector, Upstream};
use crate::config::{Address, Config, Timeouts, UpstreamUrl};

pub(super) struct ActiveConfig {
    /// Sorted by descending prefix length.
    upstreams: Vec<Arc<Upstream>>,
    pub(super) authenticator: Authenticator,
    pub(super) tls_acceptor: Option<TlsAcceptor>,
    pub(super) timeouts: Timeouts,
    pub(super) max_request_bytes: usize,
}

impl ActiveConfig {
    /// `listen` is the address that the server is bound to, which a reload does not change.
    pub(super) fn new(config: &Config, listen: SocketAddr, connector: &Connector) -> Result<Self> {
        let authenticator = Authenticator::new(config, connector)?;
        let mut upstreams = Vec::new();
        for table in &config.upstreams {
            let url = &table.url;

            let upstream = Upstream::new(table, config.timeouts.upstream.0, connector)
                .with_context(|| format!("upstream {url}"))?;
            ensure!(
                !upstream.has_credentials()
                    || authenticator.is_enabled()
                    || listen.ip().is_loopback(),
                "anyone who can reach {listen} could use the gateway's credentials for {url}; \
                 define [accounts] or [auth.jwt], or listen on a loopback address"
            );
            ensure!(
                !is_own_address(url, listen),
                "the upstream {url} is this gateway; give the provider's URL"
            );
            upstreams.push(Arc::new(upstream));
        }
        upstreams.sort_by_key(|upstream| Reverse(upstream.prefix.len()));
        Ok(Self {
            upstreams,
            authenticator,
            tls_acceptor: config.tls.as_ref().map(tls::load_acceptor).transpose()?,
            timeouts: config.timeouts,
            max_request_bytes: config.settings.limits.request_bytes,
        })
    }

    /// Returns the upstream with the longest prefix of `path`, and the rest of `path`.
    pub(super) fn find_upstream<'a>(&self, path: &'a str) -> Option<(&Arc<Upstream>, &'a str)> {
        self.upstreams.iter().find_map(|upstream| {
            let rest = path.strip_prefix(&upstream.prefix)?;
            (rest.is_empty() || rest.starts_with('/')).then_some((upstream, rest))
        })
    }
}

fn is_own_address(url: &UpstreamUrl, listen: SocketAddr) -> bool {
    let Ok(Address(address)) = url.authority.as_str().parse() else {
        return false;
    };
    let is_covered_by_wildcard = address.ip().is_loopback() && listen.ip().is_unspecified();
    address == listen || is_covered_by_wildcard && address.port() == listen.port()
}
