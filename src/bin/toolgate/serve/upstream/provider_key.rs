//! A provider's API key, and the header in which each API expects it.

use anyhow::Result;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use crate::config::Variable;
use crate::serve::credentials::{ANTHROPIC_KEY, AZURE_KEY, GOOGLE_KEY};
use crate::serve::secret::read_secret_header;

const ANTHROPIC_VERSION: HeaderName = HeaderName::from_static("anthropic-version");
const GOOGLE_CLIENT: HeaderName = HeaderName::from_static("x-goog-api-client");
/// Suffixes of the Gemini API's custom methods, such as `:generateContent` and `:embedContent`.
const GEMINI_METHOD_SUFFIXES: [&str; 5] =
    ["Content", ":batchEmbedContents", ":countTokens", ":predict", ":predictLongRunning"];

pub(super) struct ProviderKey {
    /// The value of `api_key_header`.
    header_override: Option<HeaderName>,
    plain_value: HeaderValue,
    bearer_value: HeaderValue,
}

impl ProviderKey {
    pub(super) fn new(variable: &Variable, header_override: Option<HeaderName>) -> Result<Self> {
        Ok(Self {
            header_override,
            plain_value: read_secret_header("", variable)?,
            bearer_value: read_secret_header("Bearer ", variable)?,
        })
    }

    /// Inserts the key under `api_key_header`, or else under `default_header`.
    pub(super) fn insert_into(&self, headers: &mut HeaderMap, default_header: &HeaderName) {
        let name = self.header_override.as_ref().unwrap_or(default_header);
        let value = if name == AUTHORIZATION { &self.bearer_value } else { &self.plain_value };
        headers.insert(name, value.clone());
    }
}

/// The vendor whose headers a client sends. It identifies the API on routes such as `/v1/models`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::serve) enum ClientSdk {
    Anthropic,
    Google,
    Other,
}

impl ClientSdk {
    /// `headers` must still contain the client's credentials.
    pub(in crate::serve) fn detect(headers: &HeaderMap) -> Self {
        if headers.contains_key(ANTHROPIC_VERSION) {
            Self::Anthropic
        } else if headers.contains_key(GOOGLE_KEY) || headers.contains_key(GOOGLE_CLIENT) {
            Self::Google
        } else {
            Self::Other
        }
    }
}

/// Returns the header in which the API at the upstream `uri` expects a key.
pub(in crate::serve) fn detect_key_header(uri: &Uri, client_sdk: ClientSdk) -> HeaderName {
    if client_sdk == ClientSdk::Anthropic || uri.path().contains("/v1/messages") {
        ANTHROPIC_KEY
    } else if is_gemini_api(uri, client_sdk) {
        GOOGLE_KEY
    } else if is_azure_api(uri) {
        AZURE_KEY
    } else {
        AUTHORIZATION
    }
}

fn is_gemini_api(uri: &Uri, client_sdk: ClientSdk) -> bool {
    let path = uri.path();
    // Vertex AI and the OpenAI-compatible routes take a bearer token.
    let takes_bearer_token = ["/projects/", "/openai/", "/chat/completions", "/responses"]
        .iter()
        .any(|part| path.contains(part));
    !takes_bearer_token
        && (path.contains("/v1beta/")
            || GEMINI_METHOD_SUFFIXES.iter().any(|suffix| path.ends_with(suffix))
            || uri.host() == Some("generativelanguage.googleapis.com")
            || client_sdk == ClientSdk::Google)
}

/// Azure's versioned routes. Its `/openai/v1` routes accept a key as a bearer token.
fn is_azure_api(uri: &Uri) -> bool {
    let has_api_version = uri.query().is_some_and(|query| query.contains("api-version="));
    uri.path().contains("/openai/deployments/")
        || uri.path().contains("/openai/") && has_api_version
}
