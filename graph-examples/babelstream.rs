//! BabelStream: the memory bandwidth of five simple kernels.
//!
//! ```text
//! copy -> mul -> add -> triad -> dot -> next round
//! ```
//!
//! It runs twice: waiting after each kernel, to time it alone, and then without waits, so that they fuse.
//!
//! `babelstream [N] [ROUNDS]`. The original's size is `33554432 100`. It checks every element.

mod common;

use syclet::Result;
use syclet::prelude::*;

pub(crate) const START: [f64; 3] = [0.1, 0.2, 0.0];
pub(crate) const SCALAR: f64 = 0.4;

/// Submits one kernel.
pub(crate) type Kernel = fn(&Stream, &Queue) -> Result<Event>;

/// A round, with how many arrays each kernel moves.
pub(crate) const KERNELS: [(&str, Kernel, usize); 5] = [
    ("copy", Stream::copy, 2),
    ("mul", Stream::mul, 2),
    ("add", Stream::add, 3),
    ("triad", Stream::triad, 3),
    ("dot", Stream::dot, 2),
];

pub(crate) struct Stream {
    pub a: Buffer<f64>,
    pub b: Buffer<f64>,
    pub c: Buffer<f64>,
    pub sum: Buffer<f64>,
}

impl Stream {
    pub fn new(queue: &Queue, n: usize) -> Result<Self> {
        let [a, b, c] = ["a", "b", "c"].map(|name| Buffer::new(n).named(name));
        for (array, value) in [&a, &b, &c].into_iter().zip(START) {
            queue.submit(|h| h.fill(h.write(array), value))?;
        }
        Ok(Self { a, b, c, sum: Buffer::new(1) })
    }

    fn copy(&self, queue: &Queue) -> Result<Event> {
        queue.submit(|h| h.copy(h.read(&self.a), h.write(&self.c)))
    }

    fn mul(&self, queue: &Queue) -> Result<Event> {
        queue.submit(|h| {
            let (mut b, c) = (h.write(&self.b), h.read(&self.c));
            h.parallel_for(self.a.len(), kernel!(move |i| b[i] = SCALAR * c[i]))
        })
    }

    fn add(&self, queue: &Queue) -> Result<Event> {
        queue.submit(|h| {
            let (a, b, mut c) = (h.read(&self.a), h.read(&self.b), h.write(&self.c));
            h.parallel_for(self.a.len(), kernel!(move |i| c[i] = a[i] + b[i]))
        })
    }

    fn triad(&self, queue: &Queue) -> Result<Event> {
        queue.submit(|h| {
            let (mut a, b, c) = (h.write(&self.a), h.read(&self.b), h.read(&self.c));
            h.parallel_for(self.a.len(), kernel!(move |i| a[i] = b[i] + SCALAR * c[i]))
        })
    }

    fn dot(&self, queue: &Queue) -> Result<Event> {
        queue.submit(|h| {
            let (a, b, mut sum) = (h.read(&self.a), h.read(&self.b), h.reduction(&self.sum, Sum));
            h.parallel_for(self.a.len(), kernel!(move |i| sum.combine(a[i] * b[i])))
        })
    }

    /// Submits one round.
    pub fn round(&self, queue: &Queue) -> Result<()> {
        KERNELS.iter().try_for_each(|(_, kernel, _)| kernel(self, queue).map(drop))
    }

    /// Checks the state after so many rounds, and returns the last dot product.
    pub fn check(&self, rounds: usize) -> Result<f64> {
        let sum = self.sum.to_vec()?[0];
        check([&self.a.host_read()?, &self.b.host_read()?, &self.c.host_read()?], sum, rounds).map(|()| sum)
    }
}

/// Compares the arrays and their dot product with the same recurrence on three numbers.
pub(crate) fn check(arrays: [&[f64]; 3], sum: f64, rounds: usize) -> Result<()> {
    let [a, b, c] = (0..rounds).fold(START, |[a, ..], _| {
        let (b, c) = (SCALAR * a, a + SCALAR * a);
        [b + SCALAR * c, b, c]
    });
    for (array, expected) in arrays.into_iter().zip([a, b, c]) {
        let is_close = |value: &f64| (value - expected).abs() <= 100.0 * f64::EPSILON * expected.abs();
        common::check(array.iter().all(is_close), "an element")?;
    }
    common::check_close("the dot product", sum, a * b * arrays[0].len() as f64, 1e7 * f64::EPSILON)
}

fn main() -> Result<()> {
    let ([n, rounds], queue) = (common::arguments([("N", 1 << 14), ("ROUNDS", 10)])?, Queue::new()?);
    let rate = |arrays: usize, seconds: f64| 8.0 * arrays as f64 * n as f64 / seconds / 1e9;
    println!("{n} elements, {rounds} rounds on {}", queue.device());

    let (mut stream, mut best) = (Stream::new(&queue, n)?, [f64::INFINITY; 5]);
    for _ in 0..rounds {
        for ((_, kernel, _), best) in KERNELS.iter().zip(&mut best) {
            *best = best.min(common::timed(&queue, || kernel(&stream, &queue).map(drop))?);
        }
    }
    for ((name, _, arrays), seconds) in KERNELS.into_iter().zip(best) {
        println!("{name:5} {:9.1} GB/s", rate(arrays, seconds));
    }
    stream.check(rounds)?;

    drop(stream);
    stream = Stream::new(&queue, n)?;
    let seconds = common::timed(&queue, || (0..rounds).try_for_each(|_| stream.round(&queue)))?;
    let arrays = KERNELS.iter().map(|(.., arrays)| arrays).sum();
    println!("time {seconds:.6} s without waits, as if at {:.1} GB/s", rate(arrays, seconds / rounds as f64));
    println!("sum {}\nverified", stream.check(rounds)?);
    Ok(())
}
