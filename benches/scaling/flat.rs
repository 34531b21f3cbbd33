//! The cost of a task as submissions, live buffers and slices grow in number.
//!
//! Each case runs as it comes, and again without inlining or batching, when every task takes the whole
//! way through the planner and the graph.

use std::time::Instant;

use syclet::prelude::*;
use syclet::{Error, Optimisations, Result};

/// Adds 1 to `cells` in turn, `tasks` times in all after a warm-up. Returns the nanoseconds for each.
fn cost(queue: &Queue, cells: &[Buffer<u64>], tasks: usize) -> Result<f64> {
    let run = |tasks: usize| {
        let start = Instant::now();
        for cell in cells.iter().cycle().take(tasks) {
            queue.submit(|h| {
                let mut x = h.read_write(cell);
                h.single_task(kernel!(move || x[0] += 1))
            })?;
        }
        queue.wait().map(|()| 1e9 * start.elapsed().as_secs_f64() / tasks as f64)
    };
    let warm_up = cells.len().max(10_000);
    run(warm_up)?;
    queue.device().finish_compiling();
    let nanoseconds = run(tasks)?;
    let right = cells[0].to_vec()? == [((warm_up + tasks) / cells.len()) as u64];
    if right { Ok(nanoseconds) } else { Err(Error::other("wrong count")) }
}

pub fn run() -> Result<()> {
    let device = Device::best()?;
    let queues = [Queue::on(&device)?, Queue::without(&device, Optimisations::all())?];
    let buffers = |count: usize| (0..count).map(|_| Buffer::new(1)).collect();
    let slices = |count: usize| {
        let whole = Buffer::new(count);
        (0..count).map(|at| whole.slice(at..=at)).collect()
    };
    let case = |what: &str, count: usize, make: &dyn Fn(usize) -> Vec<Buffer<u64>>, cells: usize, tasks: usize| {
        // A GPU takes 3 µs for a launch of its own, so there the plain run is kept short.
        let plain_tasks = if device.kind().is_gpu() { tasks.min(100_000) } else { tasks };
        let (default, plain) = (cost(&queues[0], &make(cells), tasks)?, cost(&queues[1], &make(cells), plain_tasks)?);
        println!("{what}\t{count}\t{default:.0}\t{plain:.0}");
        Ok::<_, Error>(())
    };

    println!("on {device}\tcount\tns/task\twith no optimisation");
    [10_000, 100_000, 1_000_000, 10_000_000].into_iter().try_for_each(|n| case("submissions", n, &buffers, 1, n))?;
    [1, 100, 10_000, 100_000].into_iter().try_for_each(|n| case("live buffers", n, &buffers, n, 500_000))?;
    [1, 100, 10_000].into_iter().try_for_each(|n| case("slices", n, &slices, n, 500_000))
}
