//! The adapter for OpenAI Chat Completions and compatible servers.

mod call;
mod history;
mod message;
mod reply;
mod request;
mod stream;
mod stream_call;
mod usage;

pub(super) struct Chat;
