//! Random programs, as data.
//!
//! A program's commands all work on windows of one shape, at a few offsets into a few arrays. So they
//! often overlap exactly, as fusion wants, and often just miss, which must stop it.

use std::array::from_fn;

pub const ARRAYS: usize = 3;
pub const SCALARS: usize = 4;
/// How much longer an array is than a window, on each axis.
pub const MARGIN: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub array: usize,
    pub offset: [usize; 3],
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Fill {
        to: Window,
        value: u64,
    },
    Copy {
        to: Window,
        from: Window,
    },
    /// `to = 3 to + add`
    Bump {
        to: Window,
        add: u64,
    },
    /// `to = a + 5 b`
    Combine {
        to: Window,
        a: Window,
        b: Window,
    },
    /// `to = from`, only where that is odd.
    TakeOdd {
        to: Window,
        from: Window,
    },
    /// `to += from`, from the next element along the last axis, which the last may lack.
    AddNext {
        to: Window,
        from: usize,
        in_bounds: bool,
    },
    /// `to = to xor scalar`
    Mix {
        to: Window,
        scalar: usize,
    },
    Sum {
        scalar: usize,
        from: Window,
    },
    /// `scalar = 3 scalar + other + 1`
    Fold {
        scalar: usize,
        other: usize,
    },
    /// So many folds in a row, each of a scalar with the next.
    Stream {
        tasks: usize,
    },
    /// The sum of `from` as `f32`s, whose bits depend on the order of adding.
    SumFloats {
        from: Window,
    },
    /// `to = to xor` the bits of that sum.
    MixFloat {
        to: Window,
    },
    /// `to = 7 to + 1` in a host task, or an error.
    OnHost {
        to: Window,
        fails: bool,
    },
    /// `to = value` in a host task that overwrites.
    SetOnHost {
        to: Window,
        value: u64,
    },
    /// Declares a write in a native or a stream task, and leaves the values alone.
    Touch {
        to: Window,
        on_stream: bool,
    },
    /// `to += 1` through a guard.
    Edit {
        to: Window,
    },
    Observe {
        from: Window,
    },
    /// All ranks take part.
    Exchange {
        to: Window,
        from: Window,
        how: Exchange,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Exchange {
    /// `to` becomes the sum of every rank's `from`.
    AllReduce,
    /// The same, on this rank only.
    Reduce(usize),
    /// `to` becomes this rank's `to`.
    Broadcast(usize),
    /// `to` becomes the left neighbour's `from`, by a send and a receive.
    Shift,
    /// `to` becomes the right neighbour's `from`, through a window.
    Get,
}

impl Step {
    /// Whether it is only commands, which a graph can hold.
    pub fn can_be_recorded(&self) -> bool {
        !matches!(self, Self::Edit { .. } | Self::Observe { .. } | Self::Exchange { how: Exchange::Get, .. })
    }

    /// The folds of a stream.
    pub fn folds(tasks: usize) -> impl Iterator<Item = Self> {
        (0..tasks).map(|task| Self::Fold { scalar: task % SCALARS, other: (task + 1) % SCALARS })
    }
}

#[derive(Clone, Debug)]
pub struct Program {
    pub shape: [usize; 3],
    pub extent: [usize; 3],
    /// Each step with a number that picks its queue.
    pub steps: Vec<(Step, usize)>,
    pub repeats: usize,
    /// Picks the optimisations.
    pub choice: usize,
    /// Whether its commands are recorded once, and launched in each repeat.
    pub replayed: bool,
    /// With one rank it may do without a world.
    pub ranks: usize,
}

impl Program {
    pub fn new(dimensions: usize, sizes: &[usize], most_ranks: usize, setting: u64, genes: &[u64]) -> Self {
        let mut random = fastrand::Rng::with_seed(setting);
        let used = |axis: usize| axis >= 3 - dimensions;
        let items = sizes[random.usize(..sizes.len())] as f64;
        let side = items.powf(1.0 / dimensions as f64) as usize;
        let shape = from_fn(|axis| if used(axis) { random.usize(side / 2..=side + 1).max(1) } else { 1 });
        // Some programs are one device's kernels only, and some never fail.
        // A failure that reaches communication would end the world.
        let (only_kernels, faulty) = (random.bool(), random.usize(..3) == 0 && most_ranks == 1);
        let ranks = random.usize(1..=most_ranks);

        let step = |&gene: &u64| {
            let mut random = fastrand::Rng::with_seed(gene);
            let first = random.usize(..ARRAYS);
            let [to, a, b] = [0, 1, random.usize(1..ARRAYS)].map(|apart| {
                let moved = random.usize(..5) == 0;
                let offset = from_fn(|axis| if used(axis) && moved { random.usize(..=MARGIN) } else { 0 });
                Window { array: (first + apart) % ARRAYS, offset }
            });
            let from = if random.bool() { a } else { b };
            let (value, scalar, fails) = (random.u64(..100), random.usize(..SCALARS), faulty && random.usize(..3) == 0);
            let root = random.usize(..ranks);
            let exchanges = [
                Exchange::AllReduce,
                Exchange::Reduce(root),
                Exchange::Broadcast(root),
                Exchange::Shift,
                Exchange::Get,
            ];
            let step = match random.usize(..if only_kernels { 15 } else { 20 }) {
                _ if most_ranks > 1 && random.usize(..4) == 0 => {
                    Step::Exchange { to, from, how: exchanges[random.usize(..exchanges.len())] }
                }
                0 => Step::Fill { to, value },
                1 | 2 => Step::Copy { to, from },
                3 | 4 => Step::Bump { to, add: value },
                5 => Step::Combine { to, a, b },
                6 => Step::TakeOdd { to, from },
                7 => Step::AddNext { to, from: from.array, in_bounds: !fails },
                8 => Step::Mix { to, scalar },
                9 | 10 => Step::Sum { scalar, from },
                11 => Step::Fold { scalar, other: (scalar + random.usize(1..SCALARS)) % SCALARS },
                12 => Step::Stream { tasks: if random.usize(..8) == 0 { 600 } else { random.usize(2..80) } },
                13 => Step::SumFloats { from },
                14 => Step::MixFloat { to },
                15 => Step::OnHost { to, fails },
                16 => Step::SetOnHost { to, value },
                17 => Step::Touch { to, on_stream: random.bool() },
                18 => Step::Edit { to },
                _ => Step::Observe { from },
            };
            (step, if only_kernels { 0 } else { random.usize(..12) })
        };
        let extent = from_fn(|axis| shape[axis] + if used(axis) { MARGIN } else { 0 });
        Self {
            shape,
            extent,
            steps: genes.iter().map(step).collect(),
            repeats: random.usize(1..4),
            choice: random.usize(..),
            replayed: random.usize(..3) == 0,
            ranks,
        }
    }

    /// The first array starts with values, and the others as new memory.
    pub fn initial(&self, rank: usize) -> Vec<u64> {
        (0..self.extent.iter().product::<usize>() as u64).map(|i| i * i + 1 + rank as u64).collect()
    }

    /// What is looked at in the end: each array's first and last window, and then all of it.
    pub fn final_windows(&self) -> impl Iterator<Item = Window> {
        let last = from_fn(|axis| self.extent[axis] - self.shape[axis]);
        (0..ARRAYS).flat_map(move |array| [[0; 3], last].map(|offset| Window { array, offset }))
    }
}

/// Values that were read, or `None` if reading them was an error.
pub type Observation = Option<Vec<u64>>;
