//! Runs each command of `docs/getting-started.md`, and compares what it prints with the page.
//!
//! On the page, a line with `…` alone stands for any lines. A word with a digit in it is taken for
//! a name or a time, which may differ, unless it is an image.

use anyhow::{Result, ensure};
use lab::{Command, Lab, Scratch, eventually, project};

const GAP: &str = "…";
/// These change nothing, so they are repeated until the cluster has caught up.
const READERS: [&str; 4] = ["pullkey status", "pullkey doctor", "pullkey usage", " get "];
/// These ask first.
const ASKERS: [&str; 2] = ["pullkey setup", "pullkey install"];

struct Step<'a> {
    command: &'a str,
    output: Vec<&'a str>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let page = std::fs::read_to_string(project("docs/getting-started.md"))?;
    let (lab, empty) = (Lab::join().await?, Scratch::new()?);
    let contoso = lab.contoso().await?;
    let steps = steps(&page);
    ensure!(
        steps.len() > 10,
        "the page has only {} commands",
        steps.len()
    );
    for Step { command, output } in &steps {
        println!("$ {command}");
        let is_among = |starts: &[&str]| starts.iter().any(|start| command.contains(start));
        let script = format!(
            "exec 2>&1; {command}{}",
            if is_among(&ASKERS) { " --yes" } else { "" }
        );
        let run = async || {
            let shell = Command::new("bash", &["-c", &script]).env("PATH", contoso.az.path()?);
            let printed = shell
                .current_dir(empty.path())
                .patiently()
                .output()
                .await?
                .stdout;
            ensure!(
                fits(
                    &comparable(output.iter().copied()),
                    &comparable(printed.lines())
                ),
                "the page differs from what this printed:\n{printed}"
            );
            Ok(())
        };
        if is_among(&READERS) {
            eventually("it prints what the page shows", run).await?;
        } else {
            run().await?;
        }
    }
    println!(
        "Each of the {} commands printed what the page shows.",
        steps.len()
    );
    Ok(())
}

fn steps(page: &str) -> Vec<Step<'_>> {
    let blocks = page.split("```console\n").skip(1);
    let mut steps = Vec::<Step>::new();
    for line in blocks.flat_map(|block| block.lines().take_while(|line| *line != "```")) {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (Some(command), _) => steps.push(Step {
                command,
                output: Vec::new(),
            }),
            (None, Some(step)) => step.output.push(line),
            (None, None) => {}
        }
    }
    steps
}

/// The words of each line that is not blank. Names and times that follow each other count as one.
fn comparable<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Vec<&'a str>> {
    let varies = |word: &str| word.contains(|c: char| c.is_ascii_digit()) && !word.contains(":1.0");
    let words = |line: &'a str| {
        let words = line.split_whitespace();
        let mut words: Vec<_> = words
            .map(|word| if varies(word) { "#" } else { word })
            .collect();
        words.dedup_by(|one, other| (*one, *other) == ("#", "#"));
        words
    };
    lines.map(words).filter(|words| !words.is_empty()).collect()
}

fn fits(shown: &[Vec<&str>], printed: &[Vec<&str>]) -> bool {
    match shown {
        [] => printed.is_empty(),
        [gap, rest @ ..] if *gap == [GAP] => {
            (0..=printed.len()).any(|skipped| fits(rest, &printed[skipped..]))
        }
        [line, rest @ ..] => printed.first() == Some(line) && fits(rest, &printed[1..]),
    }
}
