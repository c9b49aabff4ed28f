//! What the arguments of well-known programs mean to a deny entry.

use std::borrow::Cow;

use super::analysis::Command;
use super::word::{Expansion, UNKNOWN, Word};

/// Programs, and their space-separated subcommands that neither have nor run other subcommands.
const LEAF_SUBCOMMANDS: [(&str, &str); 3] = [
    (
        "git",
        "add apply blame branch cat-file checkout cherry-pick clean clone commit describe diff \
         fetch grep log ls-files ls-tree merge merge-base mv pull push reset restore rev-list \
         rev-parse revert rm shortlog show status switch tag",
    ),
    ("cargo", "add bench build check clippy doc fmt run test tree update"),
    ("npm", "ci install ls test view"),
];

/// Programs with no option that takes the next word, so that `--` always ends their options.
const PROGRAMS_WITHOUT_OPTION_VALUES: [&str; 2] = ["rm", "rmdir"];

/// Returns the index and the name of the subcommand, if it is one of [`LEAF_SUBCOMMANDS`].
pub(super) fn find_leaf_subcommand(command: &Command) -> Option<(usize, &str)> {
    let (_, names) = LEAF_SUBCOMMANDS.iter().find(|(program, _)| *program == command.program)?;
    let mut index = 1;
    loop {
        match command.words.get(index)?.as_literal()? {
            "--no-pager" => index += 1,
            "-C" if command.program == "git"
                && command.words.get(index + 1)?.expansion <= Expansion::Single =>
            {
                index += 2;
            }
            word => return names.split(' ').any(|name| name == word).then_some((index, word)),
        }
    }
}

/// Returns the arguments of `command`, with the options that they imply. A word that cannot be an
/// option is marked as such.
pub(super) fn normalize_arguments(command: &Command) -> Cow<'_, [Word]> {
    let mut arguments = Cow::Borrowed(command.words.get(1..).unwrap_or_default());
    let find_literal = |text| arguments.iter().position(|word| word.as_literal() == Some(text));
    if PROGRAMS_WITHOUT_OPTION_VALUES.contains(&command.program.as_str())
        && let Some(index) = find_literal("--")
    {
        for operand in arguments.to_mut().iter_mut().skip(index + 1) {
            operand.is_never_flag = true;
        }
    } else if command.program == "git"
        && let Some(index) = find_literal("push")
    {
        let push_arguments = arguments.get(index + 1..).unwrap_or_default();
        let could_start_with_plus = |word: &Word| {
            word.expansion != Expansion::Literal && word.get_known_prefix().is_empty()
        };
        if push_arguments.iter().any(is_forcing_argument) {
            arguments.to_mut().extend(["--force", "-f"].map(Word::literal));
        } else if push_arguments.iter().any(could_start_with_plus) {
            let text = format!("--force{UNKNOWN}");
            arguments.to_mut().push(Word { text, ..Word::unknown(Expansion::Single) });
        }
    }
    arguments
}

/// Returns whether `word` makes `git push` force an update: a `+` refspec, or `--mirror`, which Git
/// accepts abbreviated.
fn is_forcing_argument(word: &Word) -> bool {
    word.text.starts_with('+')
        || (word.text.starts_with("--m") && "--mirror".starts_with(&word.text))
}
