//! The causes of a script's failure.

use std::time::Duration;

/// The model reads each message after the words "The script failed: ".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum ScriptError {
    #[error("{0}")]
    Exception(String),
    #[error(
        "it ran past the time limit of {0:?}. Check for an infinite loop, or do less in one script."
    )]
    Timeout(Duration),
    #[error("it exceeded the memory limit of {0} bytes. Keep, print and pass less data.")]
    MemoryLimit(usize),
    #[error("it exceeded the limit of {0} tool calls. Split the work among several scripts.")]
    CallLimit(usize),
    #[error("it awaits a promise that nothing will settle.")]
    UnsettledPromise,
    #[error("the code starts with a Markdown fence. Send plain JavaScript.")]
    MarkdownFence,
    #[error(
        "it could not be resumed, because it no longer makes the calls that it made before. \
         The available tools have probably changed. Write a new script for the remaining work."
    )]
    ReplayDiverged,
    #[error("the sandbox is busy with scripts that exceeded their time limit. Try again later.")]
    TooManyAbandonedThreads,
    #[error("internal sandbox error: {0}.")]
    Engine(String),
}

impl From<rquickjs::Error> for ScriptError {
    fn from(error: rquickjs::Error) -> Self {
        Self::Engine(error.to_string())
    }
}
