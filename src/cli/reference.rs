//! Makes `docs/cli.md` from `reference.md` and each command's help.

use std::{env, fmt::Write, fs};

use clap::CommandFactory;

use super::Cli;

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
