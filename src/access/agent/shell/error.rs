//! Reasons that the commands of a script cannot be determined.

use crate::escape::quote_escaped;

/// `Display` gives the reason and the correction, for the model.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum AnalysisError {
    #[error("the command is too large to check; split it into smaller commands")]
    TooLarge,
    #[error("the command is nested too deeply to check; split it into simpler commands")]
    TooDeep,
    #[error("the command cannot be parsed as Bash; correct it or write it in simpler syntax")]
    Syntax,
    /// The parser and Bash could read this text differently.
    #[error("the syntax at {} cannot be checked; write it literally in simpler syntax", quote_escaped(.0))]
    AmbiguousSyntax(String),
    #[error("the program {} is computed at run time; write it literally", quote_escaped(.0))]
    ComputedProgram(String),
    /// A program or variable makes the shell run commands that are not in the script.
    #[error("the commands that {} would run cannot be determined; write them literally", quote_escaped(.0))]
    IndirectExecution(String),
    #[error("only a POSIX shell such as Bash can be used")]
    ForeignShell,
    #[error("the input must be complete lines without control characters")]
    PartialInput,
}
