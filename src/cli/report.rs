//! Results on standard output, for a person or for a script.
//!
//! Colour appears only on a terminal, and never with `NO_COLOR`.

use std::{
    cell::RefCell,
    fmt::Display,
    io::{
        Write, {self},
    },
    process::ExitCode,
    rc::Rc,
    time::Duration,
};

use clap::ValueEnum;
use comfy_table::{Table, presets};
use console::{StyledObject, style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::{
    rules::problem::Kind,
    tools::finding::{Finding, Status},
};

#[derive(clap::Args)]
pub struct OutputFlag {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
pub struct Concluded<T> {
    pub ok: bool,
    #[serde(flatten)]
    pub report: T,
}

impl OutputFlag {
    /// Prints `report`, with `ok` among its keys, and gives the exit code that goes with that.
    pub fn conclude<T: Serialize>(
        &self,
        ok: bool,
        report: T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<ExitCode> {
        self.print(&Concluded { ok, report }, |whole| text(&whole.report))?;
        Ok(ExitCode::from(u8::from(!ok)))
    }

    /// Prints `result` as JSON, or else what `text` makes of it.
    pub fn print<T: Serialize>(
        &self,
        result: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        print(&match self.output {
            Format::Text => text(result),
            Format::Json => serde_json::to_string_pretty(result)?,
        })
    }
}

/// Unlike `println!`, this does not panic when the reader of a pipe has gone.
pub fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout().lock(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

/// Empty if there are no rows.
pub fn table_if_any<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut rows = rows.peekable();
    if rows.peek().is_some() {
        table(header, rows)
    } else {
        String::new()
    }
}

/// A line for each finding, in columns.
pub fn lines(findings: &[Finding]) -> String {
    let width = findings
        .iter()
        .map(|finding| finding.link.to_string().len())
        .max()
        .unwrap_or_default();
    let line = |finding: &Finding| {
        let (status, link) = (word(finding.status), finding.link.to_string());
        format!("  {status:<11}  {link:<width$}  {}", finding.message)
    };
    findings.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A line for each failure and warning. The other links share one line for each status, and
/// `hint` follows those that were not checked.
pub fn condensed(findings: &[Finding], hint: &str) -> String {
    let with = |status| {
        findings
            .iter()
            .filter(move |finding| finding.status == status)
    };
    let problems: Vec<_> = with(Status::Failed)
        .chain(with(Status::Warning))
        .cloned()
        .collect();
    let mut parts = vec![lines(&problems)];
    for (status, hint) in [(Status::Ok, ""), (Status::NotChecked, hint)] {
        let mut links = Vec::new();
        for finding in with(status) {
            let (link, has_problem) = (
                finding.link.to_string(),
                problems.iter().any(|other| other.link == finding.link),
            );
            if !has_problem && !links.contains(&link) {
                links.push(link);
            }
        }
        if !links.is_empty() {
            parts.push(format!(
                "  {:<11}  {}{hint}",
                word(status),
                links.join(", ")
            ));
        }
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// One sentence on a whole chain.
pub fn verdict(findings: &[Finding]) -> String {
    let with = |status| {
        findings
            .iter()
            .filter(move |finding| finding.status == status)
    };
    match (with(Status::Failed).next(), with(Status::NotChecked).next()) {
        (Some(first), _) => format!("Start with the first broken link: {}.", first.link),
        (None, None) => "No link is broken.".into(),
        (None, _) => "No link that could be checked is broken.".into(),
    }
}

pub fn word(status: Status) -> StyledObject<&'static str> {
    match status {
        Status::Ok => style("ok").green(),
        Status::Warning => style("warning").yellow(),
        Status::Failed => style("FAILED").red().bold(),
        Status::NotChecked => style("not checked").dim(),
    }
}

/// On standard error, until it is dropped. Hidden wherever colour would be.
pub fn spinner() -> ProgressBar {
    if !console::colors_enabled_stderr() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

pub async fn while_showing<T>(message: &'static str, work: impl Future<Output = T>) -> T {
    let _spinner = spinner().with_message(message);
    work.await
}

/// Marks an error that came once the command had begun to change things, so that it exits with 1.
pub fn failure(error: impl Display) -> anyhow::Error {
    Kind::Refused.because(format!("{error:#}")).into()
}

/// A spinner on a terminal, and plain lines in a log.
#[derive(Clone, Default)]
pub struct Progress(Rc<RefCell<Option<ProgressBar>>>);

impl Progress {
    pub fn show(&self, message: &str) {
        let mut shown = self.0.borrow_mut();
        let spinner = shown.get_or_insert_with(spinner);
        if spinner.is_hidden() {
            eprintln!("{message}");
        } else {
            spinner.set_message(message.to_owned());
        }
    }

    /// For work that reports its own steps.
    pub fn listener(&self) -> Rc<dyn Fn(&str)> {
        let progress = self.clone();
        Rc::new(move |step| progress.show(step))
    }

    pub fn clear(&self) {
        self.0.take();
    }
}
