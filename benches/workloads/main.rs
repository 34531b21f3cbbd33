//! The workloads of `benches/peers/WORKLOADS.md`, through the public API with default settings.
//!
//! `cargo bench --bench workloads -- chain 20000`. With no workload it runs each that takes one rank.
//! With `--replay` each pass is recorded once, and launched.

mod cg;
mod harness;
mod pingpong;
mod pipelines;
mod scheduling;

use harness::{Bench, Unit};
use syclet::prelude::*;
use syclet::{Error, Result};

/// Runs and checks a workload, and returns the seconds that each timed repeat took.
type Run = fn(&Bench) -> Result<Vec<f64>>;

/// The name, unit, default size and code of each workload.
const WORKLOADS: &[(&str, Unit, usize, Run)] = &[
    ("chain", Unit::Task, 20000, scheduling::run),
    ("independent", Unit::Task, 20000, scheduling::run),
    ("stencil", Unit::Task, 20000, scheduling::run),
    ("fanout", Unit::Task, 20000, scheduling::run),
    ("roundtrip", Unit::Task, 2000, scheduling::run),
    ("hostchain", Unit::Task, 2000, scheduling::run),
    ("normalize", Unit::Pass, 1 << 10, pipelines::normalize),
    ("triad", Unit::Bandwidth { bytes: 24 }, 1 << 25, pipelines::triad),
    ("dot", Unit::Bandwidth { bytes: 16 }, 1 << 25, pipelines::dot),
    ("elementwise", Unit::Pass, 1 << 12, pipelines::elementwise),
    ("cg", Unit::Iteration, 128, cg::run),
    ("pingpong", Unit::OneWay, 8, pingpong::run),
];

fn main() -> Result<()> {
    // Cargo adds `--bench`.
    let mut arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let replays = arguments.extract_if(.., |argument| argument == "--replay").count() > 0;
    let names: Vec<_> = WORKLOADS.iter().map(|workload| workload.0).collect();
    let usage = || {
        Error::other(format!(
            "expected [--replay] WORKLOAD [SIZE], with a positive size and one of {}",
            names.join(", ")
        ))
    };
    let chosen: Vec<_> =
        WORKLOADS.iter().filter(|w| arguments.first().map_or(w.0 != "pingpong", |name| name == w.0)).collect();
    let size = arguments
        .get(1)
        .map(|size| size.parse::<usize>().ok().filter(|&size| size > 0).ok_or_else(usage))
        .transpose()?;
    if chosen.is_empty() || arguments.len() > 2 {
        return Err(usage());
    }

    World::run(1, |world| {
        for &&(name, unit, default_size, run) in &chosen {
            let bench =
                Bench { world, queue: Queue::for_rank(world)?, name, size: size.unwrap_or(default_size), replays };
            bench.report(unit, &run(&bench)?);
        }
        Ok(())
    })
}
