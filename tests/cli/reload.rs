//! Changing the configuration of a running gateway.

use std::fs;
use std::io::Write;
use std::time::Duration;

use crate::harness::*;
use crate::support::Endpoint;

const EAGER: &str = "[loading]\nmode = \"eager\"\n";

#[tokio::test]
async fn grants_apply_at_once_and_settings_to_new_conversations() {
    let (provider, upstream) = start_simulator().await;
    let gateway = TestDirectory::new().start_gateway(&upstream, "").await;
    let mut client = create_streaming_client(Endpoint::Messages);
    assert_eq!(
        client
            .run_turn(&gateway.base_url(), &format_call(DELETE_ISSUE))
            .await
            .unwrap()
            .call_names(),
        [DELETE_ISSUE]
    );

    gateway.reconfigure(&(upstream + EAGER + DENY)).await;
    assert!(
        client
            .run_turn(&gateway.base_url(), &format_unloaded_call(DELETE_ISSUE))
            .await
            .unwrap()
            .call_names()
            .is_empty()
    );
    assert!(!provider.last_request().prompt.is_visible(GET_ISSUE));
    create_streaming_client(Endpoint::Messages)
        .run_turn(&gateway.base_url(), "sim: say hello")
        .await
        .unwrap();
    assert!(provider.last_request().prompt.is_visible(GET_ISSUE));
}

#[tokio::test]
async fn an_invalid_empty_or_missing_file_keeps_the_old_configuration_and_logs_the_cause() {
    let (provider, upstream) = start_simulator().await;
    let directory = TestDirectory::new();
    // With the upstream on the command line, an empty file would be a valid one that denies nothing.
    let gateway = directory
        .start_gateway(DENY, &format!("--upstream {}", upstream.split('"').nth(1).unwrap()))
        .await;
    for (text, cause) in [
        (Some("[policy]\ndenny = []"), "toolgate.toml:2: unknown key"),
        (Some(""), "is empty"),
        (None, "cannot read toolgate.toml"),
        (Some("[accounts.a]\nkey_env = \"UNSET\""), "UNSET is empty or not set"),
    ] {
        let path = directory.get_path("toolgate.toml");
        match text {
            Some(text) => fs::write(&path, text).unwrap(),
            None => fs::remove_file(&path).unwrap(),
        }
        gateway.wait_for_log(cause, 1).await;
        let turn = create_client(Endpoint::Chat)
            .run_turn(&gateway.base_url(), &format_unloaded_call(DELETE_ISSUE))
            .await
            .unwrap();
        assert!(
            turn.call_names().is_empty()
                && provider.last_request().prompt.find_tool(DELETE_ISSUE).is_none()
        );
        assert_eq!(gateway.get_metric("toolgate_config_current").await, 0.0);
    }
    gateway.reconfigure("threads = 3").await;
    assert_eq!(gateway.get_metric("toolgate_config_current").await, 1.0);
    assert_contains(&gateway.read_log(), &["`threads` takes effect at the next start"]);
}

#[tokio::test]
async fn replacing_a_symbolic_link_revokes_a_key() {
    let (_, upstream) = start_simulator().await;
    let directory = TestDirectory::new().with_env("OLD", "dummy-key").with_env("NEW", "another");
    let build_config = |variable| format!("{upstream}[accounts.a]\nkey_env = \"{variable}\"");
    let gateway = directory.start_gateway(&build_config("OLD"), "").await;
    let request = create_client(Endpoint::Chat).build_request();
    assert_ne!(gateway.send(request.clone()).await.status(), 401);
    directory.write("next.toml", build_config("NEW"));
    std::os::unix::fs::symlink("next.toml", directory.get_path("link")).unwrap();
    fs::rename(directory.get_path("link"), directory.get_path("toolgate.toml")).unwrap();
    gateway.wait_for_log("reloaded", 1).await;
    assert_eq!(gateway.send(request).await.status(), 401);
}

#[tokio::test]
async fn sighup_reloads_and_reopens_the_audit_log() {
    let provider = RecordingUpstream::start().await;
    let directory = TestDirectory::new();
    let gateway = directory
        .start_gateway(&(format_upstream(&provider.url) + "[audit]\npath = \"audit\""), "")
        .await;
    fs::rename(directory.get_path("audit"), directory.get_path("audit.1")).unwrap();
    gateway.send_signal("HUP");
    gateway.wait_for_log("reloaded", 1).await;
    gateway.get("/v1/models", &[]).await;
    assert!(wait_until(async || directory.read("audit").contains("not_inspected")).await);
    assert_eq!(directory.read("audit.1"), "");
}

async fn is_delete_released(gateway: &Gateway) -> bool {
    let prompt = format_unloaded_call(DELETE_ISSUE);
    let turn = create_client(Endpoint::Chat).run_turn(&gateway.base_url(), &prompt).await;
    !turn.unwrap().call_names().is_empty()
}

#[tokio::test]
async fn a_half_written_file_releases_no_denied_call_with_or_without_sighup() {
    let (_, upstream) = start_simulator().await;
    let first_half = upstream + EAGER;
    let gateway = TestDirectory::new().start_gateway(&format!("{first_half}{DENY}"), "").await;
    let mut file = fs::File::create(gateway.directory.get_path("toolgate.toml")).unwrap();
    file.write_all(first_half.as_bytes()).unwrap();
    gateway.wait_for_log("may widen access", 1).await;
    gateway.send_signal("HUP");
    gateway.wait_for_log("may widen access", 2).await;
    assert!(!is_delete_released(&gateway).await);
    file.write_all(DENY.as_bytes()).unwrap();
    // Longer than the settle time, after which the first half would have been applied.
    tokio::time::sleep(Duration::from_secs(4)).await;
    assert!(!is_delete_released(&gateway).await);

    gateway.reconfigure(&first_half).await;
    assert!(is_delete_released(&gateway).await);
}

#[tokio::test]
async fn a_revocation_does_not_wait_for_the_settle_time() {
    let (_, upstream) = start_simulator().await;
    let gateway = TestDirectory::new().start_gateway(&upstream, "").await;
    gateway.reconfigure(&(upstream + DENY)).await;
    assert!(!gateway.read_log().contains("may widen access"));
    assert!(!is_delete_released(&gateway).await);
}
