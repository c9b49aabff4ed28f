//! Compressed requests and responses.

use std::io::Write;

use bytes::Bytes;
use http::Request;

use crate::harness::*;
use crate::support::{Endpoint, Json};

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn replace_body(request: Request<Bytes>, encoding: &str, bytes: Vec<u8>) -> Request<Bytes> {
    let mut request = request.map(|_| Bytes::from(bytes));
    request.headers_mut().remove("content-length");
    request.headers_mut().insert("content-encoding", encoding.parse().unwrap());
    request
}

#[tokio::test]
async fn compressed_requests_and_replies_are_decoded_and_checked() {
    let (provider, upstream) = start_simulator().await;
    provider.set_response_hook(|_, response| {
        response.chunks = vec![compress_gzip(&response.body()).into()];
        response.headers.remove("content-length");
        response.headers.insert("content-encoding", "gzip".parse().unwrap());
    });
    let gateway = TestDirectory::new().start_gateway(&(upstream + DENY), "").await;
    let compress_zstd = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    for (encoding, encode, stream) in
        [("gzip", compress_gzip as fn(&[u8]) -> _, false), ("zstd", compress_zstd, true)]
    {
        let mut client = create_client(Endpoint::Responses);
        client.stream = stream;
        client.add_user_message(
            &(format_unloaded_call(DELETE_ISSUE) + " " + &format_call(GET_ISSUE)),
        );
        let request =
            replace_body(client.build_request(), encoding, encode(client.build_request().body()));
        let reply = client.parse_response(&gateway.send(request).await).unwrap();
        assert_eq!(Vec::from_iter(reply.calls.iter().map(|call| &call.name)), [GET_ISSUE]);
        assert!(provider.last_request().prompt.find_tool(DELETE_ISSUE).is_none());
    }
}

#[tokio::test]
async fn a_body_that_cannot_be_decoded_within_the_limit_is_refused_in_the_format_of_its_api() {
    let (provider, upstream) = start_simulator().await;
    let gateway = TestDirectory::new()
        .start_gateway(&(upstream + DENY + "[limits]\nrequest_bytes = \"1 MiB\""), "")
        .await;
    let client = create_client(Endpoint::Messages);
    let compressed = compress_gzip(client.build_request().body());
    // Concatenated zstd frames: 16 GiB of spaces in under a megabyte.
    let bomb = zstd::encode_all(&vec![b' '; 1 << 20][..], 1).unwrap().repeat(16 << 10);
    for (encoding, bytes, status) in [
        ("compress", compressed.clone(), 415),
        ("gzip", compressed[..compressed.len() / 2].to_vec(), 400),
        ("br", b"not brotli at all".to_vec(), 400),
        ("zstd", bomb, 413),
        ("identity", vec![b' '; 16 << 20], 413),
    ] {
        let response = gateway.send(replace_body(client.build_request(), encoding, bytes)).await;
        assert_eq!(response.status(), status, "{encoding}: {}", get_body_text(&response));
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(response.body()).unwrap().get_str("type"),
            "error"
        );
    }
    assert!(provider.requests().is_empty());
}
