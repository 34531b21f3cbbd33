//! Random programs against a serial oracle: over several devices, threads and ranks, submitted and
//! replayed, with each optimisation on and off.
//!
//! `SYCLET_TEST_SCALE` multiplies the number of programs, and `SYCLET_TEST_SEED` picks them. A failure
//! prints the seed and the shortest program that still fails.

mod execute;
mod oracle;
mod program;
#[path = "../support/mod.rs"]
mod support;

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use execute::Dimension;
use program::{Observation, Program};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use syclet::{Counters, Device, Optimisations, Queue, Result, World};

use crate::support::{number, sim, with_deadline_of};

/// The sets of optimisations that programs do without.
const DISABLED: [Optimisations; 5] =
    [Optimisations::empty(), Optimisations::INLINE, Optimisations::BATCH, Optimisations::FUSE, Optimisations::all()];

/// Half of the programs have every optimisation.
fn choice(program: &Program) -> usize {
    (program.choice % 8).saturating_sub(3)
}

fn queues(devices: &[Device], disabled: Optimisations) -> Vec<Queue> {
    devices.iter().map(|device| Queue::without(device, disabled).unwrap()).collect()
}

/// About how many items the kernels of a program have.
const SMALL: &[usize] = &[8, 8, 8, 300, 300, 3000, 3000, 30_000];
/// Enough that arrays leave the caches, and a GPU gives each kernel a launch of its own.
const LARGE: &[usize] = &[9_000_000];

/// Which programs to make.
#[derive(Clone, Copy)]
struct Sample {
    programs: u64,
    sizes: &'static [usize],
    most_ranks: usize,
}

impl Sample {
    /// From two threads, has `execute` run each program for `rounds`, and compares what its ranks see.
    fn check<I: Dimension>(self, rounds: usize, execute: impl Fn(&Program) -> Result<Vec<Vec<Observation>>> + Sync) {
        let (programs, seed) = (self.programs * number("SYCLET_TEST_SCALE", 1), number("SYCLET_TEST_SEED", 0));
        let replayed = AtomicUsize::new(0);
        let run = |half| {
            let rng_seed = RngSeed::Fixed(2 * (3 * seed + I::DIMENSIONS as u64) + half);
            let config =
                Config { cases: programs as u32 / 2, rng_seed, failure_persistence: None, ..Config::default() };
            let genes = (any::<u64>().no_shrink(), prop::collection::vec(any::<u64>().no_shrink(), 1..24));
            let strategy = genes
                .prop_map(|(setting, steps)| Program::new(I::DIMENSIONS, self.sizes, self.most_ranks, setting, &steps));
            let outcome = TestRunner::new(config).run(&strategy, |program| {
                let (want, disabled) = (oracle::run(&program), DISABLED[choice(&program)]);
                for round in 0..rounds {
                    let got = with_deadline_of(Duration::from_secs(300), || execute(&program))?;
                    let first_wrong = got.iter().flatten().zip(want.iter().flatten()).position(|(a, b)| a != b);
                    prop_assert!(got == want, "round {round}, observation {first_wrong:?}, without [{disabled}]");
                }
                replayed.fetch_add(program.replayed.into(), Ordering::Relaxed);
                Ok(())
            });
            outcome.unwrap_or_else(|failure| panic!("seed {seed}: {failure:?}"));
        };
        std::thread::scope(|scope| {
            scope.spawn(|| run(0));
            run(1);
        });
        assert!(programs < 50 || replayed.into_inner() > 0);
    }

    /// Runs programs on queues of `devices` that they share. Returns, for each of `DISABLED`, the
    /// counters of the first device's queue.
    fn on_one_rank<I: Dimension>(self, devices: &[Device]) -> [Counters; 5] {
        let choices = DISABLED.map(|disabled| queues(devices, disabled));
        // A GPU learns a sequence, compiles it, and only then runs it fused and batched.
        self.check::<I>(if devices[0].kind().is_gpu() { 6 } else { 1 }, |program| {
            let seen = execute::run::<I>(program, &choices[choice(program)], None)?;
            devices[0].finish_compiling();
            Ok(vec![seen])
        });
        // The programs have checked their own failures, by what they could read.
        choices.iter().flatten().for_each(|queue| drop(queue.wait()));
        choices.map(|queues| queues[0].counters())
    }

    fn in_each_dimension(self, devices: &[Device]) -> [[Counters; 5]; 3] {
        [Self::on_one_rank::<usize>, Self::on_one_rank::<[usize; 2]>, Self::on_one_rank::<[usize; 3]>]
            .map(|run| run(self, devices))
    }

    fn in_worlds<I: Dimension>(self) {
        self.check::<I>(1, |program| {
            let seen = Mutex::new(vec![Vec::new(); program.ranks]);
            World::run(program.ranks, |world| {
                let (own, other) = (sim(world.rank() as u64), sim(9));
                let mut devices = [own, Device::cpu(), other];
                devices.rotate_left((program.choice / 8 + world.rank()) % 3);
                let own = execute::run::<I>(program, &queues(&devices, DISABLED[choice(program)]), Some(world))?;
                seen.lock().unwrap()[world.rank()] = own;
                Ok(())
            })?;
            Ok(seen.into_inner().unwrap())
        });
    }
}

const QUICK: Sample = Sample { programs: 120, sizes: SMALL, most_ranks: 1 };

#[test]
fn programs_on_the_cpu_match_the_serial_oracle() {
    let counters = QUICK.in_each_dimension(&[Device::cpu()]);
    for [all, .., none] in counters {
        assert!(all.inlined > 0 && all.fused > 0 && none.inlined + none.batched + none.fused == 0, "{counters:?}");
    }
    assert!(counters.iter().any(|[_, not_inlined, ..]| not_inlined.batched > 0), "{counters:?}");
}

#[test]
fn programs_across_the_cpu_and_simulated_devices_match_the_serial_oracle() {
    QUICK.in_each_dimension(&[sim(1), Device::cpu(), sim(2)]);
}

#[test]
fn programs_on_one_to_four_ranks_match_the_serial_oracle() {
    let sample = Sample { programs: 40, sizes: &SMALL[..7], most_ranks: 4 };
    sample.in_worlds::<usize>();
    sample.in_worlds::<[usize; 2]>();
    sample.in_worlds::<[usize; 3]>();
}

#[test]
fn programs_on_the_gpu_match_the_serial_oracle() {
    let Some(gpu) = support::gpu() else { return };
    let devices = [gpu.clone(), gpu.clone(), gpu, Device::cpu()];
    let counters = Sample { programs: 16, ..QUICK }.in_each_dimension(&devices);
    assert!(counters.iter().any(|[all, ..]| all.batched > 0 && all.fused > 0), "{counters:?}");
}

#[test]
#[ignore = "it needs a release build"]
fn large_programs_match_the_serial_oracle() {
    let (sample, devices) = (Sample { programs: 6, sizes: LARGE, ..QUICK }, [Device::best().unwrap()]);
    let counters = [sample.on_one_rank::<usize>(&devices), sample.on_one_rank::<[usize; 2]>(&devices)];
    assert!(counters.iter().any(|[all, ..]| all.fused > 0), "{counters:?}");
}
