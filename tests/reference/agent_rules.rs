//! An independent implementation of groups, enforcement, and file, shell and web rules.
//!
//! A case describes an action as data. The reference decides on that data, and the library decides
//! on the call that a client would send for it.

use arbitrary::{Arbitrary, Result, Unstructured};
use serde_json::{Value, json};
use tower_toolgate::access::{Access, Account, FileRules, Grants, Policy, ShellRules, WebRules};

use super::{generate_list, one_in};

const DIRECTORIES: [&str; 2] = ["/work", "/data"];
const FILE_NAMES: [&str; 2] = ["notes", "key"];
const PROGRAMS: [&str; 3] = ["make", "npm", "pip"];
const HOSTS: [&str; 2] = ["a.test", "b.test"];
const GROUP_NAMES: [&str; 2] = ["first", "second"];

#[derive(Debug, Clone)]
pub struct AgentCase {
    everyone: RuleSet,
    groups: [RuleSet; 2],
    account: RuleSet,
    forwarder: Option<RuleSet>,
    action: Action,
    /// Selects the client whose spelling of the call is used.
    client_index: usize,
}

#[derive(Debug, Clone)]
struct RuleSet {
    is_enforced: bool,
    is_read_only: bool,
    denies_bash: bool,
    directories: Option<Vec<&'static str>>,
    programs: Option<Vec<&'static str>>,
    hosts: Option<Vec<&'static str>>,
    /// File names, programs and hosts.
    denied: Vec<&'static str>,
}

#[derive(Debug, Clone, Copy)]
enum Action {
    Read { directory: &'static str, name: &'static str },
    Write { directory: &'static str, name: &'static str },
    Run { program: &'static str, file_name: &'static str },
    Fetch { host: &'static str },
}

pub fn check_case(case: &AgentCase) {
    let mut policy =
        Policy::new(case.everyone.to_grants()).account("caller", case.account.to_grants());
    for (name, group) in GROUP_NAMES.into_iter().zip(&case.groups) {
        policy = policy.group(name, group.to_grants());
    }
    let mut account = Account::external("caller").with_groups(GROUP_NAMES);
    if let Some(forwarder) = &case.forwarder {
        policy = policy.account("proxy", forwarder.to_grants());
        account = account.forwarded_by("proxy");
    }
    let calls = case.action.list_calls();
    let (tool, arguments) = &calls[case.client_index % calls.len()];
    let decision =
        Access::for_account(policy, &account).unwrap().decide(tool, &arguments.to_string());

    let is_allowed = case.is_allowed_by(|set| set.is_enforced);
    let would_deny = is_allowed && !case.is_allowed_by(|_| true);
    assert_eq!(decision.verdict.is_allowed(), is_allowed, "{tool} {arguments}: {decision:?}");
    assert_eq!(decision.would_deny.is_some(), would_deny, "{tool} {arguments}: {decision:?}");
}

impl AgentCase {
    fn is_allowed_by(&self, is_included: impl Fn(&&RuleSet) -> bool) -> bool {
        let individual_sets = [&self.everyone, &self.account].into_iter().chain(&self.forwarder);
        let individual_sets: Vec<_> = individual_sets.filter(&is_included).collect();
        let groups: Vec<_> = self.groups.iter().filter(&is_included).collect();
        let group_results: Vec<_> =
            groups.iter().filter_map(|set| set.allows(self.action)).collect();
        !individual_sets.iter().chain(&groups).any(|set| set.denies(self.action))
            && individual_sets.iter().all(|set| set.allows(self.action) != Some(false))
            && (group_results.is_empty() || group_results.contains(&true))
    }
}

impl RuleSet {
    fn denies(&self, action: Action) -> bool {
        match action {
            Action::Read { name, .. } => self.denied.contains(&name),
            Action::Write { name, .. } => self.is_read_only || self.denied.contains(&name),
            Action::Run { program, file_name } => {
                self.denies_bash
                    || self.denied.contains(&program)
                    || self.denied.contains(&file_name)
            }
            Action::Fetch { host } => self.denied.contains(&host),
        }
    }

