//! Scalar values of the server's tables, validated during deserialization.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use http::uri::Scheme;
use http::{HeaderName, Uri};
use serde::Deserialize;
pub use tower_toolgate::config::{Count, Size, Time};

pub(super) const EXPECTED_URL: &str =
    "give a URL with http:// or https://, such as \"https://api.example.com\"";

/// An IP address and a port.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

/// The name of an environment variable.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Variable(pub String);

/// The name of an HTTP header.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Header(pub HeaderName);

/// An absolute HTTP or HTTPS URL without user information.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct HttpUrl(pub Uri);

/// Whether the host of a URL is `localhost` or a loopback address.
pub fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.replacen("localhost:", "127.0.0.1:", 1).parse();
        parsed.map(Self).map_err(|_| {
            format!("{text:?} is not an IP address and a port; give one such as \"127.0.0.1:8787\"")
        })
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl TryFrom<String> for Variable {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_valid = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        if name.is_empty() || !name.bytes().all(is_valid) {
            // The message omits `name`, because it may be the secret itself.
            return Err("give the name of an environment variable, such as \"API_KEY\", \
                        without a $ and not its value");
        }
        Ok(Self(name))
    }
}

impl TryFrom<String> for Header {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self).map_err(|_| "give the name of a header, such as \"api-key\"")
    }
}

impl FromStr for HttpUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let uri: Uri = text.parse().map_err(|_| EXPECTED_URL)?;
        let (scheme, authority) = uri.scheme().zip(uri.authority()).ok_or(EXPECTED_URL)?;
        if ![Scheme::HTTP, Scheme::HTTPS].contains(scheme) {
            return Err(EXPECTED_URL);
        }
        if authority.as_str().contains('@') {
            return Err("the URL takes no user or password; secrets belong in the environment");
        }
        let has_invalid_port = authority.port().is_none() && authority != authority.host();
        if authority.host().is_empty() || has_invalid_port {
            return Err("the URL needs a host, and a port must be a number up to 65535");
        }
        Ok(Self(uri))
    }
}

impl TryFrom<String> for HttpUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
