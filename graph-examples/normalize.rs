//! Normalizes a vector across ranks, with the collectives as nodes of the graph.
//!
//! ```text
//! scatter -> scale -> sum -> all_reduce -> divide -> gather
//! ```
//!
//! `normalize [N]` runs on two ranks as threads, or on those of `mpirun`. Any N will do.

mod common;

use std::time::Instant;

use syclet::prelude::*;

fn main() -> syclet::Result<()> {
    let [n] = common::arguments([("N", 1024)])?;
    World::run(2, |world| {
        let (queue, rank) = (Queue::for_rank(world)?, world.rank());
        println!("rank {rank} of {} on {}, transport {}", world.size(), queue.device(), world.transport());

        let counts = world.shares(n);
        let data = Buffer::<f64>::new(if rank == 0 { n } else { 0 }).named("data");
        let part = Buffer::<f64>::new(counts[rank]).named("part");
        let (sum, total) = (Buffer::<f64>::new(1).named("sum"), Buffer::<f64>::new(1).named("total"));
        let factor = (rank + 1) as f64;
        data.host_write()?.fill(1.0);

        let start = Instant::now();
        queue.submit(|h| h.scatter_uneven(world, 0, &counts, h.read(&data), h.write(&part)))?;
        queue.submit(|h| {
            let mut x = h.read_write(&part);
            h.parallel_for(part.len(), kernel!(move |i| x[i] *= factor)).named("scale")
        })?;
        queue.submit(|h| {
            let (x, mut s) = (h.read(&part), h.reduction(&sum, Sum));
            h.parallel_for(part.len(), kernel!(move |i| s.combine(x[i]))).named("sum")
        })?;
        queue.submit(|h| h.all_reduce(world, Sum, h.read(&sum), h.write(&total)))?;
        queue.submit(|h| {
            let (mut x, t) = (h.read_write(&part), h.read(&total));
            h.parallel_for(part.len(), kernel!(move |i| x[i] /= t[0])).named("divide")
        })?;
        queue.submit(|h| h.gather_uneven(world, 0, &counts, h.read(&part), h.write(&data)))?;
        queue.wait()?;

        if rank == 0 {
            println!("elapsed {:.3?}", start.elapsed());
            common::report_normalized(&data.host_read()?, total.to_vec()?[0], &counts)?;
        }
        Ok(())
    })
}
