//! Jacobi relaxation on a 2-D grid of ranks. The interior needs no halo, so it overlaps the exchange.
//!
//! ```text
//!             +-> 4 sends
//! last step --+-> 4 receives -> 4 borders --+-> next step
//!             +-> interior -----------------+
//! ```
//!
//! `jacobi [N] [STEPS]`. The top edge is 1 and the rest 0. The result is a serial loop's, bit for bit.

mod common;

use std::ops::Range;
use std::time::Instant;

use syclet::prelude::*;
use syclet::{Error, Result};

/// One rank's part of the cells that change. Its buffers have a ring of halo cells round them.
pub struct Tile {
    /// The rows and the columns, in the whole grid.
    cells: [Range<usize>; 2],
    /// The ranks above, below, left and right.
    neighbours: [Option<usize>; 4],
}

impl Tile {
    /// The tile of `rank`, with `size` ranks in a grid that is as square as can be.
    pub fn new(n: usize, size: usize, rank: usize) -> Result<Self> {
        let across = (1..=size.isqrt()).rev().find(|&across| size.is_multiple_of(across)).unwrap_or(1);
        let (down, row, column) = (size / across, rank / across, rank % across);
        if n < down + 2 {
            return Err(Error::other(format!("N is {n}, but {size} ranks need at least {}", down + 2)));
        }
        let share = |part: usize, parts: usize| 1 + part * (n - 2) / parts..1 + (part + 1) * (n - 2) / parts;
        let neighbours = [
            (row > 0).then(|| rank - across),
            (row + 1 < down).then(|| rank + across),
            (column > 0).then(|| rank - 1),
            (column + 1 < across).then(|| rank + 1),
        ];
        Ok(Self { cells: [share(row, down), share(column, across)], neighbours })
    }

    fn shape(&self) -> [usize; 2] {
        [self.cells[0].len(), self.cells[1].len()]
    }

    /// A buffer in the starting state.
    pub fn buffer(&self, queue: &Queue) -> Result<Buffer2<f64>> {
        let buffer = Buffer::new(self.shape().map(|len| len + 2)).named("grid");
        if self.neighbours[0].is_none() {
            queue.submit(|h| h.fill(h.write(&buffer).within([0..1, 0..buffer.shape()[1]]), 1.0))?;
        }
        Ok(buffer)
    }

    /// Submits one step, from `old` to `new`.
    pub fn step(&self, queue: &Queue, world: &World, old: &Buffer2<f64>, new: &Buffer2<f64>) -> Result<()> {
        let [rows, columns] = self.shape();
        let (row, column) = (|i: usize| [i..i + 1, 1..columns + 1], |j: usize| [1..rows + 1, j..j + 1]);
        let sides = [
            (row(1), row(0)),
            (row(rows), row(rows + 1)),
            (column(1), column(0)),
            (column(columns), column(columns + 1)),
        ];
        for (neighbour, (edge, halo)) in self.neighbours.into_iter().zip(sides) {
            queue.submit(|h| h.send(world, neighbour, 0, h.read(old).within(edge)))?;
            queue.submit(|h| h.receive(world, neighbour, 0, h.write(old).within(halo)))?;
        }

        let relax = |name: &'static str, cells: [Range<usize>; 2]| {
            queue.submit(|h| {
                let u = h.read(old).within(cells.clone().map(|range| range.start - 1..range.end + 1));
                let mut v = h.write(new).within(cells.clone());
                let mean =
                    kernel!(move |[i, j]| v[[i, j]] =
                        0.25 * (u[[i - 1, j]] + u[[i + 1, j]] + u[[i, j - 1]] + u[[i, j + 1]]));
                h.parallel_for(cells, mean).named(name)
            })
        };
        let (bottom, right) = (rows.max(2), columns.max(2));
        relax("interior", [2..bottom, 2..right])?;
        for border in [row(1), [bottom..rows + 1, 1..columns + 1], [2..bottom, 1..2], [2..bottom, right..columns + 1]] {
            relax("border", border)?;
        }
        Ok(())
    }

    fn own(&self, buffer: &Buffer2<f64>) -> Buffer2<f64> {
        buffer.slice(self.shape().map(|len| 1..len + 1))
    }
}

