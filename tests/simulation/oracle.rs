//! Runs a program's steps one by one on plain vectors. A value that failed to be computed is `None`.

use crate::program::{ARRAYS, Observation, Program, SCALARS, Step, Window};

struct Machine<'a> {
    program: &'a Program,
    arrays: Vec<Vec<Option<u64>>>,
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
}

pub fn run(program: &Program) -> Vec<Observation> {
    let initial = program.initial();
    let array = |index| initial.iter().map(|&value| Some(if index == 0 { value } else { 0 })).collect();
    let mut m = Machine { program, arrays: (0..ARRAYS).map(array).collect() };
    let mut scalars = [Some(0u64); SCALARS];
    let mut seen = Vec::new();
    for (step, _) in program.steps.iter().cycle().take(program.repeats * program.steps.len()) {
        match *step {
            Step::Fill { to, value } | Step::SetOnHost { to, value } => {
                m.write(to, Some(vec![value; program.shape.iter().product()]))
            }
            Step::Copy { to, from } => m.write(to, m.read(from)),
            Step::Bump { to, add } => m.map(to, |x| x.wrapping_mul(3).wrapping_add(add)),
            Step::Combine { to, a, b } => m.zip(to, a, b, |a, b| a.wrapping_add(b.wrapping_mul(5))),
            Step::TakeOdd { to, from } => m.zip(to, to, from, |old, new| if new % 2 == 1 { new } else { old }),
            Step::AddNext { to, from, in_bounds: true } => {
                m.zip(to, to, Window { array: from, offset: [0, 0, 1] }, u64::wrapping_add)
            }
            Step::AddNext { to, .. } | Step::OnHost { to, fails: true } => m.write(to, None),
            Step::Mix { to, scalar } => match scalars[scalar] {
                Some(scalar) => m.map(to, |x| x ^ scalar),
                None => m.write(to, None),
            },
            Step::Sum { scalar, from } => {
                scalars[scalar] = m.read(from).map(|values| values.into_iter().fold(0, u64::wrapping_add))
            }
            Step::Fold { scalar, other } => {
                scalars[scalar] =
                    scalars[scalar].zip(scalars[other]).map(|(x, y)| x.wrapping_mul(3).wrapping_add(y).wrapping_add(1));
            }
            Step::OnHost { to, .. } => m.map(to, |x| x.wrapping_mul(7).wrapping_add(1)),
            Step::Touch { to, .. } => m.map(to, |x| x),
            Step::Edit { to } if m.read(to).is_some() => m.map(to, |x| x.wrapping_add(1)),
            Step::Edit { .. } => {}
            Step::Observe { from } => seen.push(m.read(from)),
        }
    }
    seen.extend(program.final_windows().map(|window| m.read(window)));
    seen.extend(m.arrays.iter().map(|array| array.iter().copied().collect()));
    seen.extend(scalars.map(|scalar| scalar.map(|value| vec![value])));
    seen
}
