//! The `[[upstream]]` tables.

use std::fmt;
use std::str::FromStr;

use http::uri::{Authority, Scheme};
use serde::Deserialize;
use toml::Spanned;

use super::error::SpannedError;
use super::values::{EXPECTED_URL, Header, HttpUrl, Variable};

/// A provider, and the requests that are forwarded to it.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Upstream {
    pub url: UpstreamUrl,
    #[serde(default)]
    pub prefix: Prefix,
    pub api_key_env: Option<Variable>,
    pub api_key_header: Option<Header>,
    /// If set, the gateway signs each request with SigV4 for Bedrock in this region.
    pub aws_region: Option<AwsRegion>,
}

/// An HTTP or HTTPS URL to which a path can be appended.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct UpstreamUrl {
    pub scheme: Scheme,
    pub authority: Authority,
    /// Empty, or with a leading slash and no trailing slash.
    pub path: String,
}

/// A path prefix: empty, or with a leading slash and no trailing slash.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Prefix(pub String);

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct AwsRegion(#[cfg_attr(not(feature = "aws"), expect(dead_code))] pub String);

pub(super) fn validate_upstreams(
    tables: Vec<Spanned<Upstream>>,
) -> Result<Vec<Upstream>, SpannedError> {
    let mut upstreams: Vec<Upstream> = Vec::new();
    for table in tables {
        let upstream = table.get_ref();
        if upstreams.iter().any(|earlier| earlier.prefix == upstream.prefix) {
            let message = "an earlier upstream takes the same requests; \
                           give each its own prefix, such as prefix = \"/openai\"";
            return Err(SpannedError::at(&table, message));
        }
        if upstream.api_key_header.is_some() && upstream.api_key_env.is_none() {
            return Err(SpannedError::at(&table, "api_key_header needs api_key_env"));
        }
        if upstream.aws_region.is_some() && upstream.api_key_env.is_some() {
            return Err(SpannedError::at(
                &table,
                "give the upstream aws_region or api_key_env, not both",
            ));
        }
        upstreams.push(table.into_inner());
    }
    Ok(upstreams)
}

impl From<UpstreamUrl> for Upstream {
    fn from(url: UpstreamUrl) -> Self {
        Self {
            url,
            prefix: Prefix::default(),
            api_key_env: None,
            api_key_header: None,
            aws_region: None,
        }
    }
}

impl FromStr for UpstreamUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains(['?', '#'])
            || text.split('/').nth(2).is_some_and(|host| host.contains('@'))
        {
            return Err("the URL takes no user, query or fragment; put a key in api_key_env");
        }
        let HttpUrl(uri) = text.parse()?;
        let (scheme, authority) = uri.scheme().zip(uri.authority()).ok_or(EXPECTED_URL)?;
        let path = uri.path().trim_end_matches('/').to_owned();
        Ok(Self { scheme: scheme.clone(), authority: authority.clone(), path })
    }
}

impl TryFrom<String> for UpstreamUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for UpstreamUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.path)
    }
}

impl TryFrom<String> for Prefix {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_valid = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte);
        if !text.bytes().all(is_valid) || !(text.is_empty() || text.starts_with('/')) {
            return Err(format!("{text:?} is not a path prefix; give one such as \"/openai\""));
        }
        Ok(Self(text.trim_end_matches('/').to_owned()))
    }
}

impl TryFrom<String> for AwsRegion {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if !cfg!(feature = "aws") {
            return Err("this build cannot sign requests; build with --features cli,aws");
        }
        let is_valid = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if name.is_empty() || !name.bytes().all(is_valid) {
            return Err("give the name of an AWS region, such as \"us-east-1\"");
        }
        Ok(Self(name))
    }
}
