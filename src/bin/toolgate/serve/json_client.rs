//! A client for the JSON services that the gateway itself calls: the JWKS and the authorizer.

use anyhow::{Context, Result, anyhow, ensure};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use serde::de::DeserializeOwned;
use tower_toolgate::Body;

use super::upstream::{ConnectionPool, Connector};

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const APPLICATION_JSON: HeaderValue = HeaderValue::from_static("application/json");

/// Calls one URL. It follows no redirects and has no timeout of its own.
pub(super) struct JsonClient {
    url: Uri,
    headers: HeaderMap,
    pool: ConnectionPool,
}

impl JsonClient {
    pub(super) fn new(url: Uri, connector: &Connector) -> Result<Self> {
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, APPLICATION_JSON);
        headers.insert(USER_AGENT, HeaderValue::from_static("toolgate"));
        if let Some(value) = connector.prepare_target(&url)? {
            headers.insert(PROXY_AUTHORIZATION, value);
        }
        Ok(Self { url, headers, pool: ConnectionPool::new(connector.clone()) })
    }

    pub(super) fn set_authorization(&mut self, value: HeaderValue) {
        self.headers.insert(AUTHORIZATION, value);
    }

    pub(super) async fn get<T: DeserializeOwned>(&self) -> Result<T> {
        self.send(Request::default()).await
    }

    pub(super) async fn post<T: DeserializeOwned>(&self, json: String) -> Result<T> {
        let mut request = Request::new(json.into());
        *request.method_mut() = Method::POST;
        request.headers_mut().insert(CONTENT_TYPE, APPLICATION_JSON);
        self.send(request).await
    }

    async fn send<T: DeserializeOwned>(&self, mut request: Request<Body>) -> Result<T> {
        *request.uri_mut() = self.url.clone();
        request.headers_mut().extend(self.headers.clone());
        let (response, _stream_guard) = self.pool.send(request).await?;
        let status = response.status();
        ensure!(status == StatusCode::OK, "the response status is {status}, expected 200");
        let body = Limited::new(response.into_body(), MAX_RESPONSE_BYTES)
            .collect()
            .await
            .map_err(|error| anyhow!("cannot read the response body (at most 1 MiB): {error}"))?;
        serde_json::from_slice(&body.to_bytes()).context("the response is not the expected JSON")
    }
}
