//! Memory and threads stay flat over a long mix of all that a program does. `SYCLET_TEST_SCALE`
//! multiplies its length, and `--nocapture` shows the time that a command takes as it goes.

use std::time::Instant;

use syclet::prelude::*;
use syclet::{Error, Result};

use crate::load::{scale, status};
use crate::support::{alone, on_each_device, with_deadline};
use crate::{add, bump};

const LAPS: usize = 8;

/// Runs `lap`, which returns how many commands it made, over and over. A leak shows in most laps,
/// unlike the memory that a compiler or a pool takes once.
fn assert_flat(mut lap: impl FnMut() -> Result<u64>) -> Result<()> {
    let mut used = Vec::new();
    for _ in 0..LAPS {
        let (start, commands) = (Instant::now(), lap()?);
        let [memory, threads] = ["VmRSS", "Threads"].map(status);
        let each = start.elapsed().div_f64(commands as f64);
        println!("{commands} commands, {each:?} each, {memory} kB, {threads} threads");
        used.push([memory, threads]);
    }
    let grew = |what: usize, by: usize| used[1..].windows(2).filter(|pair| pair[1][what] > pair[0][what] + by).count();
    assert!(grew(0, 200) < LAPS - 3 && grew(1, 0) < LAPS - 3, "kB and threads: {used:?}");
    Ok(())
}

#[test]
fn a_long_mix_of_commands_failures_guards_graphs_and_queues_levels_off() {
    alone(|| {
        on_each_device(|queue| {
            let (wide, [count, one]) = (Buffer::<u64>::new(20_000), [0, 1].map(|value| Buffer::from([value])));
            let graph = queue.record(|q| (0..8).try_for_each(|_| add(q, &count, &one).map(drop)))?;
            let rounds = if queue.device().kind() == syclet::DeviceKind::Cpu { scale() } else { scale().div_ceil(10) };
            assert_flat(|| {
                let before = queue.counters().commands;
                for round in 0..20 * rounds {
                    let (at, temporary) = (round * 7919 % 19_000, Buffer::new(1 + round % 500));
                    bump(queue, &wide)?;
                    bump(queue, &wide.slice(at..at + 100))?;
                    bump(queue, &temporary)?;
                    (0..100).try_for_each(|_| add(queue, &count, &one).map(drop))?;
                    (0..10).try_for_each(|_| graph.launch().map(drop))?;
                    queue.submit(|h| {
                        let _used = (h.read(&wide.slice(at..=at)), h.write(&temporary));
                        h.host_task(|_| Err(Error::other("planned")))
                    })?;
                    bump(queue, &temporary)?;
                    assert!(temporary.to_vec().is_err());
                    wide.slice(at..=at).host_write()?[0] += 1;
                    if round % 20 == 0 {
                        bump(&Queue::on(queue.device())?, &wide.slice(..10))?;
                    }
                }
                count.to_vec()?;
                queue.device().finish_compiling();
                Ok(queue.counters().commands - before)
            })?;
            assert!(queue.wait().is_err());
            Ok(())
        });
    });
}

#[test]
fn a_long_run_of_collectives_on_four_ranks_levels_off() {
    let run = |world: &World| {
        let (queue, sum, rounds) = (Queue::for_rank(world)?, Buffer::new(1), 50 * scale());
        let own = Buffer::from([world.rank()]);
        let lap = || {
            for round in 1..=rounds {
                queue.submit(|h| h.all_reduce(world, Sum, h.read(&own), h.write(&sum)))?;
                queue.submit(|h| h.broadcast(world, 0, h.write(&sum)))?;
                if round % 50 == 0 {
                    assert_eq!(sum.to_vec()?, [(0..world.size()).sum()]);
                }
            }
            Ok(2 * rounds as u64)
        };
        if world.rank() == 0 { assert_flat(lap) } else { (0..LAPS).try_for_each(|_| lap().map(drop)) }
    };
    alone(|| with_deadline(|| World::run(4, run)).unwrap());
}
