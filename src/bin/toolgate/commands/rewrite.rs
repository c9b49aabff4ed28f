//! `toolgate rewrite`: prints the body that the layer would send upstream for one request.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tower_toolgate::ToolGateLayer;
use tower_toolgate::access::Access;

use crate::config::Config;
use crate::files;
use crate::output::{self, OutputFormat};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file [default: every setting at its default, and every tool allowed]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The account that sends the request
    #[arg(long, value_name = "NAME")]
    pub(super) account: Option<String>,
    /// The request's path, which selects its API [default: /v1/messages, /v1/chat/completions or
    /// /v1/responses, by the request's shape]
    #[arg(long)]
    path: Option<String>,
    #[command(flatten)]
    pub(super) format: OutputFormat,
    /// A file with the request's body, or - for standard input
    request: PathBuf,
}

/// A request file, and the layer that its configuration describes.
pub(super) struct LoadedRequest {
    pub(super) layer: ToolGateLayer,
    pub(super) access: Access,
    pub(super) path: String,
    pub(super) body: Bytes,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let LoadedRequest { layer, path, body, .. } = args.load_request()?;
    let rewrite = layer
        .rewrite(&path, args.account.as_deref(), body)
        .with_context(|| args.get_file_name())?;
    output::print_bytes(&rewrite.body())?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    pub(super) fn load_request(&self) -> Result<LoadedRequest> {
        let config = files::read_config(self.config.as_deref())?;
        check_account(&config, self.account.as_deref())?;
        let text = files::read_text(&self.request)?;
        // The layer reports byte offsets instead of lines, and passes some bodies through unparsed.
        serde_json::from_str::<IgnoredAny>(&text)
            .map_err(|error| files::describe_json_error(&self.request, 0, &error))?;
        let path = match &self.path {
            Some(path) => path.clone(),
            None => infer_path(&text).with_context(|| self.get_file_name())?.to_owned(),
        };
        let access = Access::new(config.policy.clone(), self.account.as_deref())?;
        let layer = ToolGateLayer::new(config.policy).with_settings(config.settings);
        Ok(LoadedRequest { layer, access, path, body: text.into() })
    }

    pub(super) fn get_file_name(&self) -> String {
        self.request.display().to_string()
    }
}

/// Checks that `account` is defined in `config`, or that it is `None` and `config` has no accounts.
pub(super) fn check_account(config: &Config, account: Option<&str>) -> Result<()> {
    let names: Vec<&str> = config.accounts.keys().map(String::as_str).collect();
    match account {
        None if !names.is_empty() => {
            bail!(
                "the configuration has accounts; give --account with one of: {}",
                names.join(", ")
            )
        }
        Some(name) if names.is_empty() => {
            bail!("there is no account {name:?}; give --config with a file that defines it")
        }
        Some(name) if !names.contains(&name) => {
            bail!("there is no account {name:?}; give one of: {}", names.join(", "))
        }
        _ => Ok(()),
    }
}

/// Infers the path from the keys of `body`. A fixed default would misread some requests silently:
/// parsed as Messages, a Chat Completions request has tools without names.
fn infer_path(body: &str) -> Result<&'static str> {
    #[derive(Deserialize)]
    struct RequestShape {
        messages: Option<IgnoredAny>,
        input: Option<IgnoredAny>,
        contents: Option<IgnoredAny>,
        functions: Option<IgnoredAny>,
        #[serde(rename = "toolConfig")]
        tool_config: Option<IgnoredAny>,
        tools: Option<Vec<ToolShape>>,
    }
    #[derive(Deserialize)]
    struct ToolShape {
        function: Option<IgnoredAny>,
    }

    // The layer reports the error for a body of any other shape.
    let Ok(shape) = serde_json::from_str::<RequestShape>(body) else {
        return Ok("/v1/messages");
    };
    let has_chat_tools = shape.tools.iter().flatten().any(|tool| tool.function.is_some());
    Ok(match shape {
        RequestShape { contents: Some(_), .. } => {
            bail!("this looks like Gemini; give --path /v1beta/models/MODEL:generateContent")
        }
        RequestShape { tool_config: Some(_), .. } => {
            bail!("this looks like Converse; give --path /model/MODEL/converse")
        }
        RequestShape { messages: None, input: Some(_), .. } => "/v1/responses",
        _ if has_chat_tools || shape.functions.is_some() => "/v1/chat/completions",
        _ => "/v1/messages",
    })
}
