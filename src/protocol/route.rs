//! Classification of a request by its method and path.

use http::Method;

use super::route_table;
use crate::codec::Framing;
use crate::settings::Api;

/// Whether the gateway can inspect a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Route {
    /// The request carries tools in a format that an adapter parses.
    Model(Endpoint),
    /// Neither the request nor its reply can carry tools or calls.
    ToolFree,
    /// The exchange may carry tools or calls that the gateway cannot check. The value is the reason.
    Uninspectable(&'static str),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) api: Api,
    pub(crate) operation: Operation,
    /// The model, where the path names it.
    pub(crate) model: Option<String>,
    /// The path asks for a stream.
    pub(crate) is_streaming: bool,
    /// The query asks for server-sent events.
    pub(crate) requests_sse: bool,
    pub(crate) is_bedrock: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Generate,
    Count,
    Compact,
    /// The request creates or updates a cached prefix, which later requests refer to.
    Cache,
    /// The request has no model input, and its reply is one that the provider stored earlier.
    Fetch,
}

/// Returns `path` as the most lenient server would read it: decoded, in lower case, and without dot
/// segments, empty segments or parameters. Returns `None` if servers would differ on where it ends.
pub(crate) fn normalize_path(path: &str) -> Option<String> {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy().to_lowercase();
    // Some servers end the path at `;`. Behind a proxy that decodes it, they end it at `?` or `#`.
    let (truncated, _) = decoded.split_once([';', '?', '#']).unwrap_or_default();
    let normalized_path = resolve_segments(&decoded);
    (truncated.is_empty() || resolve_segments(truncated) == normalized_path)
        .then_some(normalized_path)
}

fn resolve_segments(path: &str) -> String {
    let mut resolved = String::with_capacity(path.len());
    for segment in path.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default().trim() {
            "" | "." => {}
            ".." => resolved.truncate(resolved.rfind('/').unwrap_or(0)),
            name => resolved.extend(["/", name]),
        }
    }
    resolved
}

impl Route {
    /// `path` may have a query.
    pub(crate) fn from_request(method: &Method, path: &str, has_body: bool) -> Self {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let Some(normalized) = normalize_path(path) else {
            return Self::Uninspectable("servers would differ on which route this path names");
        };
        let sends_body = has_body || matches!(*method, Method::POST | Method::PUT | Method::PATCH);
        if sends_body && let Some(endpoint) = Endpoint::parse(&normalized, query) {
            return Self::Model(endpoint);
        }
        if !sends_body && matches!(*method, Method::DELETE | Method::OPTIONS | Method::HEAD) {
            return Self::ToolFree;
        }
        // A server that decodes such a path differently could route it to a model.
        let is_ambiguous = path.contains(['%', ';', '\\']) || path.contains("/.");
        if route_table::is_batch(&normalized) {
            Self::Uninspectable("a batch is answered later, where its calls cannot be checked")
        } else if route_table::has_stored_replies(&normalized) {
            Self::Uninspectable("this route can hold tools or calls that cannot be checked")
        } else if !sends_body
            || route_table::is_tool_free_model(&normalized)
            || (!is_ambiguous && route_table::is_tool_free(&normalized))
        {
            Self::ToolFree
        } else {
            Self::Uninspectable(
                "the gateway does not know this route, so it cannot check its tools",
            )
        }
    }
}

impl Endpoint {
    /// Returns the endpoint for a host's custom `path` that uses `api`.
    pub(crate) fn for_api(api: Api, path: &str) -> Self {
        match Route::from_request(&Method::POST, path, true) {
            Route::Model(endpoint) if endpoint.api == api => endpoint,
            _ => Self {
                api,
                operation: Operation::Generate,
                model: None,
                is_streaming: false,
                requests_sse: true,
                is_bedrock: api == Api::Converse,
            },
        }
    }

    /// Returns whether the path invokes a Bedrock model whose native format it does not identify.
    pub(crate) fn has_unknown_format(&self) -> bool {
        self.is_bedrock
            && self.api == Api::Messages
            && self.operation == Operation::Generate
            && self.model.as_ref().is_some_and(|model| !model.contains("claude"))
    }

    /// Returns the API in whose format errors on this endpoint are written.
    pub(crate) fn get_error_api(&self) -> Api {
        if self.is_bedrock { Api::Converse } else { self.api }
    }

