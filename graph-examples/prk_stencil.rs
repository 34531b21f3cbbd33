//! The stencil of the Parallel Research Kernels: a star of radius 2, in code that is generic over the float.
//!
//! ```text
//! out += star(in) -> in += 1 -> next pass
//! ```
//!
//! `prk_stencil [N] [ITERATIONS]` runs in `f64`, then in `f32`. It checks the mean of the result.

mod common;

use syclet::prelude::*;
use syclet::{Error, Result};

pub(crate) const RADIUS: usize = 2;

pub(crate) struct Stencil<T> {
    pub input: Buffer2<T>,
    pub output: Buffer2<T>,
}

impl<T: Real> Stencil<T> {
    pub fn new(queue: &Queue, n: usize) -> Result<Self> {
        let (input, output) = (Buffer::new([n, n]).named("in"), Buffer::new([n, n]).named("out"));
        queue.submit(|h| {
            let mut x = h.write(&input);
            h.parallel_for([n, n], kernel!(move |[i, j]| x[[i, j]] = T::from_f64((i + j) as f64)))
        })?;
        Ok(Self { input, output })
    }

    fn interior(&self) -> [std::ops::Range<usize>; 2] {
        self.input.shape().map(|n| RADIUS..n - RADIUS)
    }

    /// Submits one pass.
    pub fn pass(&self, queue: &Queue) -> Result<()> {
        queue.submit(|h| {
            let (x, mut y) = (h.read(&self.input), h.read_write(&self.output));
            let star = kernel!(move |[i, j]| {
                let mut sum = T::ZERO;
                for k in 1..RADIUS + 1 {
                    let weight = T::from_f64(1.0 / (2 * k * RADIUS) as f64);
                    sum += weight * ((x[[i + k, j]] - x[[i - k, j]]) + (x[[i, j + k]] - x[[i, j - k]]));
                }
                y[[i, j]] += sum;
            });
            h.parallel_for(self.interior(), star).named("star")
        })?;
        queue.submit(|h| {
            let mut x = h.read_write(&self.input);
            h.parallel_for(self.input.shape(), kernel!(move |[i, j]| x[[i, j]] += T::ONE)).named("raise")
        })?;
        Ok(())
    }

    /// Checks the mean magnitude of the interior, which each pass raises by 2, and returns it.
    pub fn check(&self, queue: &Queue, passes: usize, tolerance: f64) -> Result<f64> {
        let total = Buffer::<f64>::new(1);
        queue.submit(|h| {
            let (y, mut sum) = (h.read(&self.output), h.reduction(&total, Sum));
            h.parallel_for(self.interior(), kernel!(move |[i, j]| sum.combine(y[[i, j]].abs().to_f64())))
        })?;
        let mean = total.to_vec()?[0] / self.interior().map(|side| side.len() as f64).iter().product::<f64>();
        common::check((mean - 2.0 * passes as f64).abs() <= tolerance, &format!("the mean is {mean}")).map(|()| mean)
    }
}

fn run<T: Real>(queue: &Queue, n: usize, iterations: usize, tolerance: f64) -> Result<()> {
    let stencil = Stencil::<T>::new(queue, n)?;
    stencil.pass(queue)?;
    let seconds = common::timed(queue, || (0..iterations).try_for_each(|_| stencil.pass(queue)))?;
    let (name, mean) = (std::any::type_name::<T>(), stencil.check(queue, iterations + 1, tolerance)?);
    let bytes = (5 * size_of::<T>() * n * n) as f64 * iterations as f64;
    println!("time {seconds:.6} s in {name}, {:.1} GB/s, mean {mean}", bytes / seconds / 1e9);
    Ok(())
}

fn main() -> Result<()> {
    let [n, iterations] = common::arguments([("N", 256), ("ITERATIONS", 10)])?;
    common::check_side(n)?;
    if n <= 2 * RADIUS {
        return Err(Error::other(format!("N is {n}, but the star needs at least {}", 2 * RADIUS + 1)));
    }
    let queue = Queue::new()?;
    println!("{n} x {n}, {iterations} iterations on {}", queue.device());
    run::<f64>(&queue, n, iterations, 1e-8)?;
    run::<f32>(&queue, n, iterations, 1e-4)?;
    println!("verified");
    Ok(())
}
