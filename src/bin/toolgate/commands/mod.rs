//! The commands that run offline: every command except `serve`.

pub mod check;
pub mod decide;
pub mod explain;
pub mod report;
pub mod rewrite;
pub mod search;
pub mod verify;
