//! Times each feature of the kernel language, and each outside program, beside a hand-written version.
//!
//! `cargo bench --bench programs -- [small] [large] [CASE]...`; see `docs/applications.md`.

mod by_hand;
mod features;
mod harness;
mod programs;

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

    World::run(1, |world| {
        let (mut bench, mut failed) = (Bench::new(world)?, Vec::new());
        for size in SIZES.into_iter().filter(|size| is_chosen(size, &SIZES)) {
            bench.is_large = size == "large";
            for (name, case) in cases.iter().filter(|(name, _)| is_chosen(name, &names)) {
                if let Err(error) = case(&bench) {
                    eprintln!("{name}, {size}: {error}");
                    failed.push(*name);
                }
            }
        }
        if failed.is_empty() { Ok(()) } else { Err(Error::other(format!("failed: {}", failed.join(", ")))) }
    })
}
