//! The command line of `serve`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::telemetry::logging::LogFormat;
use crate::config::{Address, Config, UpstreamUrl};
use crate::files;

#[derive(Clone, clap::Args)]
pub struct Args {
    /// The configuration file, which is read again when it changes and on SIGHUP
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// The provider, in place of those in the file. Clients send their own credentials
    #[arg(long, value_name = "URL")]
    upstream: Option<UpstreamUrl>,
    /// The address to listen on [default: 127.0.0.1:8787]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Forward everything unchanged, and record what would have been deferred or denied
    #[arg(long)]
    dry_run: bool,
    /// Append audit records to this file, or to standard output for -
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
    /// Append the tool definitions that clients send to this file, for `check` and `verify`
    #[arg(long, value_name = "FILE")]
    pub(super) record_tools: Option<PathBuf>,
    /// Write logs as JSON Lines
    #[arg(long)]
    log_json: bool,
}

impl Args {
    /// Parses `text` as the configuration file, and applies the command line's overrides.
    pub(super) fn parse_config(&self, text: &str) -> Result<Config> {
        let mut config = match &self.config {
            Some(path) => files::parse_config(path, text)?,
            None => files::read_config(None)?,
        };
        if let Some(url) = &self.upstream {
            config.upstreams = vec![url.clone().into()];
        }
        ensure!(
            !config.upstreams.is_empty(),
            "there is no upstream; give --upstream URL, or an [[upstream]] in the file of --config"
        );
        if let Some(address) = self.listen {
            config.listen = address.0;
        }
        if let Some(path) = &self.audit_log {
            config.audit.path = Some(path.clone());
        }
        config.settings.dry_run = self.dry_run;
        Ok(config)
    }

    pub(super) fn get_log_format(&self) -> LogFormat {
        if self.log_json { LogFormat::Json } else { LogFormat::Text }
    }
}
