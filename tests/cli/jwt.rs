//! `[auth.jwt]`, against a loopback issuer.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use http::Response;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};

use crate::harness::*;
use crate::support::Endpoint;

const ISSUER: &str = "https://issuer.example";

struct SigningKey {
    header: Header,
    key: EncodingKey,
}

struct Issuer {
    url: String,
    state: Arc<Mutex<IssuerState>>,
}

#[derive(Default)]
struct IssuerState {
    jwks: String,
    fetch_count: usize,
}

impl SigningKey {
    fn new(key_id: &str, algorithm: Algorithm, key: EncodingKey) -> Self {
        Self { header: Header { kid: Some(key_id.into()), ..Header::new(algorithm) }, key }
    }

    fn generate(key_id: &str) -> Self {
        let der =
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der();
        Self::new(key_id, Algorithm::ES256, EncodingKey::from_ec_der(&der))
    }

    fn to_jwk(&self) -> Jwk {
        let mut jwk = Jwk::from_encoding_key(&self.key, self.header.alg).unwrap();
        jwk.common.key_id = self.header.kid.clone();
        jwk
    }

    /// Signs valid claims, with `overrides` applied. A null removes its claim.
    fn sign(&self, overrides: Value) -> String {
        let expiry = get_current_timestamp() + 600;
        let mut claims = json!({"iss": ISSUER, "aud": "toolgate", "sub": "bob", "exp": expiry});
        let members = claims.as_object_mut().unwrap();
        members.extend(overrides.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        jsonwebtoken::encode(&self.header, &claims, &self.key).unwrap()
    }
}

impl Issuer {
    async fn start(keys: &[&SigningKey]) -> Self {
        let state = Arc::new(Mutex::new(IssuerState::default()));
        let server_state = state.clone();
        let service = tower::service_fn(move |_| {
            let mut state = server_state.lock().unwrap();
            state.fetch_count += 1;
            std::future::ready(Ok::<_, Infallible>(Response::new(state.jwks.clone())))
        });
        let issuer = Self { url: start_server(service).await, state };
        issuer.publish_keys(keys);
        issuer
    }

    fn publish_keys(&self, keys: &[&SigningKey]) {
        let mut jwks = vec![json!({"kty": "unsupported", "kid": 1})];
        jwks.extend(keys.iter().map(|key| json!(key.to_jwk())));
        self.state.lock().unwrap().jwks = json!({"keys": jwks}).to_string();
    }

    fn set_error_response(&self) {
        self.state.lock().unwrap().jwks = "<html>".into();
    }

    fn get_fetch_count(&self) -> usize {
        self.state.lock().unwrap().fetch_count
    }

