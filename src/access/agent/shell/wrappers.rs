//! Programs that take a command as their arguments, such as `env`, `sudo` and `xargs`.

use super::word::{Expansion, Word};

/// The largest number of options that one wrapper may have.
const MAX_OPTIONS: usize = 16;

/// The option syntax of a wrapper. An option that is not listed makes the command undeterminable.
#[derive(Debug)]
pub(super) struct Wrapper {
    name: &'static str,
    /// Short options, in `getopt` notation: a colon follows a letter that takes a value.
    short_options: &'static str,
    /// Space-separated long options. `=` follows a name that takes a value.
    long_options: &'static str,
    /// The number of operands before the command, such as the duration of `timeout`.
    operand_count: usize,
}

/// A wrapper's arguments, split at the start of the command.
#[derive(Debug)]
pub(super) struct WrappedCommand<'w> {
    /// Each option's letter or long name, with its value.
    pub(super) options: Vec<(&'w str, Option<Word>)>,
    pub(super) words: &'w [Word],
}

const WRAPPERS: [Wrapper; 20] = [
    Wrapper::new("builtin", "", ""),
    Wrapper::new("busybox", "", "list"),
    Wrapper::new("caffeinate", "dimsut:w:", ""),
    Wrapper::new("command", "pvV", ""),
    Wrapper::new("doas", "nu:", ""),
    Wrapper::new("env", "i0vu:C:", "ignore-environment null debug unset= chdir="),
    Wrapper::new("exec", "cla:", ""),
    Wrapper { operand_count: 1, ..Wrapper::new("flock", "sxnuow:E:", "nonblock timeout=") },
    Wrapper::new("ionice", "tc:n:", "ignore class= classdata="),
    Wrapper::new("nice", "0123456789n:", "adjustment="),
    Wrapper::new("nocorrect", "", ""),
    Wrapper::new("noglob", "", ""),
    Wrapper::new("nohup", "", ""),
    Wrapper::new("setsid", "cfw", "ctty fork wait"),
    Wrapper::new("stdbuf", "i:o:e:", "input= output= error="),
    Wrapper::new(
        "sudo",
        "AbEHkKlnPSvC:D:g:p:T:u:",
        "non-interactive preserve-env set-home stdin list user= group= chdir=",
    ),
    Wrapper::new("time", "lpqvf:", "portability quiet verbose format="),
    Wrapper {
        operand_count: 1,
        ..Wrapper::new(
            "timeout",
            "fpvk:s:",
            "foreground preserve-status verbose kill-after= signal=",
        )
    },
    Wrapper::new("watch", "bcdegptwxn:", "beep color differences errexit exec no-title interval="),
    Wrapper::new(
        "xargs",
        "0ioprtxa:d:E:I:J:L:n:P:R:S:s:",
        "null no-run-if-empty verbose exit interactive open-tty replace arg-file= delimiter= \
         eof max-args= max-procs= max-chars=",
    ),
];

impl Wrapper {
    const fn new(
        name: &'static str,
        short_options: &'static str,
        long_options: &'static str,
    ) -> Self {
        Self { name, short_options, long_options, operand_count: 0 }
    }

    pub(super) fn find_by_program(program: &str) -> Option<&'static Self> {
        WRAPPERS.iter().find(|wrapper| wrapper.name == program)
    }

    /// Finds the command in `arguments`. Returns `None` if its position cannot be determined.
    pub(super) fn parse_arguments<'w>(&self, arguments: &'w [Word]) -> Option<WrappedCommand<'w>> {
        let mut command = WrappedCommand { options: Vec::new(), words: arguments };
        while command.words.first().is_some_and(Word::could_be_flag) {
            let option = command.take_word()?.as_literal()?;
            match option.strip_prefix("--") {
                Some("") => break,
                Some("help" | "version") => return Some(WrappedCommand { words: &[], ..command }),
                Some(long_option) => self.parse_long_option(long_option, &mut command)?,
                None => self.parse_short_options(option.get(1..)?, &mut command)?,
            }
        }
        if command.options.len() > MAX_OPTIONS {
            return None;
        }
        for _ in 0..self.operand_count.min(command.words.len()) {
            command.take_word()?;
        }
        Some(command)
    }

    fn parse_long_option<'w>(
        &self,
        option: &'w str,
        command: &mut WrappedCommand<'w>,
    ) -> Option<()> {
        let (name, attached_value) = match option.split_once('=') {
            Some((name, value)) => (name, Some(Word::literal(value))),
            None => (option, None),
        };
        let known =
            self.long_options.split(' ').find(|known| known.trim_end_matches('=') == name)?;
        let value = match attached_value {
            None if known.ends_with('=') => Some(command.take_word()?.clone()),
            value => value,
        };
        command.options.push((name, value));
        Some(())
    }

    fn parse_short_options<'w>(
        &self,
        bundle: &'w str,
        command: &mut WrappedCommand<'w>,
    ) -> Option<()> {
        let mut remainder = bundle;
        while !remainder.is_empty() {
            let (letter, rest) = remainder.split_at_checked(1)?;
            let takes_value = self.short_options.split_once(letter)?.1.starts_with(':');
            // The value of `xargs -i` is optional, and so must be attached.
            let has_attached_value =
                (takes_value || (self.name, letter) == ("xargs", "i")) && !rest.is_empty();
            if has_attached_value {
                command.options.push((letter, Some(Word::literal(rest))));
                break;
            }
            let value = if takes_value { Some(command.take_word()?.clone()) } else { None };
            command.options.push((letter, value));
            remainder = rest;
        }
        Some(())
    }
}

impl<'w> WrappedCommand<'w> {
    /// Removes the next word. Returns `None` if there is none, or if it could expand to several.
    pub(super) fn take_word(&mut self) -> Option<&'w Word> {
        self.words.split_off_first().filter(|word| word.expansion <= Expansion::Single)
    }

    pub(super) fn has_option(&self, names: &[&str]) -> bool {
        self.options.iter().any(|(name, _)| names.contains(name))
    }
}
