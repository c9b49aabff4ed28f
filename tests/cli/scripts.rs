//! Code mode through `serve`, whose scripts run in child processes.

use crate::harness::*;
use crate::support::Endpoint;

#[tokio::test]
async fn uninterruptible_scripts_do_not_block_later_scripts() {
    let (provider, upstream) = start_simulator().await;
    let build_config = |time| {
        format!("{upstream}{DENY}[loading]\nmode = 'code'\n[limits]\nscript_time = '{time}'")
    };
    let gateway = TestDirectory::new().start_gateway(&build_config("200ms"), "").await;
    let run_script = async |code: &str| {
        let prompt = format!("sim: script {code}");
        let turn =
            create_client(Endpoint::Chat).run_turn(&gateway.base_url(), &prompt).await.unwrap();
        (turn, provider.take_requests().pop().unwrap().text().to_owned())
    };
    for _ in 0..6 {
        let (_, upstream_body) = run_script("'a'.repeat(2e7).indexOf('a'.repeat(1e7) + 'b')").await;
        assert_contains(&upstream_body, &["ran past the time limit"]);
    }

    gateway.reconfigure(&build_config("30s")).await;
    let code = format!(
        "await tools.{GET_ISSUE}({{id: '7'}}); try {{ await tools.{DELETE_ISSUE}({{id: '7'}}) }} catch {{ \
         text(ALL_TOOLS.length > 30, '{GET_ISSUE}' in tools, typeof describe('{GET_ISSUE}')) }}"
    );
    let (turn, upstream_body) = run_script(&code).await;
    assert_eq!(turn.call_names(), [GET_ISSUE]);
    assert_contains(&upstream_body, &["true true string"]);
}
