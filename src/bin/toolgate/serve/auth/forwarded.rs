//! Reads the end user's identity from the headers that a gateway in front sets.

use http::{HeaderMap, HeaderValue};
use tower_toolgate::Account;

use crate::config::IdentityHeaders;
use crate::serve::refusal::GatewayRefusal;

/// Returns the caller that `forwarder` names in `headers`.
///
/// A missing name is an error. Falling back to `forwarder` would drop the caller's own denials.
pub(super) fn read_caller(
    forwarder: &Account,
    names: &IdentityHeaders,
    headers: &HeaderMap,
) -> Result<Account, GatewayRefusal> {
    let mut account_values = headers.get_all(&names.account).iter();
    let name = decode_value(account_values.next().ok_or(GatewayRefusal::INVALID_IDENTITY)?)?;
    // A proxy may fold repeated headers into one comma-separated value.
    if name.is_empty() || name.contains(',') || account_values.next().is_some() {
        return Err(GatewayRefusal::INVALID_IDENTITY);
    }
    let mut groups = Vec::new();
    if let Some(groups_header) = &names.groups {
        for value in headers.get_all(groups_header) {
            groups.extend(decode_value(value)?.split(',').map(str::trim));
        }
    }
    groups.retain(|group| !group.is_empty());
    Ok(Account::external(name).with_groups(groups).forwarded_by(forwarder.name()))
}

fn decode_value(value: &HeaderValue) -> Result<&str, GatewayRefusal> {
    str::from_utf8(value.as_bytes()).map(str::trim).map_err(|_| GatewayRefusal::INVALID_IDENTITY)
}
