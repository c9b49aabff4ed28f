//! Decides how a request's tools are offered to the model.
//!
//! [`planner`] caches one [`ToolPlan`] for each combination of tool list, grants and settings. The
//! [`builder`] runs these steps:
//!
//! 1. [`catalog`] authorizes every tool.
//! 2. [`placement`] finds the granted tools that can be deferred.
//! 3. [`style`] selects the deferral style that the API and the model support.
//! 4. [`injected_tools`] and [`namespaces`] add what that style needs, with text from [`prompt`].
//! 5. [`tool_list`] serializes the upstream tool list, from granted tools only.
//!
//! Plans for the same tool list keep their common data once, in [`shared_tools`].

mod builder;
pub(crate) mod catalog;
mod declarations;
mod events;
mod grouping;
pub(crate) mod injected_tools;
mod namespaces;
mod placement;
pub(crate) mod planner;
pub(crate) mod prompt;
mod search_index;
mod shared_tools;
pub(crate) mod style;
#[cfg(test)]
mod tests;
mod text_pool;
mod tool_list;
mod tool_plan;

pub(crate) use builder::refuse_too_many_tools;
pub(crate) use placement::PlacementReason;
pub(crate) use search_index::NameIndex;
pub(crate) use tool_plan::ToolPlan;
