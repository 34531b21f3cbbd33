//! The transpose of the Parallel Research Kernels: B += A^T, tile by tile through local memory.
//!
//! Each rank has some columns of A and of B. The rows that it needs of another rank's columns are one
//! run of that rank's memory, which it gets through a window.
//!
//! ```text
//! gets -> fence -+-> transpose each block that came
//!                +-> transpose the own block -> A += 1 -> next pass
//! ```
//!
//! `prk_transpose [N] [ITERATIONS]` runs on two ranks as threads, or on those of `SYCLET_RANKS` or
//! `mpirun`. Any N will do. It checks every element.

mod common;

use std::ops::Range;

use syclet::Result;
use syclet::prelude::*;

pub(crate) const TILE: usize = 32;

/// Submits `to += from^T`. Both the reads and the writes go along rows.
fn add_transposed(queue: &Queue, from: &Buffer2<f64>, to: &Buffer2<f64>) -> Result<Event> {
    queue.submit(|h| {
        let (a, mut b) = (h.read(from), h.read_write(to));
        let tiles = kernel!(move |group, [_, _]| {
            let ([top, left], [height, width]) = (group.start(), group.shape());
            // The spare column spreads a column's cells over the banks of a GPU's local memory.
            let mut tile = [[0.0; TILE + 1]; TILE];
            if height == TILE && width == TILE {
                // With a constant shape, the loops unroll.
                group.for_each([TILE, TILE], |[r, c]| tile[r][c] = a[[left + r, top + c]]);
            } else {
                group.for_each([width, height], |[r, c]| tile[r][c] = a[[left + r, top + c]]);
            }
            group.for_each_item(|[i, j], [r, c]| b[[i, j]] += tile[c][r]);
        });
        h.parallel_for_groups(to.shape(), [TILE, TILE], tiles).named("transpose")
    })
}

/// One rank's columns of both matrices.
pub(crate) struct Transpose<'a> {
    queue: &'a Queue,
    world: &'a World,
    /// The columns of each rank.
    shares: Vec<Range<usize>>,
    pub a: Buffer2<f64>,
    pub b: Buffer2<f64>,
    window: Window,
    /// The block of A that each rank has for this one.
    blocks: Vec<Buffer2<f64>>,
}

impl<'a> Transpose<'a> {
    pub fn new(queue: &'a Queue, world: &'a World, n: usize) -> Result<Self> {
        let share = |rank: usize| rank * n / world.size()..(rank + 1) * n / world.size();
        let (shares, own) = ((0..world.size()).map(share).collect::<Vec<_>>(), share(world.rank()));
        let [a, b] = ["A", "B"].map(|name| Buffer::new([n, own.len()]).named(name));
        queue.submit(|h| {
            let (mut x, first) = (h.write(&a), own.start);
            h.parallel_for(a.shape(), kernel!(move |[r, c]| x[[r, c]] = (n * r + first + c) as f64))
        })?;
        let mut blocks: Vec<_> = shares.iter().map(|theirs| Buffer::new([own.len(), theirs.len()])).collect();
        blocks[world.rank()] = a.slice([own.clone(), 0..own.len()]);
        Ok(Self { queue, world, shares, window: Window::over(world, &a)?, a, b, blocks })
    }

    /// Submits one pass.
    pub fn pass(&self) -> Result<()> {
        let (queue, own) = (self.queue, &self.shares[self.world.rank()]);
        for rank in (0..self.world.size()).filter(|&rank| rank != self.world.rank()) {
            let width = self.shares[rank].len();
            let rows = self.window.remote(rank)?.slice(own.start * width..own.end * width);
            queue.submit(|h| h.get(&self.window, rows, h.write(&self.blocks[rank])))?;
        }
        if self.world.size() > 1 {
            queue.submit(|h| h.fence(&self.window))?;
        }
        for (block, rows) in self.blocks.iter().zip(&self.shares) {
            add_transposed(queue, block, &self.b.slice([rows.clone(), 0..own.len()]))?;
        }
        queue.submit(|h| {
            let mut x = h.read_write(&self.a);
            h.parallel_for(self.a.shape(), kernel!(move |[r, c]| x[[r, c]] += 1.0)).named("raise")
        })?;
        Ok(())
    }

    /// Checks all ranks' columns of B after so many passes.
    pub fn check(&self, passes: usize) -> Result<()> {
        let (total, first, [n, _]) = (Buffer::<f64>::new(1), self.shares[self.world.rank()].start, self.b.shape());
        let (passes, raised) = (passes as f64, passes as f64 * (passes - 1) as f64 / 2.0);
        self.queue.submit(|h| {
            let (b, mut sum) = (h.read(&self.b), h.reduction(&total, Sum));
            let errors = kernel!(
                move |[r, c]| sum.combine((b[[r, c]] - ((n * (first + c) + r) as f64 * passes + raised)).abs())
            );
            h.parallel_for(self.b.shape(), errors)
        })?;
        self.queue.submit(|h| h.all_reduce_in_place(self.world, Sum, h.read_write(&total)))?;
        let error = total.to_vec()?[0];
        common::check(error < 1e-8, &format!("the errors sum to {error}"))
    }
}

fn main() -> Result<()> {
    let [n, iterations] = common::arguments([("N", 256), ("ITERATIONS", 10)])?;
    common::check_side(n)?;
    World::run(2, |world| {
        let queue = Queue::for_rank(world)?;
        let transpose = Transpose::new(&queue, world, n)?;
        transpose.pass()?;
        let seconds = common::timed(&queue, || (0..iterations).try_for_each(|_| transpose.pass()))?;
        transpose.check(iterations + 1)?;
        if world.rank() == 0 {
            println!("{n} x {n}, {iterations} iterations, ranks {}, on {}", world.size(), queue.device());
            let bytes = (5 * 8 * n * n) as f64 * iterations as f64;
            println!("time {seconds:.6} s, {:.1} GB/s\nverified", bytes / seconds / 1e9);
        }
        Ok(())
    })
}
