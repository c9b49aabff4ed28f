//! Applies changes to the configuration file.
//!
//! The file is polled. Unlike a directory watch, polling also follows a replaced symbolic link, a
//! bind mount and a network file system.
//!
//! A half-written file can be valid and lack its denials. So a change is applied promptly only if
//! it cannot widen access. Any other change waits for [`SETTLE_TIME`], after SIGHUP too.

mod narrowing;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use anyhow::{Result, anyhow, ensure};

use super::active_config::ActiveConfig;
use super::args::Args;
use super::authorizer::add_authorizer;
use super::state::ServerState;
use super::telemetry::metrics;
use crate::config::Config;
use crate::files;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long the file must be unmodified before a change that may widen access is applied.
const SETTLE_TIME: Duration = Duration::from_secs(3);

pub(super) struct Reloader {
    args: Args,
    path: PathBuf,
    startup_config: Config,
    /// The text of the configuration in force.
    applied_text: String,
    state: Arc<ServerState>,
}

/// Requests a reload even if the file is unchanged, which reads the TLS files again.
pub(super) struct ReloadTrigger(Sender<()>);

#[derive(PartialEq)]
struct FileSnapshot {
    /// The contents, or the error from reading them.
    text: Result<String, String>,
    /// Reveals a rewrite between two polls that both read the same partial text.
    modified: Option<SystemTime>,
}

/// What remains to be done for the latest [`FileSnapshot`].
#[derive(Clone, Copy)]
enum Phase {
    Idle,
    Changed,
    Settling,
}

impl ReloadTrigger {
    pub(super) fn request_reload(&self) {
        // There is no receiver if the configuration is not in a regular file.
        _ = self.0.send(());
    }
}

impl Reloader {
    /// Starts polling the file, from which `startup_config` was parsed as `applied_text`.
    pub(super) fn start(
        args: Args,
        applied_text: String,
        startup_config: Config,
        state: Arc<ServerState>,
    ) -> io::Result<ReloadTrigger> {
        let (sender, receiver) = mpsc::channel();
        // A pipe can be read only once.
        if let Some(path) = args.config.clone()
            && path.is_file()
            && !path.starts_with("/dev")
        {
            let reloader = Self { args, path, startup_config, applied_text, state };
            let thread = thread::Builder::new().name("toolgate-reload".into());
            thread.spawn(move || reloader.poll_file(&receiver))?;
        }
        Ok(ReloadTrigger(sender))
    }

    fn poll_file(mut self, reload_requests: &Receiver<()>) {
        let mut snapshot = FileSnapshot { text: Ok(self.applied_text.clone()), modified: None };
        let mut last_change = Instant::now();
        let mut phase = Phase::Idle;
        loop {
            let is_requested = match reload_requests.recv_timeout(POLL_INTERVAL) {
                Ok(()) => true,
                Err(RecvTimeoutError::Timeout) => false,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let latest = FileSnapshot::read(&self.path);
            if is_requested || latest.text != snapshot.text {
                phase = Phase::Changed;
            }
            if latest != snapshot {
                snapshot = latest;
                last_change = Instant::now();
                if !is_requested {
                    continue;
                }
            }
            let result = match phase {
                Phase::Changed => self.handle_change(&snapshot),
                Phase::Settling if last_change.elapsed() >= SETTLE_TIME => {
                    snapshot.get_text().and_then(|text| self.apply_text(text)).map(|()| Phase::Idle)
                }
                Phase::Settling | Phase::Idle => continue,
            };
            phase = result.unwrap_or_else(|error| {
                metrics::record_failed_reload();
                tracing::error!(cause = format!("{error:#}"), "keeping the old configuration");
                Phase::Idle
            });
        }
    }

    /// Applies the change if it cannot widen access, and otherwise only validates it.
    fn handle_change(&mut self, snapshot: &FileSnapshot) -> Result<Phase> {
        let text = snapshot.get_text()?;
        ensure!(
            !text.trim().is_empty(),
            "{} is empty, as after a failed save; to allow everything, leave a comment in it",
            self.path.display()
        );
        if narrowing::cannot_widen_access(&self.applied_text, text) {
            self.apply_text(text)?;
            return Ok(Phase::Idle);
        }
        self.args.parse_config(text)?;
        tracing::info!(
            "the change may widen access, so it applies once {} is unmodified for {SETTLE_TIME:?}",
            self.path.display()
        );
        Ok(Phase::Settling)
    }

    fn apply_text(&mut self, text: &str) -> Result<()> {
        let config = self.args.parse_config(text)?;
        let mut active_config =
            ActiveConfig::new(&config, self.startup_config.listen, &self.state.connector)?;
        active_config.authenticator.reuse_key_cache(&self.state.config.load().authenticator);
        let state = &self.state;
        // An authorizer is added before the policy changes and removed after it, so that no request
        // has neither the old restrictions nor the new ones.
        if let Some(authorizer) = &config.authorizer {
            let layer = add_authorizer(&state.base_layer, authorizer, &state.connector)?;
            state.layer.store(Arc::new(layer));
        }
        self.warn_about_startup_keys(&config);
        // The policy precedes the keys, so that a new key never meets a policy without its account.
        state.base_layer.handle().set(config.settings, config.policy);
        state.config.store(Arc::new(active_config));
        if config.authorizer.is_none() {
            state.layer.store(Arc::new(state.base_layer.clone()));
        }
        text.clone_into(&mut self.applied_text);
        metrics::record_applied_reload();
        tracing::info!("reloaded {}", self.path.display());
        Ok(())
    }

    fn warn_about_startup_keys(&self, config: &Config) {
        let startup = &self.startup_config;
        for (key, has_changed) in [
            ("listen", config.listen != startup.listen),
            ("admin_listen", config.admin_listen != startup.admin_listen),
            ("threads", config.threads != startup.threads),
            ("timeouts.connect", config.timeouts.connect != startup.timeouts.connect),
            ("loading.ranker", config.hybrid != startup.hybrid),
            ("store", config.store != startup.store),
            ("audit", config.audit != startup.audit),
        ] {
            if has_changed {
                tracing::warn!("the change to `{key}` takes effect at the next start");
            }
        }
    }
}

impl FileSnapshot {
    fn read(path: &Path) -> Self {
        Self {
            text: files::read_text(path).map_err(|error| format!("{error:#}")),
            modified: path.metadata().and_then(|metadata| metadata.modified()).ok(),
        }
    }

    fn get_text(&self) -> Result<&str> {
        self.text.as_deref().map_err(|error| anyhow!("{error}"))
    }
}
