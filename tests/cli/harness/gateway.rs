//! A running `toolgate serve` process, and an HTTP client for it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tempfile::NamedTempFile;
use tower::BoxError;

use super::{TestDirectory, get_body_text, wait_until};
use crate::support::ClientError;
use crate::support::client::Transport;

/// The process is killed when this is dropped.
pub struct Gateway {
    pub directory: TestDirectory,
    pub url: String,
    log_path: PathBuf,
    process: Child,
}

/// The base URL that a client sends its requests to.
#[derive(Clone)]
pub struct BaseUrl(pub String);

impl TestDirectory {
    /// Runs `serve` with `config` in `toolgate.toml`, without waiting for it to listen.
    pub fn spawn_gateway(&self, config: &str, flags: &str) -> Gateway {
        self.write("toolgate.toml", config);
        let (log_file, log_path) =
            NamedTempFile::new_in(self.get_path("")).unwrap().keep().unwrap();
        let listen = if flags.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        let process = self
            .build_command(&format!("serve --config toolgate.toml {listen} {flags}"))
            .stderr(log_file)
            .stdout(File::create(self.get_path("stdout")).unwrap())
            .spawn()
            .unwrap();
        Gateway { directory: self.clone(), url: String::new(), log_path, process }
    }

    pub async fn start_gateway(&self, config: &str, flags: &str) -> Gateway {
        let mut gateway = self.spawn_gateway(config, flags);
        gateway.url = gateway.wait_for_logged_url("listening on ").await;
        gateway
    }

    /// Asserts that `serve` refuses to start, and returns its log.
    pub async fn get_startup_error(&self, config: &str, flags: &str) -> String {
        let mut gateway = self.spawn_gateway(config, flags);
        assert_eq!(gateway.wait_for_exit().await.code(), Some(2));
        gateway.read_log()
    }
}

impl Gateway {
    /// Returns the complete lines of the log.
    pub fn read_log(&self) -> String {
        remove_partial_line(fs::read_to_string(&self.log_path).unwrap())
    }

    /// Waits until the log contains `text` at least `count` times.
    pub async fn wait_for_log(&self, text: &str, count: usize) {
        let is_logged = wait_until(async || self.read_log().matches(text).count() >= count).await;
        assert!(is_logged, "no {text:?} in the log:\n{}", self.read_log());
    }

    /// Returns the URL that follows `prefix` in the log.
    pub async fn wait_for_logged_url(&self, prefix: &str) -> String {
        self.wait_for_log(prefix, 1).await;
        let log = self.read_log();
        let (_, rest) = log.split_once(prefix).unwrap();
        rest.split(['\n', '"']).next().unwrap().into()
    }

    /// Waits until the file `audit` has `request_count` request records, and returns all records.
    pub async fn wait_for_audit_records(&self, request_count: usize) -> Vec<Value> {
        let read_audit_log = || remove_partial_line(self.directory.read("audit"));
        let count_requests = || read_audit_log().matches(r#""type":"request""#).count();
        assert!(wait_until(async || count_requests() >= request_count).await);
        read_audit_log().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Writes the configuration file, and waits until it has been applied.
    pub async fn reconfigure(&self, config: &str) {
        let reload_count = self.read_log().matches("reloaded").count();
        self.directory.write("toolgate.toml", config);
        self.wait_for_log("reloaded", reload_count + 1).await;
    }

    pub fn send_signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        let has_exited = wait_until(async || self.process.try_wait().unwrap().is_some()).await;
        assert!(has_exited, "the gateway is still running");
        self.process.wait().unwrap()
    }

    pub fn base_url(&self) -> BaseUrl {
        BaseUrl(self.url.clone())
    }

    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub async fn get(&self, path: &str, headers: &[(&str, &str)]) -> Response<Bytes> {
        self.base_url().get(path, headers).await
    }

    pub async fn send(&self, request: Request<Bytes>) -> Response<Bytes> {
        self.base_url().round_trip(request).await.unwrap()
    }

    /// Returns the value of `series`, such as `name{label="value"}`.
    pub async fn get_metric(&self, series: &str) -> f64 {
        let text = get_body_text(&self.get("/metrics", &[]).await);
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in:\n{text}")).parse().unwrap()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn remove_partial_line(mut text: String) -> String {
    text.truncate(text.rfind('\n').map_or(0, |offset| offset + 1));
    text
}

impl BaseUrl {
    /// Sends `request` on a new connection, and returns as soon as the response head has arrived.
    pub async fn open_stream(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<Incoming>, BoxError> {
        let mut request = request.map(Full::new);
        *request.uri_mut() = format!("{}{}", self.0, request.uri()).parse()?;
        Ok(HttpClient::builder(TokioExecutor::new()).build_http().request(request).await?)
    }

    pub async fn get(self, path: &str, headers: &[(&str, &str)]) -> Response<Bytes> {
        let mut request = Request::get(path);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        self.round_trip(request.body(Bytes::new()).unwrap()).await.unwrap()
    }
}

impl Transport for BaseUrl {
    async fn round_trip(self, request: Request<Bytes>) -> Result<Response<Bytes>, ClientError> {
        let convert_error = |error: BoxError| ClientError::Transport(format!("{error:?}"));
        let (head, body) = self.open_stream(request).await.map_err(convert_error)?.into_parts();
        let body = body.collect().await.map_err(|error| convert_error(error.into()))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}
