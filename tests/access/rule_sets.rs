//! Groups, forwarded callers, unenforced rule sets and the comparison of two policies.

use tower_toolgate::access::{Access, Account, Grants, InvalidRule, Policy, Verdict};

use crate::helpers::build_access;

const TOOLS: [&str; 4] = ["build", "deploy", "merge", "query"];

fn list_allowed_tools(policy: &Policy, account: &Account) -> Vec<&'static str> {
    let access = Access::for_account(policy.clone(), account).unwrap();
    TOOLS.into_iter().filter(|tool| access.tool(tool).is_allowed()).collect()
}

fn build_team_policy() -> Policy {
    Policy::allow_all()
        .group("developers", Grants::allow(["build", "merge"]))
        .group("operators", Grants::allow(["deploy", "query"]))
        .group("interns", Grants::all().deny(["merge"]).groups(["developers", "interns"]))
        .account("ada", Grants::allow(["build", "deploy"]).groups(["developers"]))
        .account("proxy", Grants::all().deny(["query"]))
}

#[test]
fn group_allow_lists_are_united_and_denials_accumulate() {
    let policy = build_team_policy();
    let list_for = |groups: &[&str]| {
        list_allowed_tools(&policy, &Account::external("user").with_groups(groups.to_vec()))
    };
    assert_eq!(list_for(&["undefined"]), TOOLS);
    assert_eq!(list_for(&["developers"]), ["build", "merge"]);
    assert_eq!(list_for(&["developers", "operators"]), TOOLS);
    assert_eq!(list_for(&["interns"]), ["build"]);
    assert_eq!(list_for(&["interns", "operators"]), ["build", "deploy", "query"]);
}

#[test]
fn account_and_groups_must_agree() {
    let policy = build_team_policy();
    assert_eq!(list_allowed_tools(&policy, &Account::new("ada")), ["build"]);
    let with_claim = Account::external("ada").with_groups(["operators"]);
    assert_eq!(list_allowed_tools(&policy, &with_claim), ["build", "deploy"]);
    assert!(Access::for_account(policy, &Account::new("user")).is_err());
}

#[test]
fn forwarded_caller_is_bound_by_the_forwarder() {
    let policy = build_team_policy();
    let operator = Account::external("user").with_groups(["operators"]);
    assert_eq!(list_allowed_tools(&policy, &operator.clone().forwarded_by("proxy")), ["deploy"]);
    assert_eq!(list_allowed_tools(&policy, &operator.clone().forwarded_by("ada")), [""; 0]);
    assert!(Access::for_account(policy, &operator.forwarded_by("undefined")).is_err());
}

#[test]
fn undefined_group_in_the_policy_denies_everything() {
    let policy = Policy::allow_all().groups(["typo"]);
    assert_eq!(policy.validate(), Err(InvalidRule::UndefinedGroup("typo".into())));
    assert_eq!(build_access(policy).tool("build"), Verdict::UndefinedGroup("typo".into()));
    assert_eq!(build_team_policy().validate(), Ok(()));
}

#[test]
fn unenforced_rule_set_only_reports() {
    let trial = Grants::all().deny(["deploy"]).enforce(false);
    let access = build_access(Policy::allow_all().group("trial", trial).groups(["trial"]));
    assert!(!access.is_restrictive());
    let decision = access.decide("deploy", "{}");
    assert!(decision.verdict.is_allowed());
    assert_eq!(decision.would_deny.unwrap().to_string(), "group trial deny deploy");
    assert_eq!(access.decide("build", "{}").would_deny, None);
}

#[test]
fn unenforced_allow_list_grants_nothing() {
    let policy = build_team_policy().group("trial", Grants::allow(["deploy"]).enforce(false));
    let account = Account::external("user").with_groups(["developers", "trial"]);
    assert_eq!(list_allowed_tools(&policy, &account), ["build", "merge"]);
}

#[test]
fn changing_a_used_policy_changes_its_verdicts() {
    let policy = std::sync::Arc::new(build_team_policy());
    assert!(Access::new(policy.clone(), Some("ada")).unwrap().tool("build").is_allowed());
    let changed = Policy::clone(&policy).group("developers", Grants::allow(["deploy"]));
    assert_eq!(list_allowed_tools(&changed, &Account::new("ada")), ["deploy"]);
}

#[test]
fn explanation_has_the_message_and_not_the_pattern() {
    let access = build_access(Policy::allow_all().deny(["dep*"]).message("Use the pipeline."));
    let explanation = access.decide("deploy", "{}").explanation.unwrap();
    assert!(explanation.ends_with("Use the pipeline.") && !explanation.contains("dep*"));
}

#[test]
fn relaxed_rules_are_found_through_groups_and_enforcement() {
    let account = Account::external("user").with_groups(["interns", "guests"]);
    let find_relaxed = |new_policy: Policy| {
        let old = Access::for_account(build_team_policy(), &account).unwrap();
        let new = Access::for_account(new_policy, &account).unwrap();
        new.find_relaxed_rules(&old).iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    let narrowed = build_team_policy().group("developers", Grants::allow(["build"])).deny(["x"]);
    assert_eq!(find_relaxed(narrowed), [""; 0]);
    assert_eq!(
        find_relaxed(build_team_policy().group("guests", Grants::allow(["query"]))),
        [r#"groups.developers: allow = ["build", "merge"]"#]
    );
    let unenforced = Grants::all().deny(["merge"]).groups(["developers"]).enforce(false);
    assert_eq!(
        find_relaxed(build_team_policy().group("interns", unenforced)),
        [r#"groups.developers: allow = ["build", "merge"]"#, r#"groups.interns: deny = ["merge"]"#]
    );
}

#[test]
fn group_that_only_an_unenforced_group_lists_grants_nothing() {
    let policy = build_team_policy()
        .group("trial", Grants::all().groups(["operators"]).enforce(false))
        .group("builders", Grants::allow(["build"]).groups(["trial"]));
    let list_for = |groups: &[&str]| {
        list_allowed_tools(&policy, &Account::external("user").with_groups(groups.to_vec()))
    };
    assert_eq!(list_for(&["builders"]), ["build"]);
    assert_eq!(list_for(&["operators", "builders"]), ["build", "deploy", "query"]);
}
