//! The adapter for Gemini's Interactions API, whose history and replies are lists of *steps*.

mod history;
mod partial_step;
mod reply;
mod request;
mod step;
mod stream;
mod tools;
mod usage;

pub(super) struct Interactions;
