//! Lexical normalisation of file paths. Nothing here reads the file system.

use std::fmt;

use percent_encoding::percent_decode_str;

/// A path without `.`, `..` or empty segments.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct NormalPath {
    root: Root,
    segments: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Root {
    Relative,
    Posix,
    /// A Windows drive, with its letter in lower case.
    Drive(char),
    /// A Windows network share, `\\server\share`.
    Share,
}

/// The characters that separate a path's segments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Separators {
    Slash,
    SlashAndBackslash,
}

impl Separators {
    /// Returns every interpretation of `path` that a client could use. A backslash separates on
    /// Windows and is an ordinary character elsewhere, so a path must pass under each of them.
    pub(super) fn list_for(path: &str, base: Option<&NormalPath>) -> &'static [Self] {
        let is_windows = split_windows_root(path).is_some()
            || base.is_some_and(NormalPath::is_windows)
            || !path.contains('\\');
        if is_windows {
            &[Self::SlashAndBackslash]
        } else {
            &[Self::SlashAndBackslash, Self::Slash]
        }
    }

    fn as_chars(self) -> &'static [char] {
        match self {
            Self::Slash => &['/'],
            Self::SlashAndBackslash => &['/', '\\'],
        }
    }
}

impl NormalPath {
    /// Normalises `path`, resolving it against `base` if it is relative.
    ///
    /// Returns `None` if the path contains NUL, depends on a drive's current directory (`C:a`), or
    /// is relative and leaves its starting directory.
    pub(super) fn parse(path: &str, base: Option<&Self>, separators: Separators) -> Option<Self> {
        if path.contains('\0') {
            return None;
        }
        let separators = separators.as_chars();
        let (mut normal, remainder) = match (split_windows_root(path), base) {
            (Some((Root::Drive(_), rest)), _) if !rest.starts_with(['/', '\\']) => return None,
            (Some((root, rest)), _) => (Self::from_root(root), rest),
            (None, Some(Self { root: drive @ Root::Drive(_), .. }))
                if path.starts_with(separators) =>
            {
                (Self::from_root(*drive), path)
            }
            _ if path.starts_with(separators) => (Self::from_root(Root::Posix), path),
            (None, Some(base)) => (base.clone(), path),
            (None, None) => (Self::from_root(Root::Relative), path),
        };
        for segment in remainder.split(separators) {
            match segment {
                "" | "." => {}
                ".." => {
                    if normal.segments.pop().is_none() && normal.root == Root::Relative {
                        return None;
                    }
                }
                _ if normal.is_windows() => normal.segments.push(trim_windows_segment(segment)?),
                _ => normal.segments.push(segment.to_owned()),
            }
        }
        Some(normal)
    }

    fn from_root(root: Root) -> Self {
        Self { root, segments: Vec::new() }
    }

    pub(super) fn is_absolute(&self) -> bool {
        self.root != Root::Relative
    }

    /// Returns whether the path is relative and has no segments, as `.` is.
    pub(super) fn is_empty(&self) -> bool {
        !self.is_absolute() && self.segments.is_empty()
    }

    pub(super) fn is_windows(&self) -> bool {
        matches!(self.root, Root::Drive(_) | Root::Share)
    }

    /// Returns whether the path is `directory` or is inside it. `segment_matches` receives a
    /// segment of `directory` and one of this path, both in lower case for a Windows path.
    pub(super) fn is_under(
        &self,
        directory: &Self,
        segment_matches: impl Fn(&str, &str) -> bool,
    ) -> bool {
        self.root == directory.root
            && self.segments.len() >= directory.segments.len()
            && directory.segments.iter().zip(&self.segments).all(|(expected, actual)| {
                if self.is_windows() {
                    segment_matches(&expected.to_lowercase(), &actual.to_lowercase())
                } else {
                    segment_matches(expected, actual)
                }
            })
    }
}

/// Returns whether a client could expand or trim `path` into a different path, as with `~/a`,
/// `$HOME/a`, `%USERPROFILE%\a` and `file:///a`.
pub(super) fn is_client_expanded(path: &str) -> bool {
    path.starts_with(['~', '$', '%']) || path.starts_with("file:") || path.trim() != path
}

/// Lists the other paths that a client could open for `path`. Gemini CLI removes a leading `@` or
/// `@/`, and decodes percent escapes.
pub(super) fn list_rewritten_paths(path: &str) -> Vec<String> {
    let unprefixed = path.strip_prefix('@').map(|rest| rest.trim_start_matches(['/', '\\']));
    let mut paths = Vec::from_iter(unprefixed.map(str::to_owned));
    for encoded in std::iter::once(path).chain(unprefixed) {
        if let Ok(decoded) = percent_decode_str(encoded).decode_utf8()
            && decoded != encoded
        {
            paths.push(decoded.into_owned());
        }
    }
    paths
}

fn split_windows_root(path: &str) -> Option<(Root, &str)> {
    let device_path = [r"\\?\", r"\\.\", "//?/"].iter().find_map(|each| path.strip_prefix(each));
    let path = device_path.unwrap_or(path);
    if let Some((letter, rest)) = path.split_once(':')
        && let [letter] = letter.as_bytes()
        && letter.is_ascii_alphabetic()
    {
        return Some((Root::Drive(char::from(letter.to_ascii_lowercase())), rest));
    }
    let share_prefix = if device_path.is_some() { r"UNC\" } else { r"\\" };
    Some((Root::Share, path.strip_prefix(share_prefix)?))
}

/// Removes what Windows ignores in a name: a data stream suffix, and trailing dots and spaces.
fn trim_windows_segment(segment: &str) -> Option<String> {
    let name = segment.split(':').next()?.trim_end_matches(['.', ' ']);
    (!name.is_empty()).then(|| name.to_owned())
}

/// Writes the path with `/` as the separator.
impl fmt::Display for NormalPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.root {
            Root::Relative => {}
            Root::Posix => f.write_str("/")?,
            Root::Drive(letter) => write!(f, "{letter}:/")?,
            Root::Share => f.write_str("//")?,
        }
        f.write_str(&self.segments.join("/"))
    }
}
