//! Conjugate gradient on the 5-point Laplacian: eight submissions an iteration, scalars on the device.

use syclet::Result;
use syclet::prelude::*;

use crate::harness::{Bench, CG_ITERATIONS, random, require};

struct Solver {
    n: usize,
    /// The search direction with a border of zeros, and its interior.
    bordered: Buffer2<f64>,
    p: Buffer2<f64>,
    q: Buffer2<f64>,
    x: Buffer2<f64>,
    r: Buffer2<f64>,
    rr: Buffer<f64>,
    next_rr: Buffer<f64>,
    pq: Buffer<f64>,
    alpha: Buffer<f64>,
    beta: Buffer<f64>,
}

impl Solver {
    fn new(n: usize) -> Self {
        let bordered = Buffer2::new([n + 2, n + 2]);
        let [q, x, r] = std::array::from_fn(|_| Buffer2::new([n, n]));
        let [rr, next_rr, pq, alpha, beta] = std::array::from_fn(|_| Buffer::new(1));
        Self { n, p: bordered.slice([1..=n, 1..=n]), bordered, q, x, r, rr, next_rr, pq, alpha, beta }
    }

    fn reset(&self, queue: &Queue, b: &Buffer2<f64>) -> Result<()> {
        queue.submit(|h| h.fill(h.write(&self.x), 0.0))?;
        queue.submit(|h| h.copy(h.read(b), h.write(&self.r)))?;
        queue.submit(|h| h.copy(h.read(b), h.write(&self.p)))?;
        self.dot(queue, &self.rr, &self.r, &self.r).map(drop)
    }

    fn dot(&self, queue: &Queue, out: &Buffer<f64>, a: &Buffer2<f64>, b: &Buffer2<f64>) -> Result<Event> {
        queue.submit(|h| {
            let (a, b, mut sum) = (h.read(a), h.read(b), h.reduction(out, Sum));
            h.parallel_for([self.n; 2], kernel!(move |[i, j]| sum.combine(a[[i, j]] * b[[i, j]])))
        })
    }

    fn axpy(&self, queue: &Queue, y: &Buffer2<f64>, sign: f64, x: &Buffer2<f64>) -> Result<Event> {
        queue.submit(|h| {
            let (mut y, alpha, x) = (h.read_write(y), h.read(&self.alpha), h.read(x));
            h.parallel_for([self.n; 2], kernel!(move |[i, j]| y[[i, j]] += sign * alpha[0] * x[[i, j]]))
        })
    }

    fn iterate(&self, queue: &Queue) -> Result<()> {
        let n = self.n;
        queue.submit(|h| {
            let (mut q, p) = (h.write(&self.q), h.read(&self.bordered));
            h.parallel_for(
                [n, n],
                kernel!(move |[i, j]| {
                    q[[i, j]] =
                        4.0 * p[[i + 1, j + 1]] - p[[i, j + 1]] - p[[i + 1, j]] - p[[i + 2, j + 1]] - p[[i + 1, j + 2]];
                }),
            )
        })?;
        self.dot(queue, &self.pq, &self.p, &self.q)?;
        queue.submit(|h| {
            let (mut alpha, rr, pq) = (h.write(&self.alpha), h.read(&self.rr), h.read(&self.pq));
            h.single_task(kernel!(move || alpha[0] = rr[0] / pq[0]))
        })?;
        self.axpy(queue, &self.x, 1.0, &self.p)?;
        self.axpy(queue, &self.r, -1.0, &self.q)?;
        self.dot(queue, &self.next_rr, &self.r, &self.r)?;
        queue.submit(|h| {
            let (mut beta, mut rr, next) = (h.write(&self.beta), h.read_write(&self.rr), h.read(&self.next_rr));
            h.single_task(kernel!(move || {
                beta[0] = next[0] / rr[0];
                rr[0] = next[0];
            }))
        })?;
        let submitted = queue.submit(|h| {
            let (mut p, beta, r) = (h.read_write(&self.p), h.read(&self.beta), h.read(&self.r));
            h.parallel_for([n, n], kernel!(move |[i, j]| p[[i, j]] = r[[i, j]] + beta[0] * p[[i, j]]))
        });
        submitted.map(drop)
    }

    fn solve(&self, queue: &Queue) -> Result<()> {
        (0..CG_ITERATIONS).try_for_each(|_| self.iterate(queue))
    }

    /// The true residual must have the squared norm that the recurrence arrived at, and be orthogonal to x.
    fn check(&self, b: &Buffer2<f64>) -> Result<()> {
        let (n, x, b) = (self.n, self.x.host_read()?, b.host_read()?);
        let at = |i: usize, j: usize| if i < n && j < n { x[[i, j]] } else { 0.0 };
        let (mut true_rr, mut xax, mut xb) = (0.0, 0.0, 0.0);
        for (i, j) in (0..n).flat_map(|i| (0..n).map(move |j| (i, j))) {
            let ax = 4.0 * at(i, j) - at(i.wrapping_sub(1), j) - at(i, j.wrapping_sub(1)) - at(i + 1, j) - at(i, j + 1);
            true_rr += (b[[i, j]] - ax).powi(2);
            (xax, xb) = (xax + at(i, j) * ax, xb + at(i, j) * b[[i, j]]);
        }
        let near = |got: f64, want: f64| (got - want).abs() <= 1e-6 * want.abs();
        require(near(1.0 + self.rr.to_vec()?[0], 1.0 + true_rr) && xb > 0.0 && near(xax, xb), "wrong solution")
    }
}

pub fn run(bench: &Bench) -> Result<Vec<f64>> {
    let n = bench.size;
    let solver = Solver::new(n);
    let centred = |values: Vec<f64>| Buffer::from_shape([n, n], values.into_iter().map(|value| value - 0.5).collect());
    let b = if bench.on_gpu() { centred(bench.inputs(n * n)) } else { Buffer::from_shape([n, n], vec![1.0; n * n]) }?;
    let seconds = bench.measure(1, || solver.reset(&bench.queue, &b), |queue| solver.solve(queue))?;
    solver.check(&b)?;

    let fresh = centred(random(n * n))?;
    solver.reset(&bench.queue, &fresh)?;
    solver.solve(&bench.queue)?;
    solver.check(&fresh).map(|()| seconds)
}