    /// Returns the framing that this endpoint uses for a streamed reply.
    pub(crate) fn get_stream_framing(&self) -> Framing {
        match self.api {
            Api::Converse => Framing::Aws,
            Api::Messages if self.is_bedrock => Framing::AwsChunks,
            Api::Gemini | Api::CodeAssist if !self.requests_sse => Framing::Array,
            _ => Framing::Sse,
        }
    }

    /// Returns the framing of a reply with `content_type`, or `None` if it is one JSON value.
    /// `requested` is the framing that the request asked for.
    pub(crate) fn detect_framing(
        &self,
        content_type: &str,
        requested: Option<Framing>,
    ) -> Option<Framing> {
        let media_type = content_type.split(';').next().unwrap_or_default().to_ascii_lowercase();
        if media_type.contains("event-stream") {
            Some(Framing::Sse)
        } else if media_type.contains("eventstream") {
            Some(if self.api == Api::Messages { Framing::AwsChunks } else { Framing::Aws })
        } else if media_type.contains("html") {
            None
        } else if media_type.contains("json") {
            requested.filter(|framing| *framing == Framing::Array)
        } else {
            requested
        }
    }

    fn parse(path: &str, query: &str) -> Option<Self> {
        let (parent_path, last_segment) = path.rsplit_once('/')?;
        let parent = parent_path.rsplit('/').next()?;
        let mut endpoint = Self {
            api: Api::Messages,
            operation: Operation::Generate,
            model: None,
            is_streaming: false,
            requests_sse: query.split('&').any(|pair| pair.trim_start_matches('$') == "alt=sse"),
            is_bedrock: false,
        };
        (endpoint.api, endpoint.operation) = match (parent, last_segment) {
            (_, "messages")
                if !parent_path.contains("/threads/") && !parent_path.contains("/completions/") =>
            {
                (Api::Messages, Operation::Generate)
            }
            ("messages", "count_tokens") => (Api::Messages, Operation::Count),
            ("chat", "completions") => (Api::Chat, Operation::Generate),
            (_, "responses") => (Api::Responses, Operation::Generate),
            (_, "interactions") => (Api::Interactions, Operation::Generate),
            ("responses", "input_tokens") => (Api::Responses, Operation::Count),
            (_, "cachedcontents") => (Api::Gemini, Operation::Cache),
            ("cachedcontents", id) if !id.contains(':') => (Api::Gemini, Operation::Cache),
            ("responses", "compact") => (Api::Responses, Operation::Compact),
            _ => match last_segment.rsplit_once(':') {
                Some((model, method_name)) => {
                    endpoint.parse_google_method(parent_path, model, method_name)?
                }
                None => endpoint
                    .parse_bedrock_method(parent_path.split_once("/model/")?.1, last_segment)?,
            },
        };
        Some(endpoint)
    }

    fn parse_google_method(
        &mut self,
        parent_path: &str,
        model: &str,
        method_name: &str,
    ) -> Option<(Api, Operation)> {
        let is_raw_predict = method_name.ends_with("rawpredict");
        self.is_streaming = method_name == "streamgeneratecontent";
        self.model = (model != "count-tokens").then(|| model.to_owned());
        let mut gemini_api = Api::Gemini;
        if model == route_table::CODE_ASSIST_RESOURCE {
            gemini_api = Api::CodeAssist;
            self.model = None;
        }
        Some(match method_name {
            "generatecontent" | "streamgeneratecontent" => (gemini_api, Operation::Generate),
            "counttokens" => (gemini_api, Operation::Count),
            _ if is_raw_predict && self.model.is_none() => (Api::Messages, Operation::Count),
            _ if is_raw_predict && parent_path.ends_with("/anthropic/models") => {
                (Api::Messages, Operation::Generate)
            }
            _ if is_raw_predict && parent_path.ends_with("/mistralai/models") => {
                (Api::Chat, Operation::Generate)
            }
            _ => return None,
        })
    }

    fn parse_bedrock_method(&mut self, model: &str, method_name: &str) -> Option<(Api, Operation)> {
        // The ARN of an application inference profile does not identify its model.
        let may_be_claude =
            model.contains("claude") || model.contains(":application-inference-profile/");
        self.is_bedrock = true;
        self.is_streaming = method_name.ends_with("-stream");
        self.model = Some(model.to_owned());
        Some(match method_name {
            "converse" | "converse-stream" => (Api::Converse, Operation::Generate),
            "count-tokens" => (Api::Converse, Operation::Count),
            "invoke" | "invoke-with-response-stream" if may_be_claude => {
                (Api::Messages, Operation::Generate)
            }
            _ => return None,
        })
    }
}