    /// Returns `None` if the set has no allow list for this kind of action.
    fn allows(&self, action: Action) -> Option<bool> {
        let (list, value) = match action {
            Action::Read { directory, .. } | Action::Write { directory, .. } => {
                (&self.directories, directory)
            }
            Action::Run { program, .. } => (&self.programs, program),
            Action::Fetch { host } => (&self.hosts, host),
        };
        list.as_ref().map(|list| list.contains(&value))
    }

    fn to_grants(&self) -> Grants {
        let list_denied =
            |kind: &'static [&str]| self.denied.iter().filter(|each| kind.contains(each));
        let mut files = FileRules::new().deny(list_denied(&FILE_NAMES)).unwrap();
        let mut shell = ShellRules::new().deny(list_denied(&PROGRAMS)).unwrap();
        let mut web = WebRules::new().deny(list_denied(&HOSTS)).unwrap();
        if let Some(directories) = &self.directories {
            files = files.under(directories).unwrap();
        }
        if let Some(programs) = &self.programs {
            shell = shell.allow(programs).unwrap();
        }
        if let Some(hosts) = &self.hosts {
            web = web.allow(hosts).unwrap();
        }
        Grants::all()
            .deny(self.denies_bash.then_some("Bash"))
            .files(files.read_only(self.is_read_only))
            .shell(shell)
            .web(web)
            .enforce(self.is_enforced)
    }
}

impl Action {
    /// Lists the calls that different clients would send for the action.
    fn list_calls(self) -> Vec<(&'static str, Value)> {
        match self {
            Self::Read { directory, name } => vec![
                ("Read", json!({"file_path": format!("{directory}/{name}")})),
                ("read", json!({"filePath": format!("/work/..{directory}/./{name}")})),
                ("grep_search", json!({"dir_path": directory, "include_pattern": name})),
                ("mcp__fs__read_text_file", json!({"path": format!("{directory}//{name}")})),
            ],
            Self::Write { directory, name } => vec![
                ("write", json!({"path": format!("{directory}/{name}")})),
                ("replace", json!({"file_path": format!("{directory}/{name}")})),
                ("apply_patch", json!(format!("*** Add File: {directory}/{name}\n+a\n"))),
            ],
            Self::Run { program, file_name } => vec![
                ("Bash", json!({"command": format!("{program} {file_name}")})),
                ("exec_command", json!({"cmd": format!("x=$(env A=1 '{program}' <{file_name})")})),
                ("shell", json!({"command": ["sh", "-c", format!("{program} --in={file_name}")]})),
            ],
            Self::Fetch { host } => vec![
                ("WebFetch", json!({"url": format!("https://{}./a", host.to_uppercase())})),
                ("web_fetch", json!({"prompt": format!("Read http://{host}:8080.")})),
            ],
        }
    }
}

impl<'a> Arbitrary<'a> for AgentCase {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let directory = *input.choose(&DIRECTORIES)?;
        let name = *input.choose(&FILE_NAMES)?;
        let actions = [
            Action::Read { directory, name },
            Action::Write { directory, name },
            Action::Run { program: input.choose(&PROGRAMS)?, file_name: name },
            Action::Fetch { host: input.choose(&HOSTS)? },
        ];
        Ok(Self {
            action: *input.choose(&actions)?,
            client_index: input.int_in_range(0..=11)?,
            everyone: input.arbitrary()?,
            groups: input.arbitrary()?,
            account: input.arbitrary()?,
            forwarder: input.arbitrary()?,
        })
    }
}

impl<'a> Arbitrary<'a> for RuleSet {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let deniable = [&FILE_NAMES[..], &PROGRAMS, &HOSTS].concat();
        Ok(Self {
            is_enforced: !one_in(input, 4)?,
            is_read_only: one_in(input, 10)?,
            denies_bash: one_in(input, 12)?,
            directories: generate_allow_list(input, &DIRECTORIES)?,
            programs: generate_allow_list(input, &PROGRAMS)?,
            hosts: generate_allow_list(input, &HOSTS)?,
            denied: generate_list(input, 0..=1, |input| input.choose(&deniable).copied())?,
        })
    }
}

fn generate_allow_list(
    input: &mut Unstructured<'_>,
    values: &[&'static str],
) -> Result<Option<Vec<&'static str>>> {
    let has_list = one_in(input, 3)?;
    has_list.then(|| generate_list(input, 0..=4, |input| input.choose(values).copied())).transpose()
}
