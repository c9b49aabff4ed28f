//! Per-request tool state: name resolution, and the tools that the model has loaded.

pub(crate) mod loaded_tools;
pub(crate) mod resolver;
