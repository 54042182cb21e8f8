//! The table of whose access changes, for `access --against` and for every plan.

use std::collections::BTreeMap;

use super::report;
use crate::{
    config::Rights,
    rules::{access::policy::Change, problem::printable},
    tools::access::{AccessReport, Difference, Holding},
};

/// How many namespaces a row names.
const MAX_NAMES: usize = 5;

/// The changes, and then the findings about the policy.
pub fn review(access: &AccessReport) -> String {
    let (changes, findings) = (table(&access.changes), report::lines(&access.findings));
    format!("{changes}\n\n{findings}").trim_end().into()
}

/// Namespaces that change alike share a row, which shows the patterns as the policy writes them.
fn table(changes: &[Difference]) -> String {
    if changes.is_empty() {
        return "Nobody's access changes.".into();
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for one in changes {
        let as_written = cells(one, |holding| &holding.as_written);
        groups.entry(as_written).or_default().push(one);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, alike)| (&alike[0].namespace, &alike[0].server));
    let rows = groups.into_iter().map(|(as_written, alike)| {
        let [server, change, from, to] = match alike[..] {
            [only] if !only.is_of_newcomer() => cells(only, |holding| &holding.grant.rights),
            _ => as_written,
        };
        let names: Vec<_> = alike.iter().map(|one| &*one.namespace).collect();
        [first_few(&names), server, change, from, to].map(|cell| printable(&cell))
    });
    report::table(["NAMESPACE", "REGISTRY", "CHANGE", "FROM", "TO"], rows)
}

pub fn first_few(names: &[&str]) -> String {
    let shown = names[..names.len().min(MAX_NAMES)].join(", ");
    match names.len().saturating_sub(MAX_NAMES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn cells(one: &Difference, rights: impl Fn(&Holding) -> &Rights) -> [String; 4] {
    let [from, mut to] = [&one.old, &one.new].map(|side| match side {
        Some(holding) => {
            let grant = &holding.grant;
            format!(
                "{} as {}",
                reach(rights(holding), grant.acr().is_none()),
                grant.identity_name
            )
        }
        None => "-".into(),
    });
    let [old_name, new_name] =
        [&one.old, &one.new].map(|side| Some(&side.as_ref()?.grant.identity_name));
    if one.change == Change::Changed && old_name == new_name {
        to += ", with another client id or credential";
    }
    [
        one.server.to_string(),
        <&str>::from(one.change).into(),
        from,
        to,
    ]
}

/// What `rights` allow, in a table's cell.
pub fn reach(rights: &Rights, is_static: bool) -> String {
    match rights {
        Rights::Repositories(patterns) => patterns.join(", "),
        Rights::PullOnly => "(all)".into(),
        Rights::Any if is_static => "(whatever the password allows)".into(),
        Rights::Any => "(all, and may push)".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::access::{AccessQuery, Before, sources::Policy};

    /// For 41 teams, of which `team-07` also has an addition.
    fn review_of(old: &str, new: &str) -> String {
        let policy = |entry: &str| {
            let addition =
                "{server: a.azurecr.io, namespaces: [team-07], addRepositories: [extra]}";
            let vendor = "{type: static, username: me, passwordRef: {name: vendor, key: password}}";
            let identities = format!("{{default: {{type: managedIdentity}}, vendor: {vendor}}}");
            Policy::of_values(&format!(
                "{{registries: [{entry}, {addition}], identities: {identities}}}"
            ))
            .unwrap()
        };
        let team = |index| {
            let name = format!("team-{index:02}");
            let labels = [
                ("pullkey/inject".into(), "enabled".into()),
                ("team".into(), name.clone()),
            ];
            (name, labels.into())
        };
        let (old, namespaces) = (policy(old), &(0..41).map(team).collect());
        let query = AccessQuery {
            policy: &policy(new),
            against: Some(Before {
                policy: Some(&old),
                namespaces,
            }),
            namespaces,
            only: None,
            image: None,
        };
        review(&query.answer())
    }

    const OWN: &str = "{server: a.azurecr.io, repositories: ['{labels.team}/*']}";

    #[test]
    fn one_edit_of_a_template_is_one_row_and_an_exception_has_its_own() {
        let text = review_of(
            OWN,
            "{server: a.azurecr.io, repositories: ['{labels.team}/*', base/*]}",
        );
        let rows: Vec<Vec<_>> = text
            .lines()
            .map(|line| {
                line.split("  ")
                    .map(str::trim)
                    .filter(|cell| !cell.is_empty())
                    .collect()
            })
            .collect();
        let all = "team-00, team-01, team-02, team-03, team-04 and 35 more";
        assert_eq!(
            rows[1..],
            [
                [
                    all,
                    "a.azurecr.io",
                    "widened",
                    "{labels.team}/* as default",
                    "base/*, {labels.team}/* as default"
                ],
                [
                    "team-07",
                    "a.azurecr.io",
                    "widened",
                    "extra, team-07/* as default",
                    "base/*, extra, team-07/* as default"
                ],
            ]
        );
    }

    #[test]
    fn the_reminder_about_a_static_password_comes_only_when_somebody_gains_it() {
        let with_vendor =
            format!("{OWN}, {{server: vendor.example, identity: vendor, namespaces: [team-01]}}");
        let reminders =
            |old: &str, new: &str| review_of(old, new).matches("copied as it is").count();
        assert_eq!(reminders(OWN, &with_vendor), 1);
        assert_eq!(reminders(&with_vendor, &with_vendor), 0);
        assert_eq!(reminders(&with_vendor, OWN), 0);
    }
}
