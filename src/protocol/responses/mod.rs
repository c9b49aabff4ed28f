//! The adapter for OpenAI Responses and compatible servers.

mod history;
mod item;
mod reply;
mod request;
mod stream;
mod tools;
mod usage;

pub(super) struct Responses;
