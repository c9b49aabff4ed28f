//! Tests of `RedisStore` against real servers. They are ignored by default, since they need one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;
use tower_toolgate::store::{DEFAULT_TTL, RedisStore, Store};

use crate::conformance::StorePair;
use crate::helpers::*;
use crate::redis_server::RedisServer;

fn open_pair(ttl: Duration) -> StorePair {
    let server = RedisServer::start();
    let open_store = || Arc::new(RedisStore::new(&server.url(), ttl).unwrap());
    StorePair { first: open_store(), second: open_store(), _backend: Box::new(server) }
}

conformance_tests!(
    #[ignore = "needs redis-server"]
    open_pair
);

fn connect_directly(server: &RedisServer) -> redis::Connection {
    redis::Client::open(server.url()).unwrap().get_connection().unwrap()
}

/// A TCP proxy on loopback, which gives several servers one address as a load balancer does.
struct Proxy {
    url: String,
    /// The server's port for new connections.
    target_port: Arc<Mutex<u16>>,
    /// A send makes all existing connections stop forwarding, and leaves them open.
    stall_signal: watch::Sender<()>,
}

impl Proxy {
    async fn start(server: &RedisServer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            url: format!("redis://{}", listener.local_addr().unwrap()),
            target_port: Arc::new(Mutex::new(server.port)),
            stall_signal: watch::Sender::new(()),
        };
        let target_port = proxy.target_port.clone();
        let stall_signal = proxy.stall_signal.clone();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let port = *target_port.lock().unwrap();
                let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                let mut stall = stall_signal.subscribe();
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = stall.changed() => std::future::pending().await,
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    }
                });
            }
        });
        proxy
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn reconnects_after_an_outage() {
    let mut server = RedisServer::start();
    server.kill();
    let store = RedisStore::new(&server.url(), DEFAULT_TTL).unwrap();
    for n in 0..2 {
        assert!(store.get(&[build_key(n)]).await.is_err());
        assert!(store.put(&[(build_key(n), build_value(n))]).await.is_err());
        server.restart();
        put_record(&store, n, build_value(n)).await;
        assert_eq!(get_record(&store, n).await, Some(build_value(n)));
        server.kill();
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn reconnects_to_the_new_primary_after_a_failover() {
    let old_primary = RedisServer::start();
    let new_primary = RedisServer::start();
    let proxy = Proxy::start(&old_primary).await;
    let reader = RedisStore::new(&proxy.url, DEFAULT_TTL).unwrap();
    let writer = RedisStore::new(&proxy.url, DEFAULT_TTL).unwrap();
    put_record(&writer, 1, build_value(1)).await;
    assert_eq!(get_record(&reader, 1).await, Some(build_value(1)));

    let mut demotion = redis::cmd("REPLICAOF");
    demotion.arg("127.0.0.1").arg(new_primary.port);
    demotion.exec(&mut connect_directly(&old_primary)).unwrap();
    *proxy.target_port.lock().unwrap() = new_primary.port;

    put_record(&writer, 2, build_value(2)).await;
    assert_eq!(get_record(&reader, 2).await, Some(build_value(2)));
    assert_eq!(redis::cmd("DBSIZE").query(&mut connect_directly(&new_primary)), Ok(1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn reconnects_after_a_command_times_out() {
    let server = RedisServer::start();
    let proxy = Proxy::start(&server).await;
    let store = RedisStore::new(&proxy.url, DEFAULT_TTL).unwrap();
    put_record(&store, 1, build_value(1)).await;
    proxy.stall_signal.send(()).unwrap();
    assert!(store.get(&[build_key(1)]).await.is_err());
    assert_eq!(get_record(&store, 1).await, Some(build_value(1)));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn reconnects_when_callers_cancel_commands_on_a_stalled_connection() {
    let server = RedisServer::start();
    let proxy = Proxy::start(&server).await;
    let store = RedisStore::new(&proxy.url, DEFAULT_TTL).unwrap();
    put_record(&store, 1, build_value(1)).await;
    proxy.stall_signal.send(()).unwrap();
    for attempt in 0..40 {
        if let Ok(value) = timeout(Duration::from_millis(500), get_record(&store, 1)).await {
            assert!(attempt > 0, "the connection did not stall");
            assert_eq!(value, Some(build_value(1)));
            return;
        }
    }
    panic!("the store did not reconnect");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn records_are_encrypted_and_bound_to_their_keys() {
    let server = RedisServer::start();
    let store = RedisStore::new(&server.url(), DEFAULT_TTL).unwrap();
    assert!(!store.needs_sealing());
    store.put(&[1, 2].map(|n| (build_key(n), build_value(n)))).await.unwrap();
    let mut connection = connect_directly(&server);
    let names: [String; 2] = redis::cmd("KEYS").arg("toolgate:1:*").query(&mut connection).unwrap();
    let values: Vec<Vec<u8>> = redis::cmd("MGET").arg(&names).query(&mut connection).unwrap();
    assert_no_plaintext(&values.concat(), 1);
    assert!(!names.concat().contains(&*blake3::Hash::from(build_key(1).0).to_hex()));

    let swapped = [(&names[0], &values[1]), (&names[1], &values[0])];
    redis::cmd("MSET").arg(&swapped).exec(&mut connection).unwrap();
    assert_eq!(store.get(&[1, 2].map(build_key)).await.unwrap(), [None, None]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_1_value_is_readable() {
    // Version 1 used the same sealed bytes in Redis as in a file, where these are the first record.
    let first_frame = &include_bytes!("../fixtures/journal-v1")["toolgate journal 1\n".len()..];
    let length = u32::from_le_bytes(first_frame[8..12].try_into().unwrap()) as usize;
    let name_key = blake3::derive_key("tower-toolgate journal 1 name", b"golden");
    let name = format!("toolgate:1:{}", blake3::keyed_hash(&name_key, &build_key(1).0));
    let server = RedisServer::start();
    let mut command = redis::cmd("SET");
    command.arg(name).arg(&first_frame[28..28 + length]);
    command.exec(&mut connect_directly(&server)).unwrap();

    let store = RedisStore::new(&server.url(), DEFAULT_TTL).unwrap().with_secret(b"golden");
    assert_eq!(get_record(&store, 1).await, Some(build_value(1)));
}
