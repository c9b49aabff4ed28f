//! The paths outside the model routes. Every function takes a normalized path.

/// Patterns for the last segments of routes that take a body and no tools. `*` matches one segment.
const TOOL_FREE_SUFFIXES: &[&str] = &[
    "embeddings",
    "embed",
    "moderations",
    "classifications",
    "rerank",
    "ocr",
    "tokenize",
    "detokenize",
    "fim/completions",
    "speech",
    "transcriptions",
    "translations",
    "audio/voices",
    "audio/voice_consents",
    "audio/voice_consents/*",
    "edits",
    "generations",
    "variations",
    "videos",
    "videos/extensions",
    "videos/characters",
    "videos/*/remix",
    "files",
    "uploads",
    "parts",
    "uploads/*/complete",
    "uploads/*/cancel",
    "vector_stores",
    "vector_stores/*",
    "vector_stores/*/search",
    "vector_stores/*/files/*",
    "vector_stores/*/file_batches",
    "vector_stores/*/file_batches/*/cancel",
    "filesearchstores",
    "guardrail/*/version/*/apply",
    "event_logging/batch",
    "event_logging/*/batch",
    "show",
    "token",
];

/// Google's custom methods, which follow a colon, that take no tools.
const TOOL_FREE_METHODS: &[&str] = &[
    "embedcontent",
    "batchembedcontents",
    "asyncbatchembedcontent",
    "computetokens",
    "register",
    "importfile",
    "uploadtofilesearchstore",
];

/// The segment that precedes each of Code Assist's methods.
pub(super) const CODE_ASSIST_RESOURCE: &str = "v1internal";

/// Code Assist's methods for accounts, settings, quota and telemetry.
const TOOL_FREE_CODE_ASSIST_METHODS: &[&str] = &[
    "loadcodeassist",
    "onboarduser",
    "fetchuserinfo",
    "fetchadmincontrols",
    "fetchavailablemodels",
    "listexperiments",
    "retrieveuserquota",
    "retrieveuserquotasummary",
    "getcodeassistglobalusersetting",
    "setcodeassistglobalusersetting",
    "recordcodeassistmetrics",
    "recordclientevent",
];

/// Methods that take no tools on Google's models. On a custom endpoint they can serve a chat model.
const PREDICT_METHODS: &[&str] = &["predict", "predictlongrunning", "fetchpredictoperation"];

/// Substrings of the ids of Bedrock models that cannot call tools.
const TOOL_FREE_MODELS: &[&str] = &["embed", "rerank", "stability.", "titan-image", "nova-canvas"];

/// Segments under which a provider stores replies, or conversations that contain them.
const STORED_REPLY_SEGMENTS: &[&str] = &[
    "responses",
    "conversations",
    "completions",
    "threads",
    "assistants",
    "interactions",
    "sessions",
    "agents",
    "realtime",
    "async-invoke",
];

/// Segments under which a provider stores files and other data of an API key.
const STORED_DATA_SEGMENTS: &[&str] =
    &["files", "vector_stores", "filesearchstores", "cachedcontents", "containers", "videos"];

/// Segments after which the next segment is a name that a user chose.
const NAMED_COLLECTIONS: &[&str] =
    &["projects", "locations", "deployments", "accounts", "workspaces", "filesearchstores"];

/// Returns whether a request body on `path` cannot hold tools.
pub(super) fn is_tool_free(path: &str) -> bool {
    let Some((resource, method)) =
        path.rsplit_once(':').filter(|(_, method)| !method.contains('/'))
    else {
        return TOOL_FREE_SUFFIXES.iter().any(|pattern| has_suffix(path, pattern));
    };
    if has_suffix(resource, CODE_ASSIST_RESOURCE) {
        return TOOL_FREE_CODE_ASSIST_METHODS.contains(&method);
    }
    let is_google_model = has_suffix(resource, "google/models/*")
        || (has_suffix(resource, "models/*") && !resource.contains("/publishers/"));
    TOOL_FREE_METHODS.contains(&method) || (is_google_model && PREDICT_METHODS.contains(&method))
}

/// Returns whether `path` invokes a Bedrock model that cannot call tools.
pub(super) fn is_tool_free_model(path: &str) -> bool {
    let model = path.split_once("/model/").and_then(|(_, rest)| rest.strip_suffix("/invoke"));
    model.is_some_and(|model| TOOL_FREE_MODELS.iter().any(|word| model.contains(word)))
}

/// Returns whether `path` belongs to a batch of model requests.
pub(super) fn is_batch(path: &str) -> bool {
    let is_batch_word = |word: &str| {
        matches!(word, "batch" | "batches" | "batchgeneratecontent" | "batchpredictionjobs")
    };
    iter_keywords(path).any(is_batch_word) && !path.contains("/event_logging/")
}

/// Returns whether `path` can return stored model output.
pub(super) fn has_stored_replies(path: &str) -> bool {
    iter_keywords(path).any(|word| STORED_REPLY_SEGMENTS.contains(&word))
        && !has_suffix(path, "organization/usage/*")
        && !has_suffix(path, "fim/completions")
}

/// Returns whether `path` is, or is below, a collection of stored data.
pub(super) fn has_stored_data(path: &str) -> bool {
    iter_keywords(path).any(|word| STORED_DATA_SEGMENTS.contains(&word))
}

/// Iterates over the segments and the custom method of `path`, without the names that users chose.
pub(super) fn iter_keywords(path: &str) -> impl Iterator<Item = &str> {
    let mut follows_collection = false;
    let keywords = path.split('/').filter(move |segment| {
        let is_name = follows_collection;
        follows_collection = !is_name && NAMED_COLLECTIONS.contains(segment);
        !is_name
    });
    keywords.flat_map(|segment| segment.split(':'))
}

fn has_suffix(path: &str, pattern: &str) -> bool {
    let mut segments = path.rsplit('/');
    pattern
        .rsplit('/')
        .all(|expected| segments.next().is_some_and(|actual| expected == "*" || expected == actual))
}
