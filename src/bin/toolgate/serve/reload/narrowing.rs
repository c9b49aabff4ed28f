//! Recognizes configuration changes that cannot widen access.
//!
//! The check is conservative: a difference in any key that is not handled here counts as widening,
//! so a key that is added to the schema later is safe by default.

use toml::{Table, Value};

/// Whether every request and call that `new_text` allows is certainly allowed by `old_text`.
pub(super) fn cannot_widen_access(old_text: &str, new_text: &str) -> bool {
    let (Ok(old), Ok(new)) = (old_text.parse::<Table>(), new_text.parse::<Table>()) else {
        return false;
    };
    let has_external_identities = has_external_identities(&old);
    compare_tables(Some(&old.into()), Some(&new.into()), |key, old, new| match key {
        "loading" | "models" | "limits" | "timeouts" | "tests" => true,
        "policy" => is_rule_set_narrowed(old, new),
        "servers" => compare_tables(old, new, |_, _, new| is_server_disabled(new)),
        "groups" => compare_tables(old, new, |_, old, new| is_entry_narrowed(old, new)),
        // With no account left, requests would need no key.
        "accounts" if new.and_then(Value::as_table).is_none_or(Table::is_empty) => false,
        "accounts" => compare_tables(old, new, |_, old, new| {
            // A removed account's name could still arrive in a token, without its rules.
            is_entry_narrowed(old, new) || new.is_none() && !has_external_identities
        }),
        _ => false,
    })
}

/// Whether `is_narrowed` holds for every key whose values differ. A missing table is empty.
fn compare_tables(
    old: Option<&Value>,
    new: Option<&Value>,
    is_narrowed: impl Fn(&str, Option<&Value>, Option<&Value>) -> bool,
) -> bool {
    let mut keys =
        [old, new].into_iter().flatten().filter_map(Value::as_table).flat_map(Table::keys);
    keys.all(|key| {
        let old_value = old.and_then(|table| table.get(key));
        let new_value = new.and_then(|table| table.get(key));
        old_value == new_value || is_narrowed(key, old_value, new_value)
    })
}

/// Whether a group or an account exists in both files, and is narrowed.
fn is_entry_narrowed(old: Option<&Value>, new: Option<&Value>) -> bool {
    old.is_some() && new.is_some() && is_rule_set_narrowed(old, new)
}

fn is_rule_set_narrowed(old: Option<&Value>, new: Option<&Value>) -> bool {
    compare_tables(old, new, |key, old, new| match key {
        "deny" | "arguments" => is_subset(old, new),
        // A new allow list can widen access, by naming a provider-run tool.
        "allow" => old.is_some() && new.is_some() && is_subset(new, old),
        "files" | "shell" | "web" => is_rule_set_narrowed(old, new),
        "message" => true,
        _ => false,
    })
}

fn is_subset(subset: Option<&Value>, superset: Option<&Value>) -> bool {
    fn get_items(list: Option<&Value>) -> Option<&[Value]> {
        list.map_or(Some(&[]), |list| list.as_array().map(Vec::as_slice))
    }
    match (get_items(subset), get_items(superset)) {
        (Some(subset), Some(superset)) => subset.iter().all(|item| superset.contains(item)),
        _ => false,
    }
}

fn is_server_disabled(server: Option<&Value>) -> bool {
    server.and_then(|server| server.get("enabled")) == Some(&Value::Boolean(false))
}

/// Whether a token or a forwarding account can name the caller.
fn has_external_identities(config: &Table) -> bool {
    let mut accounts = config.get("accounts").and_then(Value::as_table).into_iter().flatten();
    config.contains_key("auth") || accounts.any(|(_, table)| table.get("account_header").is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revocation_is_narrowing_and_its_reverse_is_not() {
        for (old, new) in [
            ("", "policy.deny = ['a']"),
            ("policy.deny = ['a']", "policy.deny = ['b', 'a']\nloading.threshold = 5"),
            ("policy.allow = ['a', 'b']", "policy.allow = ['a']"),
            ("", "servers.a.enabled = false"),
            ("", "policy.arguments = [{ tool = 'a', pointer = '', deny = 'x' }]"),
            ("[groups.a]", "groups.a.shell.deny = ['rm']"),
            ("accounts.a.key_env = 'A'\naccounts.b.key_env = 'B'", "accounts.a.key_env = 'A'"),
        ] {
            assert!(cannot_widen_access(old, new), "{new}");
            assert!(!cannot_widen_access(new, old), "{old}");
        }
    }

    #[test]
    fn any_other_access_change_may_widen() {
        for (old, new) in [
            ("", "policy.allow = ['web_search']"),
            ("", "policy.exempt_routes = ['*']"),
            ("[groups.a]", "groups.a.enforce = false"),
            ("accounts.a.groups = ['b']", "[accounts.a]"),
            ("accounts.a.key_env = 'A'", "[accounts]"),
            ("[auth.jwt]\n[accounts.a]\n[accounts.b]", "[auth.jwt]\n[accounts.a]"),
            ("authorizer.url = 'http://localhost'", ""),
            ("policy.files.under = ['/a']", "[policy.files]"),
        ] {
            assert!(!cannot_widen_access(old, new), "{old} -> {new}");
        }
    }
}
