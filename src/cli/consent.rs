//! The one way in which a command shows its plan, and asks before it changes anything.

use std::io::{self, IsTerminal};

use anyhow::ensure;
use console::{Style, style};
use dialoguer::Confirm;

#[derive(clap::Args)]
pub struct Consent {
    /// Print the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

pub struct Proposal<'a> {
    pub plan: &'a str,
    pub warnings: &'a [String],
    /// `None` if the plan changes nothing, so that there is nothing to ask.
    pub question: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Agreed,
    Declined,
    /// The plan is the command's result, so the caller prints it.
    DryRun,
}

impl Consent {
    /// For the plan's text, which has colour only if its stream is a terminal.
    pub fn style(&self) -> Style {
        if self.dry_run {
            Style::new()
        } else {
            Style::new().for_stderr()
        }
    }

    pub fn seek(&self, proposal: &Proposal) -> anyhow::Result<Answer> {
        if !self.dry_run && !proposal.plan.is_empty() {
            eprintln!("{}\n", proposal.plan);
        }
        warn(proposal.warnings);
        match proposal.question {
            _ if self.dry_run => Ok(Answer::DryRun),
            Some(question) if !self.yes => ask(question),
            _ => Ok(Answer::Agreed),
        }
    }
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        eprintln!("{} {warning}", style("warning:").yellow().for_stderr());
    }
}

fn ask(question: &str) -> anyhow::Result<Answer> {
    ensure!(
        io::stdin().is_terminal() && io::stderr().is_terminal(),
        "there is no terminal to ask on, so nothing was changed; pass --yes to apply this plan"
    );
    let prompt = Confirm::new().with_prompt(question).default(false);
    if prompt.wait_for_newline(true).interact()? {
        return Ok(Answer::Agreed);
    }
    eprintln!("Nothing was changed.");
    Ok(Answer::Declined)
}
