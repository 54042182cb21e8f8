//! Makes `docs/cli.md` from `reference.md` and each command's help.

use std::{collections::BTreeSet, env, fmt::Write, fs};

use clap::{ArgAction, CommandFactory};

use super::Cli;
use crate::released;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/cli.md");

fn page() -> String {
    let mut cli = Cli::command().term_width(100).disable_help_subcommand(true);
    cli.build();
    let (mut index, mut sections) = (String::new(), String::new());
    for command in cli.get_subcommands_mut() {
        let (name, about) = (command.get_name().to_owned(), command.get_about().unwrap());
        writeln!(index, "| [`{name}`](#pullkey-{name}) | {about} |").unwrap();
        writeln!(sections, "\n## pullkey {name}\n\n```text").unwrap();
        for line in command.render_long_help().to_string().lines() {
            writeln!(sections, "{}", line.trim_end()).unwrap();
        }
        sections += "```\n";
    }
    include_str!("reference.md").replace("{commands}\n", &index) + &sections
}

#[test]
fn the_page_is_current() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    let is_current = fs::read_to_string(PAGE).is_ok_and(|stored| stored == page());
    assert!(is_current, "docs/cli.md is stale: run ./dev docs");
}

#[test]
fn every_command_has_examples() {
    for command in Cli::command().get_subcommands() {
        let help = command.get_after_help().map(ToString::to_string);
        let example = format!("pullkey {}", command.get_name());
        assert!(
            help.is_some_and(|help| help.contains(&example)),
            "{example}"
        );
    }
}

#[test]
fn every_released_flag_keeps_its_short_form_its_default_and_its_choices() {
    let mut cli = Cli::command();
    cli.build();
    let mut current = BTreeSet::new();
    for command in cli.get_subcommands() {
        for arg in command.get_arguments() {
            let name = arg
                .get_long()
                .map_or("ARGUMENT".into(), |long| format!("--{long}"));
            let flag = format!("{} {name}", command.get_name());
            let mut facts = vec![format!("takes {}", arg.get_num_args().unwrap_or_default())];
            facts.extend(arg.get_short().map(|short| format!("is -{short}")));
            facts.extend(matches!(arg.get_action(), ArgAction::Append).then(|| "repeats".into()));
            facts.extend((!arg.is_required_set()).then(|| "is optional".into()));
            let (defaults, choices) = (arg.get_default_values().iter(), arg.get_possible_values());
            facts.extend(defaults.map(|value| format!("defaults to {}", value.display())));
            facts.extend(
                choices
                    .iter()
                    .map(|value| format!("may be {}", value.get_name())),
            );
            current.extend(facts.iter().map(|fact| format!("{flag} {fact}")));
        }
    }
    released::assert_kept("flags.txt", "", &current);
}