/// Returns whether clients retry a refused WebSocket upgrade on `normalized_path` as plain HTTP requests.
pub(crate) fn has_http_fallback(normalized_path: &str) -> bool {
    normalized_path.ends_with("/responses")
}

/// Returns the API in whose format an error on `path` is written.
pub(crate) fn get_error_format(path: &str) -> Api {
    match Route::from_request(&Method::POST, path, true) {
        Route::Model(endpoint) => endpoint.get_error_api(),
        _ if path.contains("/messages") => Api::Messages,
        _ if path.contains("/model/") => Api::Converse,
        _ if path.contains("/interactions") => Api::Interactions,
        _ if path.contains("/v1beta") || path.contains("/v1internal") => Api::Gemini,
        _ => Api::Chat,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify_post(path: &str) -> Route {
        Route::from_request(&Method::POST, path, true)
    }

    #[test]
    fn every_spelling_of_a_model_route_is_inspected() {
        for (path, api) in [
            ("/v1/messages?beta=true", Api::Messages),
            ("//v1/./x/../Messages;a=b/", Api::Messages),
            ("/v1/chat%2Fcompletions", Api::Chat),
            ("/openai/deployments/d/chat/completions?api-version=1", Api::Chat),
            ("/openai/v1/responses", Api::Responses),
            ("/v1beta/models/gemini-3:streamGenerateContent?alt=sse", Api::Gemini),
            ("/v1/projects/p/publishers/anthropic/models/claude@1:streamRawPredict", Api::Messages),
            ("/model/arn%3Aaws%3Abedrock%3Ax%2Fus.anthropic.claude-v1%3A0/converse", Api::Converse),
            ("/model/anthropic.claude-v1:0/invoke", Api::Messages),
        ] {
            assert!(
                matches!(classify_post(path), Route::Model(endpoint) if endpoint.api == api),
                "{path}"
            );
        }
    }

    #[test]
    fn routes_without_tools_are_tool_free() {
        for path in [
            "/v1/uploads/upload_1/complete",
            "/v1/ocr",
            "/v1/vector_stores",
            "/v1/vector_stores/vs_1/search",
            "/v1/vector_stores/vs_1/file_batches",
            "/v1/videos/video_1/remix",
            "/v1/audio/voices",
            "/api/event_logging/batch",
            "/v1beta/files:register",
            "/v1beta/models/embedder-1:asyncBatchEmbedContent",
            "/upload/v1beta/fileSearchStores/s:uploadToFileSearchStore",
            "/v1/projects/batch-prod/locations/us/publishers/google/models/embedder-1:predict",
            "/v1/projects/agents/locations/us/publishers/google/models/veo:predictLongRunning",
            "/openai/deployments/batch/embeddings",
            "/guardrail/g1/version/2/apply",
            "/model/amazon.rerank-v1%3A0/invoke",
            "/model/amazon.nova-canvas-v1%3A0/invoke",
        ] {
            assert_eq!(classify_post(path), Route::ToolFree, "{path}");
        }
        let usage = Route::from_request(&Method::GET, "/v1/organization/usage/completions", false);
        assert_eq!(usage, Route::ToolFree);
        for path in [
            "/v1/projects/p/locations/us/endpoints/7:predict",
            "/v1/projects/p/locations/us/batchPredictionJobs",
            "/v1beta/models/m:batchGenerateContent",
            "/v1/vector_stores/vs_1/chat",
            "/v1/complete",
        ] {
            assert!(matches!(classify_post(path), Route::Uninspectable(_)), "{path}");
        }
    }

    #[test]
    fn unknown_and_ambiguous_routes_are_uninspectable() {
        assert_eq!(classify_post("/v1/embeddings"), Route::ToolFree);
        assert_eq!(Route::from_request(&Method::GET, "/v1/models", false), Route::ToolFree);
        for path in ["/v1/messages/batches", "/api/chat", "/api/chat%3F/embeddings"] {
            assert!(matches!(classify_post(path), Route::Uninspectable(_)), "{path}");
        }
        assert!(matches!(
            Route::from_request(&Method::GET, "/v1/responses/r", false),
            Route::Uninspectable(_)
        ));
    }
}
