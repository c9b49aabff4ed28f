//! The `files`, `shell` and `web` tables of a rule set.
#![cfg_attr(
    not(feature = "agent-rules"),
    expect(dead_code, reason = "the tables are deserialized only to be rejected")
)]

use serde::Deserialize;

use super::error::{ConfigError, KeyPath};
use super::values::{ListEntry, Name};
use crate::Grants;

pub(super) struct AgentRules<'a> {
    pub(super) files: Option<&'a FilesTable>,
    pub(super) shell: Option<&'a ShellTable>,
    pub(super) web: Option<&'a WebTable>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct FilesTable {
    under: Option<Vec<ListEntry>>,
    deny: Vec<ListEntry>,
    except: Vec<ListEntry>,
    working_directory: Option<String>,
    read_only: bool,
    message: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct ShellTable {
    allow: Option<Vec<ListEntry>>,
    deny: Vec<ListEntry>,
    message: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct WebTable {
    allow: Option<Vec<Name>>,
    deny: Vec<Name>,
    message: Option<String>,
}

#[cfg(not(feature = "agent-rules"))]
impl AgentRules<'_> {
    /// Fails if any of the tables is present, because this build cannot enforce it.
    pub(super) fn add_to_grants(
        &self,
        grants: Grants,
        path: &KeyPath,
    ) -> Result<Grants, ConfigError> {
        let key = match self {
            Self { files: Some(_), .. } => "files",
            Self { shell: Some(_), .. } => "shell",
            Self { web: Some(_), .. } => "web",
            _ => return Ok(grants),
        };
        let message = "this build cannot enforce the rule; enable the `agent-rules` feature";
        Err(ConfigError::new(path.join_key(key), message))
    }
}

#[cfg(feature = "agent-rules")]
mod builders {
    use super::{AgentRules, ConfigError, FilesTable, Grants, KeyPath, ShellTable, WebTable};
    use crate::access::{FileRules, InvalidRule, ShellRules, WebRules};

    impl AgentRules<'_> {
        /// Adds the tables of the rule set at `path` to `grants`.
        pub(in crate::config) fn add_to_grants(
            &self,
            mut grants: Grants,
            path: &KeyPath,
        ) -> Result<Grants, ConfigError> {
            if let Some(table) = self.files {
                grants = grants.files(build_file_rules(table, &path.join_key("files"))?);
            }
            if let Some(table) = self.shell {
                grants = grants.shell(build_shell_rules(table, &path.join_key("shell"))?);
            }
            if let Some(table) = self.web {
                grants = grants.web(build_web_rules(table, &path.join_key("web"))?);
            }
            Ok(grants)
        }
    }

    fn build_file_rules(table: &FilesTable, path: &KeyPath) -> Result<FileRules, ConfigError> {
        let mut rules = FileRules::new().read_only(table.read_only);
        if let Some(under) = &table.under {
            rules = append_list(rules, FileRules::under, under, path.join_key("under"))?;
        }
        rules = append_list(rules, FileRules::deny, &table.deny, path.join_key("deny"))?;
        rules = append_list(rules, FileRules::except, &table.except, path.join_key("except"))?;
        if let Some(directory) = &table.working_directory {
            rules = rules
                .working_directory(directory)
                .map_err(|error| ConfigError::new(path.join_key("working_directory"), error))?;
        }
        if let Some(message) = &table.message {
            rules = rules.message(message);
        }
        Ok(rules)
    }

    fn build_shell_rules(table: &ShellTable, path: &KeyPath) -> Result<ShellRules, ConfigError> {
        let mut rules = ShellRules::new();
        if let Some(allow) = &table.allow {
            rules = append_list(rules, ShellRules::allow, allow, path.join_key("allow"))?;
        }
        rules = append_list(rules, ShellRules::deny, &table.deny, path.join_key("deny"))?;
        if let Some(message) = &table.message {
            rules = rules.message(message);
        }
        Ok(rules)
    }

    fn build_web_rules(table: &WebTable, path: &KeyPath) -> Result<WebRules, ConfigError> {
        let mut rules = WebRules::new();
        if let Some(allow) = &table.allow {
            rules = append_list(rules, WebRules::allow, allow, path.join_key("allow"))?;
        }
        rules = append_list(rules, WebRules::deny, &table.deny, path.join_key("deny"))?;
        if let Some(message) = &table.message {
            rules = rules.message(message);
        }
        Ok(rules)
    }

    /// Passes `entries`, the list at `path`, to `append` one at a time, so that an error has the
    /// index of its entry.
    fn append_list<R>(
        rules: R,
        append: fn(R, Option<String>) -> Result<R, InvalidRule>,
        entries: &[impl AsRef<str>],
        path: KeyPath,
    ) -> Result<R, ConfigError> {
        // An empty allow list permits nothing, so the builder is called even without entries.
        let mut rules =
            append(rules, None).map_err(|error| ConfigError::new(path.clone(), error))?;
        for (index, entry) in entries.iter().enumerate() {
            rules = append(rules, Some(entry.as_ref().to_owned()))
                .map_err(|error| ConfigError::new(path.join_index(index), error))?;
        }
        Ok(rules)
    }
}
