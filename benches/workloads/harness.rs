//! Timing, inputs and output, as the peers have them.

use std::time::Instant;

use syclet::prelude::*;
use syclet::{Error, Result};

/// The warm-up is a few repeats, since a sequence is compiled only once it has been seen to repeat.
const WARM_UPS: usize = 4;
/// The warm-up, then seven timed repeats.
pub const RUNS: usize = WARM_UPS + 7;
pub const CG_ITERATIONS: usize = 100;

#[derive(Clone, Copy)]
pub enum Unit {
    Task,
    Pass,
    Iteration,
    OneWay,
    /// With so many bytes moved for each element.
    Bandwidth {
        bytes: usize,
    },
}

pub struct Bench<'a> {
    pub world: &'a World,
    pub queue: Queue,
    pub name: &'static str,
    pub size: usize,
    /// Whether each pass is a launch of a recorded graph.
    pub replays: bool,
}

pub fn require(holds: bool, complaint: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::other(complaint)) }
}

pub fn near(got: f64, want: f64) -> bool {
    (got - want).abs() <= 1e-9 * want.abs()
}

/// Values that no earlier pass can have left behind, in (0, 1] and exact in `f32`.
pub fn random(count: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| (f64::from(random.u16(..)) + 1.0) / 65536.0).collect()
}

impl Bench<'_> {
    pub fn on_gpu(&self) -> bool {
        self.queue.device().kind().is_gpu()
    }

    /// Passes in a repeat, so that short pipelines are long enough to time.
    pub fn passes(&self) -> usize {
        match self.size {
            ..=0x1_0000 => 100,
            0x1_0001..=0x40_0000 => 10,
            _ => 1,
        }
    }

    /// The first `count` inputs: those of `harness.h` on the CPU, and of `cuda_common.cuh` on a GPU.
    pub fn inputs(&self, count: usize) -> Vec<f64> {
        let scrambled = |i: usize| {
            let i = (i as u32).wrapping_mul(2654435761);
            f64::from(((i ^ i >> 15).wrapping_mul(2246822519) >> 16) + 1) / 65536.0
        };
        let on_gpu = self.on_gpu();
        (0..count).map(|i| if on_gpu { scrambled(i) } else { (1 + i % 8) as f64 }).collect()
    }

    /// A buffer of `values` that is already on the device.
    pub fn resident<T: Element>(&self, values: Vec<T>) -> Result<Buffer<T>> {
        let buffer = Buffer::new(values.len());
        self.assign(&buffer, &values.into())?;
        Ok(buffer)
    }

    pub fn assign<T: Element, I: syclet::Index>(&self, to: &Buffer<T, I>, from: &Buffer<T, I>) -> Result<()> {
        self.queue.submit(|h| h.copy(h.read(from), h.write(to)))?.wait()
    }

    /// Times `passes` calls of `pass`, with a wait after each. `reset` precedes each repeat, off the clock.
    pub fn measure(
        &self,
        passes: usize,
        reset: impl Fn() -> Result<()>,
        pass: impl Fn(&Queue) -> Result<()>,
    ) -> Result<Vec<f64>> {
        let graph = self.replays.then(|| self.queue.record(&pass)).transpose()?;
        let repeat = || {
            reset()?;
            self.queue.submit(|h| h.barrier(self.world))?;
            self.queue.wait()?;
            let start = Instant::now();
            for _ in 0..passes {
                match &graph {
                    Some(graph) => drop(graph.launch()?),
                    None => pass(&self.queue)?,
                }
                self.queue.wait()?;
            }
            Ok(start.elapsed().as_secs_f64())
        };
        for _ in 0..WARM_UPS {
            repeat()?;
            self.queue.device().finish_compiling();
        }
        (WARM_UPS..RUNS).map(|_| repeat()).collect()
    }

    pub fn report(&self, unit: Unit, seconds: &[f64]) {
        let (size, passes) = (self.size as f64, self.passes() as f64);
        let figure = |seconds: f64| match unit {
            Unit::Task => ("ns/task", 1e9 * seconds / size),
            Unit::Pass => ("us/pass", 1e6 * seconds / passes),
            Unit::OneWay => ("us/one-way", 1e6 * seconds / passes),
            Unit::Iteration => ("us/iteration", 1e6 * seconds / CG_ITERATIONS as f64),
            Unit::Bandwidth { bytes } => ("GB/s", 1e-9 * bytes as f64 * size * passes / seconds),
        };
        let mut figures: Vec<_> = seconds.iter().map(|&seconds| figure(seconds).1).collect();
        figures.sort_by(f64::total_cmp);
        let [median, min, max] = [figures.len() / 2, 0, figures.len() - 1].map(|index| figures[index]);

        let base = if self.replays { "syclet-replay" } else { "syclet" };
        let disabled = self.queue.disabled().to_string();
        let runtime: String = disabled.split_terminator(',').fold(base.into(), |name, off| name + "-no-" + off);
        let device = if self.on_gpu() { "gpu" } else { self.queue.device().kind().name() };
        let ranks = if self.world.size() > 1 { format!("*{}", self.world.size()) } else { String::new() };
        if self.world.rank() == 0 {
            let (name, unit) = (self.name, figure(1.0).0);
            println!("{runtime}\t{device}{ranks}\t{name}\t{size}\t{unit}\t{median:.2}\t{min:.2}\t{max:.2}");
        }
    }
}
