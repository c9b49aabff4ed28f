//! Errors from building rules.

/// The reason that a rule could not be built.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidRule {
    /// The JSON pointer is not empty and does not start with `/`.
    #[error("the pointer {0:?} must start with a slash, as in \"/file_path\"")]
    Pointer(String),
    /// The regular expression does not compile.
    #[error("{0}")]
    Regex(String),
    /// The directory is empty, is ambiguous, or starts with `..`.
    #[error("{0:?} is not a directory that a path can be under; give one such as \"/workspace\"")]
    Folder(String),
    /// The directory of a file rule is not an absolute path.
    #[error("{0:?} is not an absolute path; give one such as \"/workspace\"")]
    RelativeDirectory(String),
    /// The path pattern does not compile.
    #[error("invalid path pattern {pattern:?}: {reason}; give one such as \"**/.env\"")]
    PathPattern {
        /// The pattern as written.
        pattern: String,
        /// The syntax error.
        reason: String,
    },
    /// The entry of a shell rule is not a program name followed by literal words.
    #[error(
        "{0:?} is not a program name followed by literal words; give one such as \"git push\", \
         without wildcards, variables or operators"
    )]
    Command(String),
    /// The entry of a web rule is not a host name.
    #[error(
        "{0:?} is not a host; give one such as \"docs.rs\" or \"*.github.com\", without a scheme, \
         port or path"
    )]
    Host(String),
    /// A rule set lists a group that the policy does not define.
    #[error("the group {0:?} is not defined; define it or remove it from `groups`")]
    UndefinedGroup(String),
    /// A client tool whose kind has operands was given no pointer to them.
    #[error("the client tool {0:?} needs a pointer to its command, path or URL, such as \"/path\"")]
    MissingPointer(String),
    /// [`ArgumentRule::or_under`](super::ArgumentRule::or_under) was called on a regex rule.
    #[error("the directory {0:?} can only be added to an `under` rule")]
    UnexpectedDirectory(String),
}
