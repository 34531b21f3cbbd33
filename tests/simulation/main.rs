//! Random programs against a serial oracle: over several devices, on several threads, with each
//! optimisation on and off.
//!
//! `SYCLET_TEST_PROGRAMS` sets how many of each dimension run, and `SYCLET_TEST_SEED` which. A failure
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
use syclet::{Device, Optimisations, Queue};

fn number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Runs random programs on queues of `devices`, from two threads that share the queues.
fn simulate<I: Dimension>(devices: &[Device]) {
    let (programs, seed) = (number("SYCLET_TEST_PROGRAMS", 120), number("SYCLET_TEST_SEED", 0));
    let queues_without = |bits| {
        let disabled = Optimisations::from_bits_truncate(bits);
        devices.iter().map(|device| Queue::without(device, disabled).unwrap()).collect::<Vec<_>>()
    };
    // Half of the programs have every optimisation.
    let choices: Vec<_> = [0, 0, 0, 0, 1, 2, 4, 7].map(queues_without).into();
    let run = |seed| {
        let config = Config {
            cases: programs as u32 / 2,
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..Config::default()
        };
        let genes = (any::<u64>().no_shrink(), prop::collection::vec(any::<u64>().no_shrink(), 1..24));
        let strategy = genes.prop_map(|(setting, steps)| Program::new(I::DIMENSIONS, setting, &steps));
        let outcome = TestRunner::new(config).run(&strategy, |program| {
            let queues = &choices[program.choice % choices.len()];
            let got = support::with_deadline_of(Duration::from_secs(300), || execute::run::<I>(&program, queues));
            let want = oracle::run(&program);
            let first_wrong = got.iter().zip(&want).position(|(got, want)| got != want);
            prop_assert!(got == want, "observation {first_wrong:?} differs, without [{}]", queues[0].disabled());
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
}

fn in_each_dimension(devices: &[Device]) {
    simulate::<usize>(devices);
    simulate::<[usize; 2]>(devices);
    simulate::<[usize; 3]>(devices);
}

#[test]
fn programs_on_the_cpu_match_the_serial_oracle() {
    in_each_dimension(&[Device::cpu()]);
}

#[test]
fn programs_across_the_cpu_and_simulated_devices_match_the_serial_oracle() {
    in_each_dimension(&[support::sim(1), Device::cpu(), support::sim(2)]);
}

#[test]
fn programs_on_the_gpu_match_the_serial_oracle() {
    if let Some(gpu) = support::gpu() {
        in_each_dimension(&[gpu.clone(), gpu.clone(), gpu, Device::cpu()]);
    }
}
