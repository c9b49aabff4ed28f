//! Size limits and timeouts.

use std::time::Duration;

/// Size limits and timeouts. Exceeding one is an error, and never skips an access check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Bytes of one request body, after decoding.
    pub request_bytes: usize,
    /// Bytes of all the request bodies and replies that are buffered at one time.
    pub buffered_bytes: usize,
    /// Bytes of cached data: parsed tool lists and histories, search indexes and compiled schemas.
    pub cache_bytes: usize,
    /// Bytes of one event, of the buffered calls, or of one round's reply.
    pub reply_bytes: usize,
    /// Maximum number of tools in one request.
    pub tools: usize,
    /// Maximum number of tools sent to a Chat Completions server, including injected tools.
    pub chat_tools: usize,
    /// Maximum number of functions sent to Gemini, including injected tools.
    pub gemini_tools: usize,
    /// Bytes of a tool's name.
    pub name_bytes: usize,
    /// Maximum JSON nesting depth in a request.
    pub depth: usize,
    /// Bytes of a ranked query.
    pub query_bytes: usize,
    /// Maximum number of hidden rounds for one request.
    pub rounds: usize,
    /// Idle time after which a stream gets a keep-alive.
    pub keep_alive: Duration,
    /// Timeout of a journal store operation. A timed-out read counts as a miss.
    pub store_timeout: Duration,
    /// Timeout of the host's [`GrantSource`](crate::GrantSource), after which the request is refused.
    pub grants_timeout: Duration,
    /// Timeout of the host's authorizer for one call, after which the call is denied.
    pub authorizer_timeout: Duration,
    /// Timeout of each run of a script.
    pub script_time: Duration,
    /// Bytes of memory for one script.
    pub script_memory_bytes: usize,
    /// Bytes of stack for one script.
    pub script_stack_bytes: usize,
    /// Maximum number of tool calls from one script.
    pub script_calls: usize,
    /// Bytes of a script's printed text that reach the model.
    pub script_output_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: 128 << 20,
            buffered_bytes: 2 << 30,
            cache_bytes: 128 << 20,
            reply_bytes: 64 << 20,
            tools: 20_000,
            chat_tools: 128,
            gemini_tools: 512,
            name_bytes: 1024,
            depth: 512,
            query_bytes: 4 << 10,
            rounds: 10,
            keep_alive: Duration::from_secs(10),
            store_timeout: Duration::from_secs(1),
            grants_timeout: Duration::from_secs(5),
            authorizer_timeout: Duration::from_secs(600),
            script_time: Duration::from_secs(2),
            script_memory_bytes: 64 << 20,
            script_stack_bytes: 512 << 10,
            script_calls: 256,
            script_output_bytes: 32 << 10,
        }
    }
}
