//! Pipelines of kernels over arrays, one submission for each textbook step.
//!
//! Several of them converge, so each also checks one more pass, on fresh random input.

use syclet::Result;
use syclet::prelude::*;

use crate::harness::{Bench, near, random, require};

pub fn normalize(bench: &Bench) -> Result<Vec<f64>> {
    let Bench { world, size, .. } = bench;
    require(size.is_multiple_of(world.size()), "SIZE must be a multiple of the number of ranks")?;
    let (share, held) = (size / world.size(), if world.rank() == 0 { *size } else { 0 });
    let (all, part) = (Buffer::<f64>::new(held), Buffer::<f64>::new(share));
    let (sum, total) = (Buffer::<f64>::new(1), Buffer::<f64>::new(1));
    let factor = (world.rank() + 1) as f64;

    let pass = |queue: &Queue| {
        queue.submit(|h| h.scatter(world, 0, h.read(&all), h.write(&part)))?;
        queue.submit(|h| {
            let mut x = h.read_write(&part);
            h.parallel_for(share, kernel!(move |i| x[i] *= factor))
        })?;
        queue.submit(|h| {
            let (x, mut s) = (h.read(&part), h.reduction(&sum, Sum));
            h.parallel_for(share, kernel!(move |i| s.combine(x[i])))
        })?;
        queue.submit(|h| h.all_reduce(world, Sum, h.read(&sum), h.write(&total)))?;
        queue.submit(|h| {
            let (mut x, t) = (h.read_write(&part), h.read(&total));
            h.parallel_for(share, kernel!(move |i| x[i] /= t[0]))
        })?;
        queue.submit(|h| h.gather(world, 0, h.read(&part), h.write(&all))).map(drop)
    };
    let check = |input: &[f64], passes: usize| {
        let weight = |i: usize| ((i / share + 1) as f64 / world.size() as f64).powi(passes as i32);
        let want = || input.iter().enumerate().map(|(i, value)| value * weight(i));
        let total: f64 = want().sum();
        require(
            all.host_read()?.iter().zip(want()).all(|(&got, want)| near(got, want / total)),
            "wrong normalized value",
        )
    };

    let input = bench.resident(bench.inputs(held))?;
    let seconds = bench.measure(bench.passes(), || bench.assign(&all, &input), pass)?;
    check(&input.host_read()?, bench.passes())?;
    let fresh = Buffer::from(random(held));
    bench.assign(&all, &fresh)?;
    pass(&bench.queue)?;
    check(&fresh.host_read()?, 1).map(|()| seconds)
}

/// Times `pass` over two inputs, and has `check` look at its result for them and for random ones.
fn streaming(
    bench: &Bench,
    pass: impl Fn(&Queue, &Buffer<f64>, &Buffer<f64>) -> Result<()>,
    check: impl Fn(&[f64], &[f64]) -> Result<()>,
) -> Result<Vec<f64>> {
    let first = bench.inputs(bench.size);
    let second = first.iter().map(|x| if bench.on_gpu() { x + 1.0 } else { 2.0 }).collect();
    let (x, y) = (bench.resident(first)?, bench.resident(second)?);
    let seconds = bench.measure(bench.passes(), || Ok(()), |queue| pass(queue, &x, &y))?;
    check(&x.host_read()?, &y.host_read()?)?;
    bench.assign(&x, &random(bench.size).into())?;
    pass(&bench.queue, &x, &y)?;
    check(&x.host_read()?, &y.host_read()?).map(|()| seconds)
}

pub fn triad(bench: &Bench) -> Result<Vec<f64>> {
    let (out, s) = (Buffer::<f64>::new(bench.size), if bench.on_gpu() { 3.0 } else { 0.5 });
    let pass = |queue: &Queue, b: &Buffer<f64>, c: &Buffer<f64>| {
        let submitted = queue.submit(|h| {
            let (mut a, b, c) = (h.write(&out), h.read(b), h.read(c));
            h.parallel_for(bench.size, kernel!(move |i| a[i] = b[i] + s * c[i]))
        });
        submitted.map(drop)
    };
    streaming(bench, pass, |b, c| {
        require(out.host_read()?.iter().enumerate().all(|(i, &a)| a == b[i] + s * c[i]), "wrong triad value")
    })
}

pub fn dot(bench: &Bench) -> Result<Vec<f64>> {
    let out = Buffer::<f64>::new(1);
    let pass = |queue: &Queue, a: &Buffer<f64>, b: &Buffer<f64>| {
        let submitted = queue.submit(|h| {
            let (a, b, mut sum) = (h.read(a), h.read(b), h.reduction(&out, Sum));
            h.parallel_for(bench.size, kernel!(move |i| sum.combine(a[i] * b[i])))
        });
        submitted.map(drop)
    };
    streaming(bench, pass, |a, b| {
        require(near(out.to_vec()?[0], a.iter().zip(b).map(|(a, b)| a * b).sum()), "wrong dot product")
    })
}

pub fn elementwise(bench: &Bench) -> Result<Vec<f64>> {
    let narrow = |values: Vec<f64>| values.into_iter().map(|value| value as f32).collect::<Vec<_>>();
    let data = bench.resident(narrow(bench.inputs(bench.size)))?;
    let pass = |queue: &Queue| {
        (0..8u8).map(f32::from).try_for_each(|k| {
            let submitted = queue.submit(|h| {
                let mut x = h.read_write(&data);
                h.parallel_for(bench.size, kernel!(move |i| x[i] = x[i] * 0.5 + k))
            });
            submitted.map(drop)
        })
    };
    let seconds = bench.measure(bench.passes(), || Ok(()), pass)?;

    let fresh = Buffer::from(narrow(random(bench.size)));
    bench.assign(&data, &fresh)?;
    pass(&bench.queue)?;
    let want = |x: f32| (0..8u8).fold(x, |x, k| x * 0.5 + f32::from(k));
    let right = data.host_read()?.iter().zip(fresh.host_read()?.iter()).all(|(&got, &x)| got == want(x));
    require(right, "wrong element").map(|()| seconds)
}
