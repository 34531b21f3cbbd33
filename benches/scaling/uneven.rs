//! CPU tasks of 10 to 1,000 µs, four wide for each core, in the dependency patterns of Task Bench
//! (Slaughter et al., SC20). The ideal speed-up is the lesser of the core count and the total work
//! over the critical path.

use std::hint::black_box;
use std::ops::Range;
use std::time::Instant;

use syclet::prelude::*;
use syclet::{Error, Result};

const STEPS: usize = 64;
const PATTERNS: [&str; 11] = [
    "trivial",
    "no_comm",
    "stencil_1d",
    "stencil_1d_periodic",
    "dom",
    "tree",
    "fft",
    "nearest",
    "spread",
    "random_nearest",
    "all_to_all",
];

/// The points of step `t` that exist.
fn points(pattern: &str, t: usize, width: usize) -> Range<usize> {
    match pattern {
        "dom" => {
            let first = (t + width).saturating_sub(STEPS);
            first..first + width.min(t + 1).min(STEPS - t)
        }
        "tree" => 0..width.min(1 << t.min(20)),
        _ => 0..width,
    }
}

/// The runs of points of step `t - 1` that task `(t, p)` reads. Some are empty.
fn inputs(pattern: &str, t: usize, p: usize, width: usize) -> [Range<usize>; 3] {
    let (one, none) = (|q: usize| q..q + 1, || 0..0);
    let around = |radius: usize| p.saturating_sub(radius)..p + radius + 1;
    let back = |distance: usize| p.checked_sub(distance).map_or_else(none, one);
    let runs = match pattern {
        _ if t == 0 => return [none(), none(), none()],
        "no_comm" => [one(p), none(), none()],
        "stencil_1d" => [around(1), none(), none()],
        "stencil_1d_periodic" => [width - 1, 0, 1].map(|step| one((p + step) % width)),
        "dom" => [back(1), one(p), none()],
        "tree" => [one(p / 2), none(), none()],
        "fft" => {
            let distance = 1 << ((t - 1) % width.next_power_of_two().ilog2() as usize);
            [back(distance), one(p), one(p + distance)]
        }
        "nearest" => [around(2), none(), none()],
        "spread" => [0, 1, 2].map(|i| one(if i == 0 { p } else { (p + i * width / 3 + t % 3) % width })),
        "random_nearest" => {
            let mut random = fastrand::Rng::with_seed((t * width + p) as u64);
            [if random.bool() { back(1) } else { none() }, one(p), if random.bool() { one(p + 1) } else { none() }]
        }
        "all_to_all" => [0..width, none(), none()],
        _ => [none(), none(), none()],
    };
    let before = points(pattern, t - 1, width);
    runs.map(|run| run.start.clamp(before.start, before.end)..run.end.clamp(before.start, before.end))
}

#[syclet::function]
fn churn(seed: u64, rounds: u64) -> u64 {
    let mut x = seed | 1;
    for _ in 0..rounds {
        x = (x ^ (x >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    x
}

/// Returns the speed-up over a plain loop, and the ideal one.
fn measure(queue: &Queue, pattern: &str, cores: usize, rounds_per_microsecond: f64) -> Result<[f64; 2]> {
    let (width, mut random) = (4 * cores, fastrand::Rng::with_seed(1));
    let mut rounds = || (10.0 * 100f64.powf(random.f64()) * rounds_per_microsecond) as u64;
    let tasks = (0..STEPS).flat_map(|t| points(pattern, t, width).map(move |p| (t, p)));
    let tasks: Vec<_> = tasks.map(|(t, p)| (t * width + p, inputs(pattern, t, p, width), rounds())).collect();
    let previous = |task: usize, run: &Range<usize>| {
        let row = (task / width).saturating_sub(1) * width;
        row + run.start..row + run.end
    };

    let (mut want, mut path) = (vec![0u64; STEPS * width], vec![0; STEPS * width]);
    let start = Instant::now();
    for (task, runs, rounds) in &tasks {
        let read = || runs.iter().flat_map(|run| previous(*task, run));
        want[*task] = churn(read().fold(*task as u64, |sum, input| sum.wrapping_add(want[input])), *rounds);
        path[*task] = rounds + read().map(|input| path[input]).max().unwrap_or(0);
    }
    let serial = start.elapsed().as_secs_f64();
    let parallelism = tasks.iter().map(|task| task.2).sum::<u64>() as f64 / path.into_iter().fold(1, u64::max) as f64;

    let repeat = || {
        let (cells, start) = (Buffer::<u64>::new(STEPS * width), Instant::now());
        for &(task, ref runs, rounds) in &tasks {
            queue.submit(|h| {
                let [a, b, c] = runs.each_ref().map(|run| h.read(&cells.slice(previous(task, run))));
                let mut out = h.write(&cells.slice(task..=task));
                h.single_task(kernel!(move || {
                    let mut sum = task as u64;
                    for k in 0..a.len() {
                        sum = sum.wrapping_add(a[k]);
                    }
                    for k in 0..b.len() {
                        sum = sum.wrapping_add(b[k]);
                    }
                    for k in 0..c.len() {
                        sum = sum.wrapping_add(c[k]);
                    }
                    out[0] = churn(sum, rounds);
                }))
            })?;
        }
        queue.wait()?;
        let seconds = start.elapsed().as_secs_f64();
        if cells.to_vec()? == want { Ok(seconds) } else { Err(Error::other("wrong cell value")) }
    };
    let mut seconds = (0..3).map(|_| repeat()).collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok([serial / seconds[1], parallelism.min(cores as f64)])
}

pub fn run() -> Result<()> {
    let (queue, cores) = (Queue::on(&Device::cpu())?, std::thread::available_parallelism()?.get());
    let start = Instant::now();
    black_box(churn(black_box(1), 20_000_000));
    let rounds_per_microsecond = 20.0 / start.elapsed().as_secs_f64();

    println!("pattern\tcores\tspeed-up\tideal\tshare of ideal");
    for pattern in PATTERNS {
        let [speed_up, ideal] = measure(&queue, pattern, cores, rounds_per_microsecond)?;
        println!("{pattern}\t{cores}\t{speed_up:.2}\t{ideal:.2}\t{:.2}", speed_up / ideal);
    }
    Ok(())
}
