//! `toolgate serve`: the layer between a listener and a pool of upstream connections.
//!
//! A request passes through `workers`, `connection`, `gateway`, `admission`, the layer and
//! `upstream`, all on one thread.

mod active_config;
mod admin;
mod admission;
mod args;
mod auth;
mod authorizer;
mod body;
mod connection;
mod credentials;
mod gateway;
mod headers;
mod idle;
mod json_client;
mod line_file;
mod listener;
mod load_counter;
mod refusal;
mod reload;
mod request_id;
mod secret;
mod state;
mod store;
mod telemetry;
mod tls;
mod tool_recorder;
mod upstream;
mod workers;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tower_toolgate::ToolGateLayer;

pub use args::Args;

use crate::config::Config;
use crate::files;
use crate::sandbox::ProcessPool;
use active_config::ActiveConfig;
use listener::Listener;
use reload::Reloader;
use request_id::RequestIdGenerator;
use state::ServerState;
use telemetry::{Telemetry, logging, metrics};
use upstream::Connector;
use workers::WorkerPool;

pub fn run(args: Args) -> Result<ExitCode> {
    let _log_guard = logging::install(args.get_log_format())?;
    let config_text = args.config.as_deref().map(files::read_text).transpose()?.unwrap_or_default();
    let config = args.parse_config(&config_text)?;
    // A stream uses two file descriptors, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(run_server(args, config_text, config));
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

async fn run_server(args: Args, config_text: String, config: Config) -> Result<()> {
    let state = Arc::new(build_state(&args, &config).await?);
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let listener = Listener::bind(config.listen).with_context(|| {
        format!("cannot listen on {}; choose another address with --listen", config.listen)
    })?;
    if let Some(address) = config.admin_listen {
        let admin_listener = Listener::bind(address)
            .with_context(|| format!("cannot listen on {address}; change `admin_listen`"))?;
        tracing::info!("serving health and metrics at http://{}", admin_listener.get_address()?);
        tokio::spawn(admin::serve(admin_listener, state.clone()));
    }
    let workers = WorkerPool::start(&state, config.threads)?;
    if config.settings.dry_run {
        tracing::warn!("dry run: nothing is deferred, and no denial is enforced");
    }
    tracing::info!(
        upstreams = config.upstreams.len(),
        accounts = config.accounts.len(),
        rules = config.rules.len(),
        "configured"
    );
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    tracing::info!("listening on {scheme}://{}", listener.get_address()?);
    let reload_trigger = Reloader::start(args, config_text, config, state.clone())?;

    let idle_state = state.clone();
    tokio::spawn(async move {
        let clear_caches = || idle_state.base_layer.clear_conversation_caches();
        idle::clear_caches_when_idle(|| idle_state.request_ids.count_ids(), clear_caches).await;
    });

    let mut upkeep_interval = tokio::time::interval(metrics::UPKEEP_INTERVAL);
    loop {
        tokio::select! {
            stream = listener.accept() => workers.dispatch_connection(stream),
            _ = upkeep_interval.tick() => state.telemetry.metrics.run_upkeep(),
            _ = hangup.recv() => {
                state.telemetry.reopen_audit_log();
                reload_trigger.request_reload();
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }

    drop(listener);
    tracing::info!("stopping once running requests have finished; signal again to stop at once");
    let shutdown_timeout = state.config.load().timeouts.shutdown.0;
    let force_shutdown = async {
        tokio::select! {
            () = tokio::time::sleep(shutdown_timeout) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    workers.shut_down(force_shutdown).await;
    state.telemetry.flush_audit_log();
    Ok(())
}

async fn build_state(args: &Args, config: &Config) -> Result<ServerState> {
    let connector = Connector::new(config.timeouts.connect.0)?;
    let active_config = ActiveConfig::new(config, config.listen, &connector)?;
    let telemetry = Arc::new(Telemetry::start(&config.audit)?);
    let layer = ToolGateLayer::new(config.policy.clone())
        .with_settings(config.settings.clone())
        .with_store(store::open_store(&config.store)?)
        .with_script_runner(ProcessPool::default())
        .with_upgrades_refused()
        .with_observer(telemetry.clone());
    #[cfg(feature = "semantic")]
    let layer = match config.hybrid.clone() {
        Some(hybrid) => {
            use tower_toolgate::search::Hybrid;
            let model = hybrid.model.unwrap_or_else(|| Hybrid::DEFAULT_MODEL.into());
            layer.with_ranker(tokio::task::spawn_blocking(|| Hybrid::load(model)).await??)
        }
        None => layer,
    };
    let active_layer = match &config.authorizer {
        Some(authorizer) => authorizer::add_authorizer(&layer, authorizer, &connector)?,
        None => layer.clone(),
    };
    Ok(ServerState {
        base_layer: layer,
        layer: Arc::new(active_layer).into(),
        request_ids: RequestIdGenerator::new()?,
        config: Arc::new(active_config).into(),
        telemetry,
        connector,
        tool_recorder: args.record_tools.as_deref().map(tool_recorder::start).transpose()?,
        has_admin_listener: config.admin_listen.is_some(),
    })
}
