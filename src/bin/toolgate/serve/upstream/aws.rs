//! Signs each upstream request for Amazon Bedrock, with credentials from the AWS SDK's chain.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use bytes::Bytes;
use http::Request;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http_body_util::{BodyExt, Limited};
use tokio::sync::{Mutex, OnceCell};
use tower_toolgate::Body;

const SIGNING_SERVICE: &str = "bedrock";
/// A signature covers the whole body, which must therefore be buffered. Bedrock accepts less.
const MAX_BODY_BYTES: usize = 32 << 20;
/// Hashing a larger body would delay the worker's other connections.
const MAX_INLINE_BYTES: usize = 128 << 10;
/// Credentials are renewed this long before they expire.
const EXPIRY_MARGIN: Duration = Duration::from_mins(5);
/// How long credentials without an expiry are cached.
const DEFAULT_LIFETIME: Duration = Duration::from_mins(15);
const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct AwsSigner {
    region: String,
    chain: OnceCell<DefaultCredentialsChain>,
    /// The lock is held during a renewal, so concurrent requests share one.
    cache: Mutex<Option<CachedCredentials>>,
}

struct CachedCredentials {
    credentials: Credentials,
    renewal_time: SystemTime,
}

impl AwsSigner {
    pub(super) fn new(region: String) -> Self {
        Self { region, chain: OnceCell::new(), cache: Mutex::default() }
    }

    pub(super) async fn sign_request(&self, head: Parts, body: Body) -> Result<Request<Body>> {
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(|error| {
            anyhow!("cannot read the request body (at most 32 MiB) to sign it: {error}")
        })?;
        let request = Request::from_parts(head, body.to_bytes());
        let credentials = tokio::time::timeout(CREDENTIALS_TIMEOUT, self.get_credentials())
            .await
            .with_context(|| format!("no AWS credentials within {CREDENTIALS_TIMEOUT:?}"))??;
        if request.body().len() <= MAX_INLINE_BYTES {
            return add_signature(request, credentials, &self.region);
        }
        let region = self.region.clone();
        tokio::task::spawn_blocking(move || add_signature(request, credentials, &region)).await?
    }

    async fn get_credentials(&self) -> Result<Credentials> {
        let mut cache = self.cache.lock().await;
        if let Some(cached) = &*cache
            && SystemTime::now() < cached.renewal_time
        {
            return Ok(cached.credentials.clone());
        }
        let chain = self.chain.get_or_init(|| build_chain(self.region.clone())).await;
        let credentials = chain.provide_credentials().await.map_err(|error| {
            // The cause can name files, roles and commands, so only the operator sees it.
            let cause = format!("{:#}", anyhow::Error::new(error));
            tracing::error!(cause, "cannot load AWS credentials");
            anyhow!("the gateway has no AWS credentials for `aws_region`; its log has the cause")
        })?;
        let expiry = credentials.expiry().unwrap_or_else(|| SystemTime::now() + DEFAULT_LIFETIME);
        let renewal_time = expiry.checked_sub(EXPIRY_MARGIN).unwrap_or(expiry);
        *cache = Some(CachedCredentials { credentials: credentials.clone(), renewal_time });
        Ok(credentials)
    }
}

async fn build_chain(region: String) -> DefaultCredentialsChain {
    // The SDK's default HTTP client would add a second TLS provider, aws-lc, to the build.
    let http_client = aws_smithy_http_client::Builder::new()
        .tls_provider(Provider::Rustls(CryptoMode::Ring))
        .build_https();
    let config = ProviderConfig::default().with_http_client(http_client);
    DefaultCredentialsChain::builder().configure(config).region(Region::new(region)).build().await
}

fn add_signature(
    mut request: Request<Bytes>,
    credentials: Credentials,
    region: &str,
) -> Result<Request<Body>> {
    // AWS requires every `x-amz-*` header to be signed, and the client's must not carry the
    // gateway's authority.
    let client_headers: Vec<_> = request
        .headers()
        .keys()
        .filter(|name| name.as_str().starts_with("x-amz-"))
        .cloned()
        .collect();
    for name in client_headers {
        request.headers_mut().remove(name);
    }
    let identity = credentials.into();
    let params = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(SIGNING_SERVICE)
        .time(SystemTime::now())
        .settings(SigningSettings::default())
        .build()?;
    // Other headers stay unsigned, because the HTTP client and proxies may change them.
    let mut signed_headers = Vec::new();
    for (name, value) in request.headers() {
        if name == CONTENT_TYPE || name.as_str().starts_with("x-amzn-bedrock-") {
            let value = value.to_str().with_context(|| format!("cannot sign the header {name}"))?;
            signed_headers.push((name.as_str(), value));
        }
    }
    let signable = SignableRequest::new(
        request.method().as_str(),
        request.uri().to_string(),
        signed_headers.into_iter(),
        SignableBody::Bytes(request.body()),
    )?;
    let (instructions, _) = sign(signable, &params.into())?.into_parts();
    instructions.apply_to_request_http1x(&mut request);
    Ok(request.map(Body::from))
}
