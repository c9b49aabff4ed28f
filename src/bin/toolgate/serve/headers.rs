//! Removal of hop-by-hop headers, in both directions.

use http::header::{ALT_SVC, CONNECTION, EXPECT, TE, TRAILER, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName};

/// Removes the headers that apply to one connection, including those that `Connection` lists.
/// `Upgrade` is kept, so that the layer can refuse a WebSocket.
pub(super) fn remove_hop_headers(headers: &mut HeaderMap) {
    let listed_names = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','))
        .filter_map(|name| name.trim().parse().ok());
    let hop_names: Vec<HeaderName> =
        headers.keys().filter(|name| is_hop_header(name)).cloned().chain(listed_names).collect();
    for name in hop_names {
        if name != UPGRADE {
            headers.remove(name);
        }
    }
}

fn is_hop_header(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | TRANSFER_ENCODING | TE | TRAILER | EXPECT | ALT_SVC)
        || name == "keep-alive"
        || name.as_str().starts_with("proxy-")
}
