//! The benchmark behind `./dev bench`. `docs/performance.md` describes its method.
//!
//! Each part runs in a cluster of its own and adds its samples to one file, which `report` reads.

mod chart;
mod constant;
mod figures;
mod first_pod;
mod fleet;
mod identities;
mod many_pods;
mod pods;
mod process;
mod report;
mod results;
mod reviews;
mod revocations;
#[path = "../../../src/server/webhook/listener/mod.rs"]
mod server;
mod steady;
mod sweep;
mod teams;

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;
use clap::{Parser, Subcommand};
use lab::{Lab, Setup};
use serde_json::json;

use crate::results::Results;

#[derive(Parser)]
struct Args {
    /// Where the samples, the table and the chart go
    directory: PathBuf,
    /// One round, and a twentieth of the namespaces
    #[arg(long)]
    quick: bool,
    #[command(subcommand)]
    part: Part,
}

#[derive(Subcommand)]
enum Part {
    /// Creating and updating pods in a warm namespace
    Pods,
    /// The first pod of a new namespace, team or repository
    First,
    /// Reviews sent straight to a replica
    Reviews,
    /// 10,000 namespaces that are created while pullkey runs
    Grown,
    /// Installing into 10,000 namespaces
    Large,
    /// 2,000 namespaces with an identity each
    Identities,
    /// 1,000 teams in a catalog of 50,000 names, and their 30,000 pods
    Teams,
    /// Print the table and draw the chart
    Report,
    /// The baseline for the cost of a review
    #[command(hide = true)]
    Constant { address: SocketAddr },
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let Args {
        directory,
        quick,
        part,
    } = Args::parse();
    let mut results = Results::open(&directory)?;
    let size = |full: u32| if quick { full / 20 } else { full };
    let rounds = |full: u32| if quick { 1 } else { full };
    match part {
        Part::Report => return report::write(&results, &directory, quick),
        Part::Constant { address } => {
            return tokio::task::spawn_blocking(move || constant::run(address)).await?;
        }
        Part::Pods => {
            let (lab, setup) = installed(0).await?;
            pods::run(&lab, &setup, &directory, rounds(9), &mut results).await?;
        }
        Part::First => {
            let (rounds, pods) = (rounds(9), if quick { 1 } else { 5 });
            let (lab, setup) = installed(rounds * pods).await?;
            Box::pin(first_pod::run(&lab, &setup, rounds, pods, &mut results)).await?;
        }
        Part::Reviews => {
            let (_lab, setup) = installed(0).await?;
            reviews::run(&setup, &directory, rounds(9), &mut results).await?;
        }
        Part::Grown => sweep::grow(size(10_000), &mut results).await?,
        Part::Large => sweep::run(size(10_000), rounds(3), &mut results).await?,
        Part::Teams => Box::pin(teams::run(size(1000), rounds(5), &mut results)).await?,
        Part::Identities => identities::run(size(2000), &mut results).await?,
    }
    results.save(&directory)
}

/// With `repairPods`, no backstop, and a prefix grant for the namespaces that have a team.
async fn installed(teams: u32) -> Result<(Lab, Setup)> {
    let lab = Lab::exclusive().await?;
    let mut setup = lab.prepare_default().await?;
    setup.registry.list(first_pod::repositories(teams));
    let (host, has_team) = (
        &setup.registry.host,
        json!({"matchExpressions": [{"key": "team", "operator": "Exists"}]}),
    );
    let registries = json!([{"server": host, "namespaceSelector": has_team, "repositories": ["{labels.team}/*"]}, {"server": host}]);
    setup
        .pullkey
        .install(json!({"repairPods": true, "backstop": false, "registries": registries}))
        .await?;
    setup.pullkey.keep();
    Ok((lab, setup))
}
