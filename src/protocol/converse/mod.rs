//! The adapter for Bedrock Converse.

mod block;
mod history;
mod reply;
mod request;
mod stream;
mod usage;

pub(super) struct Converse;
