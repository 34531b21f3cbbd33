//! Random programs against a serial oracle: over several devices, on several threads, with each
//! optimisation on and off.
//!
//! `SYCLET_TEST_SCALE` multiplies the number of programs, and `SYCLET_TEST_SEED` picks them. A failure
//! prints the seed and the shortest program that still fails.

mod execute;
mod oracle;
mod program;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use execute::Dimension;
use program::Program;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use syclet::{Counters, Device, Optimisations, Queue};

fn number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Runs random programs on queues of `devices`, from two threads that share the queues.
/// Returns the counters of the first queue that has every optimisation.
fn simulate<I: Dimension>(devices: &[Device], programs: u64, sizes: &[usize]) -> Counters {
    let (programs, seed) = (programs * number("SYCLET_TEST_SCALE", 1), number("SYCLET_TEST_SEED", 0));
    let queues_without = |bits| {
        let disabled = Optimisations::from_bits_truncate(bits);
        devices.iter().map(|device| Queue::without(device, disabled).unwrap()).collect::<Vec<_>>()
    };
    // Half of the programs have every optimisation.
    let choices: Vec<_> = [0, 1, 2, 4, 7].map(queues_without).into();
    let run = |seed| {
        let config = Config {
            cases: programs as u32 / 2,
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..Config::default()
        };
        let genes = (any::<u64>().no_shrink(), prop::collection::vec(any::<u64>().no_shrink(), 1..24));
        let strategy = genes.prop_map(|(setting, steps)| Program::new(I::DIMENSIONS, sizes, setting, &steps));
        let outcome = TestRunner::new(config).run(&strategy, |program| {
            let queues = &choices[(program.choice % 8).saturating_sub(3)];
            let want = oracle::run(&program);
            // A GPU learns a sequence, compiles it, and only then runs it fused and batched.
            for round in 0..if devices[0].kind().is_gpu() { 6 } else { 1 } {
                let got = support::with_deadline_of(Duration::from_secs(300), || execute::run::<I>(&program, queues));
                let first_wrong = got.iter().zip(&want).position(|(got, want)| got != want);
                prop_assert!(
                    got == want,
                    "round {round}, observation {first_wrong:?}, without [{}]",
                    queues[0].disabled()
                );
                devices[0].finish_compiling();
            }
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("seed {}: {failure:?}", seed / 2));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run(2 * seed));
        run(2 * seed + 1);
    });
    // The programs have checked their own failures, by what they could read.
    choices.iter().flatten().for_each(|queue| drop(queue.wait()));
    choices[0][0].counters()
}

/// About how many items the kernels of a program have.
const SMALL: &[usize] = &[8, 8, 8, 300, 300, 3000, 3000, 30_000];
/// Enough that arrays leave the caches, and a GPU gives each kernel a launch of its own.
const LARGE: &[usize] = &[9_000_000];

fn in_each_dimension(devices: &[Device], programs: u64) -> [Counters; 3] {
    [simulate::<usize>, simulate::<[usize; 2]>, simulate::<[usize; 3]>].map(|run| run(devices, programs, SMALL))
}

#[test]
fn programs_on_the_cpu_match_the_serial_oracle() {
    for counters in in_each_dimension(&[Device::cpu()], 120) {
        assert!(counters.inlined > 0 && counters.fused > 0, "{counters:?}");
    }
}

#[test]
fn programs_across_the_cpu_and_simulated_devices_match_the_serial_oracle() {
    in_each_dimension(&[support::sim(1), Device::cpu(), support::sim(2)], 120);
}

#[test]
fn programs_on_the_gpu_match_the_serial_oracle() {
    let Some(gpu) = support::gpu() else { return };
    for counters in in_each_dimension(&[gpu.clone(), gpu.clone(), gpu, Device::cpu()], 16) {
        assert!(counters.batched > 0 && counters.fused > 0, "{counters:?}");
    }
}

#[test]
#[ignore = "it needs a release build"]
fn large_programs_match_the_serial_oracle() {
    let device = Device::best().unwrap();
    let counters = [simulate::<usize>, simulate::<[usize; 2]>].map(|run| run(std::slice::from_ref(&device), 6, LARGE));
    assert!(counters.iter().any(|counters| counters.fused > 0), "{counters:?}");
}
