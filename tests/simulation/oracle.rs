//! Runs a program's steps one by one on plain vectors. A value that failed to be computed is `None`.

use syclet::Optimisations;
use syclet::prelude::*;

use crate::program::{ARRAYS, Exchange, Observation, Program, SCALARS, Step, Window};

struct Machine<'a> {
    program: &'a Program,
    arrays: Vec<Vec<Option<u64>>>,
    scalars: [Option<u64>; SCALARS],
    float: Option<f32>,
    seen: Vec<Observation>,
}

/// The order of adding is the runtime's to choose, once and for all. This is that sum, taken by itself
/// on the CPU with no optimisation.
fn float_sum(values: Vec<u64>) -> f32 {
    let queue = Queue::without(&Device::cpu(), Optimisations::all()).unwrap();
    let (values, sum) = (Buffer::from(values), Buffer::new(1));
    let summed = queue.submit(|h| {
        let (x, mut sum) = (h.read(&values), h.reduction(&sum, Sum));
        h.parallel_for(values.len(), kernel!(move |i| sum.combine(x[i] as f32)))
    });
    summed.and_then(|_| sum.to_vec()).unwrap()[0]
}

impl Machine<'_> {
    fn places(&self, window: Window) -> impl Iterator<Item = usize> + use<> {
        let Program { shape: [planes, rows, columns], extent, .. } = *self.program;
        let [p0, r0, c0] = window.offset;
        let starts =
            (p0..p0 + planes).flat_map(move |p| (r0..r0 + rows).map(move |r| (p * extent[1] + r) * extent[2] + c0));
        starts.flat_map(move |start| start..start + columns)
    }

    fn read(&self, window: Window) -> Observation {
        self.places(window).map(|place| self.arrays[window.array][place]).collect()
    }

    fn write(&mut self, window: Window, values: Observation) {
        for (item, place) in self.places(window).enumerate() {
            self.arrays[window.array][place] = values.as_ref().map(|values| values[item]);
        }
    }

    /// Sets `to` to `f` of `a` and `b`, item by item.
    fn zip(&mut self, to: Window, a: Window, b: Window, f: impl Fn(u64, u64) -> u64) {
        let inputs = self.read(a).zip(self.read(b));
        self.write(to, inputs.map(|(a, b)| a.into_iter().zip(b).map(|(a, b)| f(a, b)).collect()));
    }

    fn map(&mut self, to: Window, f: impl Fn(u64) -> u64) {
        self.zip(to, to, to, |x, _| f(x));
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Fill { to, value } | Step::SetOnHost { to, value } => {
                self.write(to, Some(vec![value; self.program.shape.iter().product()]))
            }
            Step::Copy { to, from } => self.write(to, self.read(from)),
            Step::Bump { to, add } => self.map(to, |x| x.wrapping_mul(3).wrapping_add(add)),
            Step::Combine { to, a, b } => self.zip(to, a, b, |a, b| a.wrapping_add(b.wrapping_mul(5))),
            Step::TakeOdd { to, from } => self.zip(to, to, from, |old, new| if new % 2 == 1 { new } else { old }),
            Step::AddNext { to, from, in_bounds: true } => {
                self.zip(to, to, Window { array: from, offset: [0, 0, 1] }, u64::wrapping_add)
            }
            Step::AddNext { to, .. } | Step::OnHost { to, fails: true } => self.write(to, None),
            Step::Mix { to, scalar } => match self.scalars[scalar] {
                Some(scalar) => self.map(to, |x| x ^ scalar),
                None => self.write(to, None),
            },
            Step::Sum { scalar, from } => {
                self.scalars[scalar] = self.read(from).map(|values| values.into_iter().fold(0, u64::wrapping_add))
            }
            Step::Fold { scalar, other } => {
                self.scalars[scalar] = self.scalars[scalar]
                    .zip(self.scalars[other])
                    .map(|(x, y)| x.wrapping_mul(3).wrapping_add(y).wrapping_add(1));
            }
            Step::OnHost { to, .. } => self.map(to, |x| x.wrapping_mul(7).wrapping_add(1)),
            Step::Touch { to, .. } => self.map(to, |x| x),
            Step::Edit { to } if self.read(to).is_some() => self.map(to, |x| x.wrapping_add(1)),
            Step::Edit { .. } => {}
            Step::Observe { from } => self.seen.push(self.read(from)),
            Step::Stream { tasks } => Step::folds(tasks).for_each(|fold| self.step(fold)),
            Step::SumFloats { from } => self.float = self.read(from).map(float_sum),
            Step::MixFloat { to } => match self.float {
                Some(float) => self.map(to, |x| x ^ u64::from(float.to_bits())),
                None => self.write(to, None),
            },
            Step::Exchange { .. } => unreachable!("it takes all ranks"),
        }
    }

    fn finish(mut self) -> Vec<Observation> {
        let windows: Vec<_> = self.program.final_windows().map(|window| self.read(window)).collect();
        self.seen.extend(windows);
        self.seen.extend(self.arrays.iter().map(|array| array.iter().copied().collect()));
        self.seen.extend(self.scalars.map(|scalar| scalar.map(|value| vec![value])));
        self.seen.push(self.float.map(|float| vec![float.to_bits().into()]));
        self.seen
    }
}

fn exchange(ranks: &mut [Machine<'_>], to: Window, from: Window, how: Exchange) {
    let size = ranks.len();
    let given: Vec<_> = ranks.iter().map(|rank| rank.read(from).expect("ranks never fail")).collect();
    let sum = || (0..given[0].len()).map(|i| given.iter().fold(0u64, |sum, own| sum.wrapping_add(own[i]))).collect();
    for rank in 0..size {
        let values = match how {
            Exchange::Reduce(root) if root != rank => continue,
            Exchange::AllReduce | Exchange::Reduce(_) => Some(sum()),
            Exchange::Broadcast(root) => ranks[root].read(to),
            Exchange::Shift => Some(given[(rank + size - 1) % size].clone()),
            Exchange::Get => Some(given[(rank + 1) % size].clone()),
        };
        ranks[rank].write(to, values);
    }
}

/// What each rank sees.
pub fn run(program: &Program) -> Vec<Vec<Observation>> {
    let machine = |rank| {
        let initial = program.initial(rank);
        let array = |index| initial.iter().map(|&value| Some(if index == 0 { value } else { 0 })).collect();
        let arrays = (0..ARRAYS).map(array).collect();
        Machine { program, arrays, scalars: [Some(0); SCALARS], float: Some(0.0), seen: Vec::new() }
    };
    let mut ranks: Vec<_> = (0..program.ranks).map(machine).collect();
    for &(step, _) in program.steps.iter().cycle().take(program.repeats * program.steps.len()) {
        match step {
            Step::Exchange { to, from, how } => exchange(&mut ranks, to, from, how),
            _ => ranks.iter_mut().for_each(|rank| rank.step(step)),
        }
    }
    ranks.into_iter().map(Machine::finish).collect()
}