    fn format_config(&self) -> String {
        format!(
            "[auth.jwt]\nissuer = '{ISSUER}'\naudience = 'toolgate'\njwks_url = '{}/keys'\n",
            self.url
        )
    }
}

async fn get_status(gateway: &Gateway, token: &str) -> u16 {
    let authorization = format!("Bearer {token}");
    gateway.get("/v1/models", &[("authorization", &authorization)]).await.status().as_u16()
}

async fn start_gateway(issuer: &Issuer, extra_config: &str) -> Gateway {
    let url = start_server(tower::service_fn(async |_| {
        Ok::<_, Infallible>(Response::new(String::new()))
    }));
    let config = format_upstream(&url.await) + &issuer.format_config() + extra_config;
    TestDirectory::new().start_gateway(&config, "").await
}

#[tokio::test]
async fn a_token_selects_the_account_and_groups_and_is_never_forwarded() {
    let key = SigningKey::generate("a");
    let issuer = Issuer::start(&[&key]).await;
    let (provider, upstream) = start_simulator().await;
    let rules = "account_claim = 'email'\ngroups_claim = '/realm/roles'\n\
                 [groups.interns]\ndeny = ['mcp__tracker__*']\n\
                 [accounts.'alice@example.com']\ndeny = ['*_get_issue']";
    let config = upstream + &issuer.format_config() + rules;
    let gateway = TestDirectory::new().start_gateway(&config, "--audit-log audit").await;
    for (claims, expected_calls) in [
        (json!({"email": "bob@example.com", "realm": {"roles": ["undefined"]}}), &[GET_ISSUE][..]),
        (json!({"email": "bob@example.com", "realm": {"roles": ["a", "interns"]}}), &[]),
        (json!({"email": "bob@example.com", "realm": {"roles": "interns"}}), &[]),
        (json!({"email": "alice@example.com", "aud": ["other", "toolgate"]}), &[]),
    ] {
        let token = key.sign(claims.clone());
        let mut client = create_streaming_client(Endpoint::Messages);
        client.headers.insert("x-api-key", token.parse().unwrap());
        client.headers.insert("authorization", format!("Bearer {token}").parse().unwrap());
        let turn = client.run_turn(&gateway.base_url(), &format_unloaded_call(GET_ISSUE)).await;
        assert_eq!(turn.unwrap().call_names(), expected_calls, "{claims}");
        assert!(!format!("{:?}", provider.last_request().headers).contains(&token));
    }
    assert_eq!(gateway.wait_for_audit_records(1).await[0]["account"], "bob@example.com");
    assert_eq!(issuer.get_fetch_count(), 1);
}

#[tokio::test]
async fn every_invalid_token_gets_the_same_401() {
    let key = SigningKey::generate("a");
    let secret = EncodingKey::from_secret(b"a published symmetric key").unwrap();
    let symmetric_key = SigningKey::new("symmetric", Algorithm::HS256, secret.clone());
    let issuer = Issuer::start(&[&key, &symmetric_key]).await;
    let gateway = start_gateway(&issuer, "groups_claim = 'groups'").await;
    let valid_token = key.sign(json!({}));
    assert_eq!(get_status(&gateway, &valid_token).await, 200);

    let now = get_current_timestamp();
    let invalid_claims = [
        json!({"iss": "https://other.example"}),
        json!({"iss": null}),
        json!({"aud": "other"}),
        json!({"aud": null}),
        json!({"exp": now - 10}),
        json!({"exp": null}),
        json!({"nbf": now + 300}),
        json!({"sub": null}),
        json!({"sub": ""}),
        json!({"groups": [1]}),
        json!({"_claim_names": {"groups": "source"}}),
    ];
    let mut tokens = Vec::from(invalid_claims.map(|claims| key.sign(claims)));
    for wrong_key in [
        SigningKey::generate("a"),
        SigningKey::generate("unknown"),
        SigningKey::new("a", Algorithm::HS256, secret),
        symmetric_key,
    ] {
        tokens.push(wrong_key.sign(json!({})));
    }
    // The header is {"alg":"none"}.
    tokens.push(format!("eyJhbGciOiJub25lIn0.{}.", valid_token.split('.').nth(1).unwrap()));
    tokens.push("a.b.c".into());

    let expected = gateway.get("/v1/models", &[]).await;
    for (index, token) in tokens.iter().enumerate() {
        let response = gateway.get("/v1/models", &[("x-api-key", token)]).await;
        assert_eq!(response.status(), 401, "token {index}");
        assert_eq!(response.body(), expected.body(), "token {index}");
    }
    gateway.wait_for_log("a token was refused", tokens.len()).await;
    assert!(!gateway.read_log().contains(valid_token.split('.').nth(1).unwrap()));
}

#[tokio::test]
async fn a_cached_token_expires() {
    let key = SigningKey::generate("a");
    let issuer = Issuer::start(&[&key]).await;
    let gateway = start_gateway(&issuer, "").await;
    let token = key.sign(json!({"exp": get_current_timestamp() + 1}));
    assert_eq!(get_status(&gateway, &token).await, 200);
    assert!(wait_until(async || get_status(&gateway, &token).await == 401).await);
}

#[tokio::test]
async fn key_rotation_is_followed_and_unknown_key_ids_are_rate_limited() {
    let old_key = SigningKey::generate("old");
    let new_key = SigningKey::generate("new");
    let issuer = Issuer::start(&[&old_key]).await;
    let gateway = start_gateway(&issuer, "").await;
    let old_token = old_key.sign(json!({}));
    assert_eq!(get_status(&gateway, &old_token).await, 200);

    issuer.publish_keys(&[&new_key]);
    assert_eq!(get_status(&gateway, &new_key.sign(json!({}))).await, 200);
    for _ in 0..20 {
        assert_eq!(get_status(&gateway, &old_token).await, 401);
    }
    assert!(issuer.get_fetch_count() <= 3);
}

#[tokio::test]
async fn an_issuer_outage_is_a_503_unless_keys_are_cached() {
    let key = SigningKey::generate("a");
    let issuer = Issuer::start(&[&key]).await;
    let warm_gateway = start_gateway(&issuer, "").await;
    assert_eq!(get_status(&warm_gateway, &key.sign(json!({}))).await, 200);

    issuer.set_error_response();
    warm_gateway.send_signal("HUP");
    warm_gateway.wait_for_log("reloaded", 1).await;
    assert_eq!(get_status(&warm_gateway, &key.sign(json!({"sub": "alice"}))).await, 200);
    let cold_gateway = start_gateway(&issuer, "").await;
    assert_eq!(get_status(&cold_gateway, &key.sign(json!({}))).await, 503);
}

#[tokio::test]
async fn a_provider_token_beside_the_gateway_token_is_forwarded() {
    let key = SigningKey::generate("a");
    let issuer = Issuer::start(&[&key]).await;
    let provider = RecordingUpstream::start().await;
    let config = format_upstream(&provider.url) + &issuer.format_config();
    let gateway = TestDirectory::new().start_gateway(&config, "").await;
    let token = key.sign(json!({}));
    let headers = [("authorization", "Bearer a.b.c"), ("x-toolgate-key", &token)];
    assert_eq!(gateway.get(&format!("/v1/models?key={token}"), &headers).await.status(), 200);
    let request = provider.take_request().unwrap();
    assert_eq!(request.uri, "/v1/models");
    assert_eq!(request.headers["authorization"], "Bearer a.b.c");
    assert!(!request.headers.contains_key("x-toolgate-key"));
}

#[test]
fn an_unsafe_or_incomplete_identity_table_is_a_configuration_error() {
    let jwt = "[auth.jwt]\nissuer = 'a'\n";
    for (config, expected) in [
        (format!("{jwt}jwks_url = 'https://login.example'"), "audience"),
        (format!("{jwt}audience = ''\njwks_url = 'https://login.example'"), "`aud`"),
        (format!("{jwt}audience = 'a'\njwks_url = 'http://login.example'"), "https://"),
        ("[accounts.a]\naccount_header = 'x-user'".into(), "needs key_env"),
        ("[accounts.a]\nkey_env = 'A'\ngroups_header = 'x-groups'".into(), "needs account_header"),
    ] {
        let error = TestDirectory::new().write("a.toml", config).run_error("check --config a.toml");
        assert_contains(&error, &["a.toml:1:", expected]);
    }
}
