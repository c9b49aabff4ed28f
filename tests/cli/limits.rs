//! Limits that only the binary enforces.

use http::Request;

use crate::harness::*;
use crate::support::run_with_resource_limits;

#[test]
fn a_decompression_bomb_gets_413_and_the_gateway_keeps_serving() {
    run_with_resource_limits(|| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_all().build().unwrap().block_on(async {
            let provider = RecordingUpstream::start().await;
            let gateway = TestDirectory::new()
                .start_gateway(&format!("threads = 1\n{}", format_upstream(&provider.url)), "")
                .await;
            // 16 GiB of spaces in under a megabyte.
            let bomb = zstd::encode_all(&vec![b' '; 1 << 20][..], 1).unwrap().repeat(16 << 10);
            let post = || Request::post("/v1/messages");
            let request = post().header("content-encoding", "zstd").body(bomb.into());
            let response = gateway.send(request.unwrap()).await;
            assert_eq!(response.status(), 413, "{}", get_body_text(&response));
            assert!(provider.take_request().is_none());
            assert_eq!(gateway.send(post().body("{}".into()).unwrap()).await.status(), 200);
        });
    });
}
