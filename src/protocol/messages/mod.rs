//! The adapter for Anthropic Messages, also through Vertex AI and Bedrock `InvokeModel`.

mod block;
mod history;
mod reply;
mod request;
mod rounds;
mod stream;
mod tools;
mod usage;

pub(super) struct Messages;
