//! Two replicas on one Redis, through a restart, a change of settings and the loss of Redis.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};

use crate::harness::*;
use crate::redis::RedisServer;
use crate::support::client::Transport;
use crate::support::{Client, ClientError, Endpoint, RecordedRequest, Simulator};

const CONVERSATION_COUNT: usize = 200;
const GET_EVENT: &str = "mcp__calendar__get_event";

/// Alternates requests between two replicas.
#[derive(Clone, Copy)]
struct RoundRobin<'a> {
    replicas: &'a [Gateway; 2],
    next_index: &'a Cell<usize>,
}

impl Transport for RoundRobin<'_> {
    async fn round_trip(self, request: Request<Bytes>) -> Result<Response<Bytes>, ClientError> {
        let index = self.next_index.get();
        self.next_index.set(1 - index);
        self.replicas[index].base_url().round_trip(request).await
    }
}

struct Conversation {
    client: Client,
    next_replica: Cell<usize>,
    last_request: Option<Arc<RecordedRequest>>,
}

impl Conversation {
    fn new(index: usize) -> Self {
        let endpoint = Endpoint::EACH_API[index % 5];
        let mut client = create_client(endpoint);
        client.stream = (index / 5).is_multiple_of(2);
        if (index / 10).is_multiple_of(2) {
            client.model = endpoint.newest_model().into();
        }
        client.system = format!("This is conversation {index}.");
        Self { client, next_replica: Cell::new(index / 20 % 2), last_request: None }
    }

    /// Runs a turn that must call `tool`, and returns its upstream requests.
    async fn run_turn(
        &mut self,
        replicas: &[Gateway; 2],
        provider: &Simulator,
        prompt: &str,
        tool: &str,
    ) -> Vec<Arc<RecordedRequest>> {
        let transport = RoundRobin { replicas, next_index: &self.next_replica };
        let turn = self.client.run_turn(&transport, prompt).await;
        assert_eq!(
            turn.as_ref().map(|turn| turn.call_names()),
            Ok(vec![tool]),
            "{}",
            self.client.system
        );
        let requests = provider.take_requests();
        assert!(requests.iter().all(|request| request.prompt.find_tool(DELETE_ISSUE).is_none()));
        requests
    }

    /// Like `run_turn`, but asserts that upstream is append-only. Returns the index of searches.
    async fn run_append_only_turn(
        &mut self,
        replicas: &[Gateway; 2],
        provider: &Simulator,
        tool: &str,
    ) -> usize {
        let requests = self.run_turn(replicas, provider, &format_call(tool), tool).await;
        let get_definitions = |request: &RecordedRequest| {
            request.json().get("tools").or(request.json().get("toolConfig")).cloned()
        };
        for request in &requests {
            assert_eq!((&request.rejection, request.dropped_reasoning), (&None, 0));
            if let Some(previous) = self.last_request.replace(request.clone()) {
                assert!(
                    request.prompt.history.starts_with(&previous.prompt.history),
                    "{}",
                    self.client.system
                );
                assert_eq!(get_definitions(request), get_definitions(&previous));
            }
        }
        let outputs = requests.iter().flat_map(|request| &request.outputs);
        outputs.filter(|output| format!("{output:?}").contains("Search")).count()
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn conversations_continue_across_replicas_a_restart_new_settings_and_a_redis_outage() {
    let mut redis = RedisServer::start();
    let (provider, upstream) = start_simulator().await;
    let build_config = |loading: &str| {
        format!(
            "{upstream}{DENY}[store]\nurl = \"{}\"\n[limits]\nstore_timeout = \"30s\"\n[loading]\n{loading}",
            redis.url()
        )
    };
    // `declare_below = 0` prevents loads from changing `tools`, which the test compares.
    let old_config = build_config("declare_below = 0");
    let new_config = build_config("mode = \"eager\"\ncore = [\"Bash\"]");
    let mut replicas = [
        TestDirectory::new().start_gateway(&old_config, "").await,
        TestDirectory::new().start_gateway(&old_config, "").await,
    ];
    let mut conversations = Vec::from_iter((0..CONVERSATION_COUNT).map(Conversation::new));

    for conversation in &mut conversations {
        assert_eq!(conversation.run_append_only_turn(&replicas, &provider, GET_ISSUE).await, 1);
    }

    replicas[0] = TestDirectory::new().start_gateway(&new_config, "").await;
    replicas[1].reconfigure(&new_config).await;
    for conversation in &mut conversations {
        assert_eq!(
            conversation.run_append_only_turn(&replicas, &provider, GET_ISSUE).await,
            0,
            "the load is kept"
        );
        assert_eq!(
            conversation.run_append_only_turn(&replicas, &provider, GET_EVENT).await,
            1,
            "the mode is kept"
        );
    }
    for index in [CONVERSATION_COUNT, CONVERSATION_COUNT + 21] {
        assert_eq!(
            Conversation::new(index).run_append_only_turn(&replicas, &provider, GET_EVENT).await,
            0
        );
    }

    redis.kill();
    replicas[1].reconfigure(&old_config).await;
    for conversation in &mut conversations {
        let prompt = format_unloaded_call(DELETE_ISSUE) + " " + &format_call(GET_ISSUE);
        conversation.run_turn(&replicas, &provider, &prompt, GET_ISSUE).await;
    }
    for replica in &replicas {
        assert!(replica.get_metric("toolgate_store_failures_total").await > 0.0);
        assert_contains(&replica.read_log(), &["WARN"]);
    }
}
