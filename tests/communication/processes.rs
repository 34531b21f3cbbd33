//! How whole jobs start and end. Each test runs itself as a job: on threads, and under the launcher
//! that `SYCLET_TEST_LAUNCHER` names, if any.

use std::process::{Command, Output};
use std::time::Duration;

use syclet::prelude::*;
use syclet::{Error, Result};

use crate::support::{assert_fails, child, is_child, skipped, with_deadline_of};
use crate::{launched, neighbours, pattern, resident};

/// Far longer than a failed job may last, and far shorter than its stragglers sleep.
const DEADLINE: Duration = Duration::from_secs(60);

fn launch(test: &str) -> Option<Output> {
    let Some(launcher) = std::env::var("SYCLET_TEST_LAUNCHER").ok().filter(|_| cfg!(feature = "mpi")) else {
        skipped("on MPI: SYCLET_TEST_LAUNCHER is not set");
        return None;
    };
    let mut command = Command::new(launcher);
    command.args(["-n", "2"]).arg(std::env::current_exe().unwrap()).args([test, "--exact", "--nocapture"]);
    Some(with_deadline_of(DEADLINE, || command.env("SYCLET_TEST_CHILD", "1").output().unwrap()))
}

/// Whether each job of `test` succeeded, and what it wrote as errors. In the job itself, runs `job`.
fn jobs(test: &str, on_threads: bool, job: impl FnOnce()) -> Vec<(bool, String)> {
    if is_child() {
        job();
    }
    if is_child() || launched().is_some() {
        return Vec::new();
    }
    let test = format!("processes::{test}");
    let outputs = on_threads.then(|| with_deadline_of(DEADLINE, || child(&test, &[]))).into_iter().chain(launch(&test));
    let ran =
        |output: &Output| assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "{output:?}");
    outputs
        .inspect(ran)
        .map(|output| (output.status.success(), String::from_utf8_lossy(&output.stderr).into()))
        .collect()
}

#[track_caller]
fn assert_all_fail(jobs: Vec<(bool, String)>, words: &str) {
    assert!(jobs.iter().all(|(succeeded, errors)| !succeeded && errors.contains(words)), "{jobs:?}");
}

fn straggle() -> Result<()> {
    std::thread::sleep(10 * DEADLINE);
    Ok(())
}

#[test]
fn a_failure_ends_a_rank_that_never_looks() {
    let job =
        || World::run(2, |world| if world.rank() == 1 { Err(Error::other("disk full")) } else { straggle() }).unwrap();
    assert_all_fail(jobs("a_failure_ends_a_rank_that_never_looks", true, job), "rank 1: disk full");
}

#[test]
fn a_killed_rank_ends_one_that_waits_for_it() {
    let wait_or_die = |world: &World| {
        if world.rank() == 1 {
            // SAFETY: it ends this process.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        Queue::for_rank(world)?.submit(|h| h.barrier(world))?.wait()
    };
    assert_all_fail(jobs("a_killed_rank_ends_one_that_waits_for_it", true, || World::run(2, wait_or_die).unwrap()), "");
}

#[test]
fn returning_with_device_messages_pending_ends_cleanly_and_silently() {
    let exchange = |world: &World| {
        let (queue, (left, right)) = (Queue::for_rank(world)?, neighbours(world));
        let x = resident(&queue, pattern(world.rank(), 500_000))?;
        queue.submit(|h| h.send(world, right, 0, h.read(&x)))?;
        queue.submit(|h| h.receive(world, left, 0, h.write(&x))).map(drop)
    };
    let job = || {
        World::run(2, exchange).unwrap();
        if launched().is_some() {
            assert_fails(World::run(2, exchange), &["finalized", "initialize_with_threading"]);
        }
    };
    let jobs = jobs("returning_with_device_messages_pending_ends_cleanly_and_silently", true, job);
    assert!(jobs.iter().all(|(succeeded, errors)| *succeeded && errors.is_empty()), "{jobs:?}");
}

#[test]
fn a_launcher_that_cannot_be_served_is_an_error() {
    if is_child() {
        let words = if cfg!(feature = "mpi") { "launcher of the MPI that it was built with" } else { "`mpi` feature" };
        return assert_fails(World::run(2, |_| Ok(())), &[words]);
    }
    if launched().is_none() {
        // Slurm's variable, with no Slurm behind it. The other setting lets Open MPI start alone without ssh.
        let settings = [("SLURM_STEP_NUM_TASKS", "2"), ("OMPI_MCA_ess_singleton_isolated", "1")];
        let output = child("processes::a_launcher_that_cannot_be_served_is_an_error", &settings);
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
}

#[cfg(feature = "mpi")]
#[test]
fn a_panic_ends_a_rank_that_is_blocked_inside_mpi() {
    use mpi::traits::CommunicatorCollectives;
    let block_or_panic = |world: &World| {
        let queue = Queue::for_rank(world)?;
        if world.rank() == 1 {
            std::thread::sleep(Duration::from_millis(300));
            panic!("out of cheese");
        }
        let task = queue.submit(|h| {
            let c = h.communicator(world);
            h.host_task(move |t| {
                t.mpi(&c).barrier();
                Ok(())
            })
        });
        task?.wait()
    };
    let job = || World::run(2, block_or_panic).unwrap();
    assert_all_fail(jobs("a_panic_ends_a_rank_that_is_blocked_inside_mpi", false, job), "out of cheese");
}

#[cfg(feature = "mpi")]
#[test]
fn from_mpi_below_the_serialized_level_names_the_fix() {
    let job = || {
        let universe = mpi::initialize().unwrap();
        assert_fails(World::from_mpi(&universe.world(), |_| Ok(())), &["Single", "Threading::Serialized"]);
    };
    let jobs = jobs("from_mpi_below_the_serialized_level_names_the_fix", false, job);
    assert!(jobs.iter().all(|(succeeded, _)| *succeeded), "{jobs:?}");
}
