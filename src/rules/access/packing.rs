//! Splits a namespace's names between tokens that are short enough to be passwords.
//!
//! The host's key takes as many as fit. The rest go under path keys, which are plain string
//! prefixes. Flux uses only the longest key that matches, so that key's token has the name even
//! if the host's has it too.

/// ACR refuses a header line of over 8 KiB, which a password of 6,090 characters makes.
pub const MAX_PASSWORD: usize = 6000;
/// A token's length without names. No real one is shorter, and the broker learns how long they are.
pub const LEAST_OVERHEAD: usize = 800;
/// The same for estimates, which every replica has to agree on.
pub const USUAL_OVERHEAD: usize = 1500;

/// One token's names.
#[derive(Debug, PartialEq, Eq)]
pub struct Group<'a> {
    /// What follows `HOST/` in its key. Empty for the host's own.
    pub path: &'a str,
    /// Sorted.
    pub names: Vec<&'a str>,
}

/// The characters that `names` add to a token: each is a claim of 67 more, in Base64.
pub fn length_of(names: &[impl AsRef<str>]) -> usize {
    names
        .iter()
        .map(|name| ((name.as_ref().len() + 67) * 4).div_ceil(3))
        .sum()
}

/// The host's group comes first. `names` are unique, and those that matter most come first.
pub fn pack<'a>(names: &[&'a str], overhead: usize) -> Vec<Group<'a>> {
    let room = MAX_PASSWORD.saturating_sub(overhead);
    let in_host = (1..names.len()).find(|&count| length_of(&names[..=count]) > room);
    let (head, overflow) = names.split_at(in_host.unwrap_or(names.len()));
    let mut groups = vec![Group {
        path: "",
        names: sorted(head),
    }];
    for alike in sorted(names).chunk_by(|a, b| a.get(..1) == b.get(..1)) {
        if overflow
            .iter()
            .any(|name| name.get(..1) == alike[0].get(..1))
        {
            split(alike, room, &mut groups);
        }
    }
    groups
}

/// Keeps the smallest branches of `names` under their common prefix, and splits the others again.
fn split<'a>(names: &[&'a str], room: usize, groups: &mut Vec<Group<'a>>) {
    let (first, last) = (names[0], names[names.len() - 1]);
    let shared = first
        .bytes()
        .zip(last.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let next = |name: &str| name.as_bytes().get(shared).copied();
    let mut branches: Vec<_> = names.chunk_by(|a, b| next(a) == next(b)).collect();
    // A name that is the prefix itself can go nowhere else.
    branches.sort_by_key(|branch| (next(branch[0]).is_some(), length_of(branch)));
    let mut kept = Vec::new();
    for branch in branches {
        if next(branch[0]).is_none() || length_of(&kept) + length_of(branch) <= room {
            kept.extend(branch);
        } else {
            split(branch, room, groups);
        }
    }
    if !kept.is_empty() {
        groups.push(Group {
            path: &first[..shared],
            names: sorted(&kept),
        });
    }
}

fn sorted<'a>(names: &[&'a str]) -> Vec<&'a str> {
    let mut names = names.to_vec();
    names.sort_unstable();
    names
}

/// How many of `names`, from the first, fit in this many `bytes` of a Secret.
pub fn fitting(names: &[&str], bytes: usize) -> usize {
    let fits = |count: usize| {
        // A name stands in the record too, and the host's password in `auth`.
        let size = |group: &Group| {
            USUAL_OVERHEAD + 150 + group.path.len() + length_of(&group.names) * 7 / 4
        };
        pack(&names[..count], USUAL_OVERHEAD)
            .iter()
            .map(size)
            .sum::<usize>()
            <= bytes
    };
    if fits(names.len()) {
        return names.len();
    }
    let counts: Vec<_> = (1..names.len()).collect();
    counts.partition_point(|&count| fits(count))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::hash_set, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_hundred_and_twenty_names_take_a_handful_of_tokens() {
        let names: Vec<_> = (1..=120).map(|n| format!("shop/service-{n}")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let groups = pack(&names, 1400);
        assert_eq!(groups[0].names, sorted(&names[..41]));
        assert!(groups.len() <= 8, "{groups:?}");
        assert_eq!(pack(&names[..41], 1400).len(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_token_fits_and_the_longest_key_that_matches_a_name_has_it(
            names in hash_set("[ab]{1,2}(/[a-e]{1,4}){0,2}(-[a-z]{90})?", 1..300),
            overhead in LEAST_OVERHEAD..6500,
        ) {
            let mut names: Vec<_> = names.iter().map(String::as_str).collect();
            names.sort_by_key(|name| name.chars().rev().collect::<String>());
            let groups = pack(&names, overhead);
            for group in &groups {
                prop_assert!(group.names.len() == 1 || overhead + length_of(&group.names) <= MAX_PASSWORD);
                prop_assert_eq!(groups.iter().filter(|other| other.path == group.path).count(), 1);
            }
            for name in names {
                let matching = groups.iter().filter(|group| name.starts_with(group.path));
                let longest = matching.max_by_key(|group| group.path.len()).unwrap();
                prop_assert!(longest.names.contains(&name));
            }
        }
    }
}
