//! The supported APIs and their HTTP endpoints.

use percent_encoding::percent_decode_str;

/// An LLM API, which determines the format of request and response bodies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Api {
    Messages,
    Chat,
    Responses,
    Gemini,
    Converse,
}

/// An API together with its path and its stream framing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Messages,
    /// Messages through Vertex `rawPredict`.
    Vertex,
    /// Messages through Bedrock `InvokeModel`.
    Bedrock,
    Chat,
    Responses,
    Gemini,
    /// Gemini, streamed as one JSON array.
    GeminiArray,
    Converse,
}

/// The result of parsing a request path.
#[derive(Debug, Clone)]
pub struct Route {
    pub endpoint: Endpoint,
    pub model: Option<String>,
    pub stream: Option<bool>,
    /// The route counts tokens or compacts history, so the model generates no reply.
    pub is_token_count: bool,
}

impl Endpoint {
    pub const ALL: [Self; 8] = [
        Self::Messages,
        Self::Vertex,
        Self::Bedrock,
        Self::Chat,
        Self::Responses,
        Self::Gemini,
        Self::GeminiArray,
        Self::Converse,
    ];

    /// One endpoint for each API.
    pub const EACH_API: [Self; 5] =
        [Self::Messages, Self::Chat, Self::Responses, Self::Gemini, Self::Converse];

    pub fn api(self) -> Api {
        match self {
            Self::Messages | Self::Vertex | Self::Bedrock => Api::Messages,
            Self::Chat => Api::Chat,
            Self::Responses => Api::Responses,
            Self::Gemini | Self::GeminiArray => Api::Gemini,
            Self::Converse => Api::Converse,
        }
    }

    /// Returns a reasoning model with hosted search and prefix-bound reasoning, if the API has
    /// them.
    pub fn newest_model(self) -> &'static str {
        match self {
            Self::Messages => "claude-fable-5-2",
            Self::Vertex => "claude-opus-5-5",
            Self::Bedrock | Self::Converse => "us.anthropic.claude-opus-5-5-v1:0",
            Self::Chat => "deepseek-reasoner",
            Self::Responses => "gpt-6.2",
            Self::Gemini | Self::GeminiArray => "gemini-3-pro",
        }
    }

    /// Returns a model with neither hosted search nor prefix-bound reasoning.
    pub fn legacy_model(self) -> &'static str {
        match self {
            Self::Messages => "claude-opus-4-1",
            Self::Vertex => "claude-opus-4-1@20250805",
            Self::Bedrock | Self::Converse => "us.anthropic.claude-opus-4-1-20250805-v1:0",
            Self::Chat => "gpt-4.1",
            Self::Responses => "gpt-5.2",
            Self::Gemini | Self::GeminiArray => "gemini-2.5-flash",
        }
    }

    pub fn path(self, model: &str, stream: bool) -> String {
        let select_action = |streamed, buffered| if stream { streamed } else { buffered };
        let action = match self {
            Self::Messages => return "/v1/messages".into(),
            Self::Chat => return "/v1/chat/completions".into(),
            Self::Responses => return "/v1/responses".into(),
            Self::Vertex => select_action("streamRawPredict", "rawPredict"),
            Self::Bedrock => select_action("invoke-with-response-stream", "invoke"),
            Self::Gemini => select_action("streamGenerateContent?alt=sse", "generateContent"),
            Self::GeminiArray => select_action("streamGenerateContent", "generateContent"),
            Self::Converse => select_action("converse-stream", "converse"),
        };
        self.model_path(model, action)
    }

    /// Returns the token count path, or `None` for Chat Completions, which has none.
    pub fn count_path(self, model: &str) -> Option<String> {
        Some(match self {
            Self::Messages => "/v1/messages/count_tokens".into(),
            Self::Chat => return None,
            Self::Responses => "/v1/responses/input_tokens".into(),
            Self::Vertex => self.model_path("count-tokens", "rawPredict"),
            Self::Bedrock | Self::Converse => self.model_path(model, "count-tokens"),
            Self::Gemini | Self::GeminiArray => self.model_path(model, "countTokens"),
        })
    }

    fn model_path(self, model: &str, action: &str) -> String {
        match self {
            Self::Vertex => format!(
                "/v1/projects/demo/locations/global/publishers/anthropic/models/{model}:{action}"
            ),
            Self::Bedrock | Self::Converse => {
                format!("/model/{}/{action}", model.replace(':', "%3A").replace('/', "%2F"))
            }
            _ => format!("/v1beta/models/{model}:{action}"),
        }
    }
}

impl Route {
    /// Parses `target`, a path with an optional query. Any path prefix is accepted.
    pub fn parse(target: &str) -> Option<Self> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let fixed_routes = [
            ("/messages", Endpoint::Messages, false),
            ("/messages/count_tokens", Endpoint::Messages, true),
            ("/chat/completions", Endpoint::Chat, false),
            ("/responses", Endpoint::Responses, false),
            ("/responses/input_tokens", Endpoint::Responses, true),
            ("/responses/compact", Endpoint::Responses, true),
        ];
        if let Some((_, endpoint, is_token_count)) =
            fixed_routes.into_iter().find(|row| path.ends_with(row.0))
        {
            return Some(Self { endpoint, model: None, stream: None, is_token_count });
        }
        let (model, action) = match path.rsplit_once("/models/") {
            Some((_, rest)) => rest.rsplit_once(':')?,
            None => path.split_once("/model/")?.1.rsplit_once('/')?,
        };
        let gemini =
            if query.contains("alt=sse") { Endpoint::Gemini } else { Endpoint::GeminiArray };
        let (endpoint, stream, is_token_count) = match action {
            "rawPredict" | "streamRawPredict" => (Endpoint::Vertex, None, model == "count-tokens"),
            "invoke" => (Endpoint::Bedrock, Some(false), false),
            "invoke-with-response-stream" => (Endpoint::Bedrock, Some(true), false),
            "count-tokens" => (Endpoint::Bedrock, Some(false), true),
            "converse" => (Endpoint::Converse, Some(false), false),
            "converse-stream" => (Endpoint::Converse, Some(true), false),
            "generateContent" => (Endpoint::Gemini, Some(false), false),
            "streamGenerateContent" => (gemini, Some(true), false),
            "countTokens" => (Endpoint::Gemini, Some(false), true),
            _ => return None,
        };
        let model = Some(percent_decode_str(model).decode_utf8_lossy().into_owned());
        Some(Self {
            endpoint,
            model: model.filter(|model| model != "count-tokens"),
            stream,
            is_token_count,
        })
    }
}
