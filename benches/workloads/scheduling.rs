//! The cost of a task: one-word kernels over 64 one-word buffers.

use syclet::Result;
use syclet::prelude::*;

use crate::harness::{Bench, RUNS, require};

const CELLS: usize = 64;

#[derive(Clone, Copy)]
enum Task {
    Bump(usize),
    BumpOnHost(usize),
    Add { out: usize, from: usize },
    SumOfThree { out: usize, from: [usize; 3] },
}

fn task(workload: &str, k: usize) -> Task {
    let (j, row) = (k % 16, k / 16 % 2 * 16);
    match workload {
        "independent" => Task::Bump(k % 64),
        "stencil" => Task::SumOfThree { out: 16 - row + j, from: [15, 0, 1].map(|step| row + (j + step) % 16) },
        "fanout" if !k.is_multiple_of(33) => Task::Add { out: k % 33, from: 0 },
        "hostchain" if k % 2 == 1 => Task::BumpOnHost(0),
        _ => Task::Bump(0),
    }
}

fn bump(x: u64) -> u64 {
    x.wrapping_mul(3).wrapping_add(1)
}

fn submit(queue: &Queue, cells: &[Buffer<u64>], task: Task) -> Result<Event> {
    match task {
        Task::Bump(cell) => queue.submit(|h| {
            let mut x = h.read_write(&cells[cell]);
            h.single_task(kernel!(move || x[0] = x[0].wrapping_mul(3).wrapping_add(1)))
        }),
        Task::BumpOnHost(cell) => queue.submit(|h| {
            let mut x = h.read_write(&cells[cell]);
            h.host_task(move |t| {
                let x = t.slice_mut(&mut x);
                x[0] = bump(x[0]);
                Ok(())
            })
        }),
        Task::Add { out, from } => queue.submit(|h| {
            let (mut out, x) = (h.read_write(&cells[out]), h.read(&cells[from]));
            h.single_task(kernel!(move || out[0] = out[0].wrapping_add(x[0])))
        }),
        Task::SumOfThree { out, from: [a, b, c] } => queue.submit(|h| {
            let (mut out, a, b, c) = (h.write(&cells[out]), h.read(&cells[a]), h.read(&cells[b]), h.read(&cells[c]));
            h.single_task(kernel!(move || out[0] = a[0].wrapping_add(b[0]).wrapping_add(c[0]).wrapping_add(1)))
        }),
    }
}

pub fn run(bench: &Bench) -> Result<Vec<f64>> {
    require(bench.world.size() == 1, "this workload takes one rank")?;
    let mut want: Vec<_> = (0..CELLS as u64).map(|i| if bench.on_gpu() { i } else { i * i }).collect();
    let cells = want.iter().map(|&value| bench.resident(vec![value])).collect::<Result<Vec<_>>>()?;
    let tasks: Vec<_> = (0..bench.size).map(|k| task(bench.name, k)).collect();

    // A round trip is one task, submitted and awaited again and again.
    let (passes, pass) = if bench.name == "roundtrip" { (tasks.len(), &tasks[..1]) } else { (1, &tasks[..]) };
    let pass = |queue: &Queue| pass.iter().try_for_each(|&task| submit(queue, &cells, task).map(drop));
    let seconds = bench.measure(passes, || Ok(()), pass)?;

    for task in tasks.iter().cycle().take(RUNS * tasks.len()) {
        match *task {
            Task::Bump(cell) | Task::BumpOnHost(cell) => want[cell] = bump(want[cell]),
            Task::Add { out, from } => want[out] = want[out].wrapping_add(want[from]),
            Task::SumOfThree { out, from } => {
                want[out] = from.iter().fold(1, |sum, &cell| want[cell].wrapping_add(sum))
            }
        }
    }
    for (cell, want) in cells.iter().zip(want) {
        require(cell.to_vec()? == [want], "wrong cell value")?;
    }
    Ok(seconds)
}
