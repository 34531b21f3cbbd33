//! Times each feature of the kernel language, and each outside program, beside a hand-written version.
//!
//! `cargo bench --bench programs -- [small] [large] [CASE]...`; see `docs/applications.md`.

mod by_hand;
mod features;
mod harness;
mod programs;

use std::process::Command;

use harness::Bench;
use syclet::prelude::*;
use syclet::{Error, Result};

type Case = (&'static str, fn(&Bench) -> Result<()>);

const SIZES: [&str; 2] = ["small", "large"];

fn main() -> Result<()> {
    let cases: Vec<Case> = features::CASES.into_iter().chain(programs::CASES).collect();
    let names: Vec<_> = cases.iter().map(|(name, _)| *name).collect();
    let words: Vec<_> = (std::env::args_os().skip(1))
        .map(|word| word.to_string_lossy().trim().to_lowercase())
        .filter(|word| word != "--bench")
        .collect();
    if let Some(word) = words.iter().find(|word| !SIZES.contains(&word.as_str()) && !names.contains(&word.as_str())) {
        return Err(Error::other(format!("{word:?} is neither small, large nor one of {}", names.join(", "))));
    }
    let is_chosen = |name: &str, among: &[&str]| {
        words.iter().any(|word| word == name) || !words.iter().any(|word| among.contains(&word.as_str()))
    };

    let sizes: Vec<_> = SIZES.into_iter().filter(|size| is_chosen(size, &SIZES)).collect();
    let chosen: Vec<_> = cases.iter().filter(|(name, _)| is_chosen(name, &names)).collect();
    if let [(name, case)] = chosen[..] {
        return World::run(1, |world| {
            let mut bench = Bench::new(world)?;
            sizes.iter().try_for_each(|&size| {
                bench.is_large = size == "large";
                case(&bench).map_err(|error| Error::other(format!("{name}, {size}: {error}")))
            })
        });
    }

    // Each case is a process, as it would be in use, so that none shares its batch kernel with the others.
    println!("{}\n{}", Device::best()?, harness::HEADING);
    let mut failed = Vec::new();
    for (name, _) in chosen {
        if !Command::new(std::env::current_exe()?).arg(name).args(&sizes).status()?.success() {
            failed.push(*name);
        }
    }
    if failed.is_empty() { Ok(()) } else { Err(Error::other(format!("failed: {}", failed.join(", ")))) }
}
