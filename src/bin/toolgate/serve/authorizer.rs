//! `[authorizer]`: asks an HTTP service about each call, in the format of Open Policy Agent's
//! data API.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tower_toolgate::{Account, Approval, ApprovalFuture, Authorizer, PendingCall, ToolGateLayer};

use super::json_client::JsonClient;
use super::request_id::RequestId;
use super::secret::read_secret_header;
use super::upstream::Connector;
use crate::config;

const DEFAULT_DENIAL: &str = "The operator's authorization service denied this call.";

struct HttpAuthorizer(JsonClient);

#[derive(Serialize)]
struct DecisionRequest<'a> {
    input: DecisionInput<'a>,
}

#[derive(Serialize)]
struct DecisionInput<'a> {
    request_id: Option<&'a str>,
    account: Option<&'a str>,
    groups: Vec<&'a str>,
    forwarded_by: Option<&'a str>,
    tool: &'a str,
    arguments: &'a RawValue,
}

/// Returns a layer that shares the state of `base_layer` and asks the authorizer in `config`.
pub(super) fn add_authorizer(
    base_layer: &ToolGateLayer,
    config: &config::Authorizer,
    connector: &Connector,
) -> Result<ToolGateLayer> {
    let mut client = JsonClient::new(config.url.0.clone(), connector).context("authorizer.url")?;
    if let Some(variable) = &config.token_env {
        let value = read_secret_header("Bearer ", variable).context("authorizer.token_env")?;
        client.set_authorization(value);
    }
    Ok(base_layer.clone().with_authorizer(HttpAuthorizer(client)))
}

impl Authorizer for HttpAuthorizer {
    fn authorize(&self, call: PendingCall) -> ApprovalFuture<'_> {
        Box::pin(async move {
            let result = self.request_decision(&call).await;
            result.map_err(|error| format!("authorizer.url: {error:#}").into())
        })
    }
}

impl HttpAuthorizer {
    async fn request_decision(&self, call: &PendingCall) -> Result<Approval> {
        // Some servers send an empty string for a call without arguments.
        let arguments = if call.arguments().trim().is_empty() { "{}" } else { call.arguments() };
        // A client might repair invalid JSON into arguments that the service never evaluated.
        let Ok(arguments) = serde_json::from_str(arguments) else {
            return Ok(Approval::Deny("The arguments are not valid JSON.".into()));
        };
        let account = call.account();
        let input = DecisionInput {
            request_id: call.head().extensions.get().map(RequestId::as_str),
            account: account.map(Account::name),
            groups: account.into_iter().flat_map(Account::groups).collect(),
            forwarded_by: account.and_then(Account::forwarder),
            tool: call.tool(),
            arguments,
        };
        let body = serde_json::to_string(&DecisionRequest { input })?;
        let response: Value = self.0.post(body).await?;
        let result = response.get("result").context("the response has no `result`")?;
        if result.get("allow").unwrap_or(result).as_bool() == Some(true) {
            return Ok(Approval::Allow);
        }
        let message = result.get("message").and_then(Value::as_str).unwrap_or(DEFAULT_DENIAL);
        Ok(Approval::Deny(message.to_owned()))
    }
}