/// The whole grid after `steps`, by a plain loop.
fn serial(n: usize, steps: usize) -> Vec<f64> {
    let mut u = vec![0.0; n * n];
    u[..n].fill(1.0);
    let mut v = u.clone();
    for _ in 0..steps {
        for cell in (1..n - 1).flat_map(|i| i * n + 1..i * n + n - 1) {
            v[cell] = 0.25 * (u[cell - n] + u[cell + n] + u[cell - 1] + u[cell + 1]);
        }
        std::mem::swap(&mut u, &mut v);
    }
    u
}

/// The whole grid on rank 0, and the largest change in the last step whose number 10 divides.
pub fn solve(queue: &Queue, world: &World, n: usize, steps: usize) -> Result<(Vec<f64>, f64)> {
    let tiles = (0..world.size()).map(|rank| Tile::new(n, world.size(), rank)).collect::<Result<Vec<_>>>()?;
    let tile = &tiles[world.rank()];
    let (mut old, mut new, residual) =
        (tile.buffer(queue)?, tile.buffer(queue)?, Buffer::<f64>::new(1).named("residual"));
    for step in 1..=steps {
        tile.step(queue, world, &old, &new)?;
        if step.is_multiple_of(10) {
            queue.submit(|h| {
                let (u, v, mut most) = (h.read(&tile.own(&old)), h.read(&tile.own(&new)), h.reduction(&residual, Max));
                h.parallel_for(tile.shape(), kernel!(move |[i, j]| most.combine((v[[i, j]] - u[[i, j]]).abs())))
                    .named("change")
            })?;
            queue.submit(|h| h.all_reduce_in_place(world, Max, h.read_write(&residual)))?;
        }
        std::mem::swap(&mut old, &mut new);
    }

    let counts: Vec<_> = tiles.iter().map(|tile| tile.shape().iter().product()).collect();
    let gathered = Buffer::<f64>::new(if world.rank() == 0 { counts.iter().sum() } else { 0 }).named("gathered");
    queue.submit(|h| h.gather_uneven(world, 0, counts, h.read(&tile.own(&old)), h.write(&gathered)))?;
    let mut grid = if world.rank() == 0 { serial(n, 0) } else { Vec::new() };
    let cells = tiles.iter().flat_map(|Tile { cells: [rows, columns], .. }| {
        rows.clone().flat_map(move |i| columns.clone().map(move |j| i * n + j))
    });
    cells.zip(gathered.to_vec()?).for_each(|(cell, value)| grid[cell] = value);
    Ok((grid, residual.to_vec()?[0]))
}

/// Whether `grid` has the bits of the serial loop's.
pub fn is_right(grid: &[f64], n: usize, steps: usize) -> bool {
    grid.iter().map(|value| value.to_bits()).eq(serial(n, steps).iter().map(|value| value.to_bits()))
}

fn main() -> Result<()> {
    let [n, steps] = common::arguments([("N", 512), ("STEPS", 200)])?;
    if n > 1 << 24 {
        return Err(Error::other(format!("N is {n}, and no memory holds N x N values")));
    }
    World::run(4, |world| {
        let queue = Queue::for_rank(world)?;
        let start = Instant::now();
        let (grid, residual) = solve(&queue, world, n, steps)?;
        if world.rank() == 0 {
            println!("time {:.6} s", start.elapsed().as_secs_f64());
            let checksum = grid.iter().fold(0u64, |sum, value| sum.rotate_left(1) ^ value.to_bits());
            println!(
                "{n} x {n}, {steps} steps, {} ranks on {}, transport {}",
                world.size(),
                queue.device(),
                world.transport()
            );
            println!("residual {residual:e}, checksum {checksum:016x}");
            common::check(is_right(&grid, n, steps), "the grid differs from the serial loop's")?;
        }
        Ok(())
    })
}
