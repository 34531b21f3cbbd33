//! Runs a program through the public API.

use std::array::from_fn;

use syclet::prelude::*;
use syclet::{Command, Error, Index, Result};

use crate::program::{ARRAYS, Exchange, Observation, Program, SCALARS, Step, Window};

pub struct Buffers<I> {
    arrays: [Buffer<u64, I>; ARRAYS],
    scalars: Buffer<u64>,
    float: Buffer<f32>,
    shape: [usize; 3],
}

/// The kernels of the pool, which are written once and compiled for each number of dimensions.
pub trait Dimension: Index {
    fn slice(buffer: &Buffer<u64, Self>, start: [usize; 3], shape: [usize; 3]) -> Buffer<u64, Self>;
    fn kernel<'g>(h: &Handler<'g>, buffers: &Buffers<Self>, step: Step) -> Command<'g>;
}

impl<I: Dimension> Buffers<I> {
    fn window(&self, window: Window) -> Buffer<u64, I> {
        I::slice(&self.arrays[window.array], window.offset, self.shape)
    }

    fn scalar(&self, index: usize) -> Buffer<u64> {
        self.scalars.slice(index..=index)
    }

    fn submit(&self, queue: &Queue, world: Option<&World>, step: Step) -> Result<()> {
        match step {
            Step::Stream { tasks } => Step::folds(tasks).try_for_each(|fold| self.submit(queue, world, fold)),
            Step::Exchange { to, from, how } => {
                exchange(queue, world.unwrap(), &self.window(to), &self.window(from), how).map(drop)
            }
            _ => queue.submit(|h| self.command(h, step)).map(drop),
        }
    }

    fn command<'g>(&self, h: &Handler<'g>, step: Step) -> Command<'g> {
        match step {
            Step::Fill { to, value } => h.fill(h.write(&self.window(to)), value),
            Step::Copy { to, from } => h.copy(h.read(&self.window(from)), h.write(&self.window(to))),
            Step::Fold { scalar, other } => {
                let (mut x, y) = (h.read_write(&self.scalar(scalar)), h.read(&self.scalar(other)));
                h.single_task(kernel!(move || x[0] = x[0].wrapping_mul(3).wrapping_add(y[0]).wrapping_add(1)))
            }
            Step::OnHost { to, fails } => {
                let mut x = h.read_write(&self.window(to));
                h.host_task(move |t| {
                    t.view_mut(&mut x).rows_mut().flatten().for_each(|x| *x = x.wrapping_mul(7).wrapping_add(1));
                    if fails { Err(Error::other("planned failure")) } else { Ok(()) }
                })
            }
            Step::SetOnHost { to, value } => {
                let mut x = h.overwrite(&self.window(to));
                h.host_task(move |t| {
                    t.view_mut(&mut x).rows_mut().for_each(|row| row.fill(value));
                    Ok(())
                })
            }
            Step::Touch { to, on_stream } => {
                let _declared = h.write(&self.window(to));
                if on_stream { h.stream_task(|_| Ok(())) } else { h.native_task(|_| Ok(())) }
            }
            _ => I::kernel(h, self, step),
        }
    }
}

fn exchange<I: Index>(
    queue: &Queue,
    world: &World,
    to: &Buffer<u64, I>,
    from: &Buffer<u64, I>,
    how: Exchange,
) -> Result<Event> {
    let [left, right] = [world.size() - 1, 1].map(|apart| (world.rank() + apart) % world.size());
    match how {
        Exchange::AllReduce => queue.submit(|h| h.all_reduce(world, Sum, h.read(from), h.write(to))),
        Exchange::Reduce(root) => queue.submit(|h| h.reduce(world, root, Sum, h.read(from), h.write(to))),
        Exchange::Broadcast(root) => queue.submit(|h| h.broadcast(world, root, h.write(to))),
        Exchange::Shift => {
            queue.submit(|h| h.send(world, right, 0, h.read(from)))?;
            queue.submit(|h| h.receive(world, left, 0, h.write(to)))
        }
        Exchange::Get => {
            let window = syclet::Window::over(world, from)?;
            let theirs = window.remote(right)?;
            queue.submit(|h| h.get(&window, theirs, h.write(to)))?;
            queue.submit(|h| h.fence(&window))
        }
    }
}

macro_rules! dimension {
    ($index:ty, |$range:ident| $ranges:expr, $at:tt, $next:expr) => {
        impl Dimension for $index {
            fn slice(buffer: &Buffer<u64, Self>, start: [usize; 3], shape: [usize; 3]) -> Buffer<u64, Self> {
                let $range = |axis: usize| start[axis]..start[axis] + shape[axis];
                buffer.slice($ranges)
            }

            fn kernel<'g>(h: &Handler<'g>, buffers: &Buffers<Self>, step: Step) -> Command<'g> {
                let items = Self::from_axes(buffers.shape);
                let (read, write) =
                    (|window| h.read(&buffers.window(window)), |window| h.write(&buffers.window(window)));
                match step {
                    Step::Bump { to, add } => {
                        let mut x = write(to);
                        h.parallel_for(items, kernel!(move |$at| x[$at] = x[$at].wrapping_mul(3).wrapping_add(add)))
                    }
                    Step::Combine { to, a, b } => {
                        let (mut x, a, b) = (write(to), read(a), read(b));
                        h.parallel_for(items, kernel!(move |$at| x[$at] = a[$at].wrapping_add(b[$at].wrapping_mul(5))))
                    }
                    Step::TakeOdd { to, from } => {
                        let (mut x, y) = (write(to), read(from));
                        h.parallel_for(
                            items,
                            kernel!(move |$at| if y[$at] % 2 == 1 {
                                x[$at] = y[$at]
                            }),
                        )
                    }
                    Step::AddNext { to, from, in_bounds } => {
                        let whole = h.read(&if in_bounds {
                            buffers.arrays[from].clone()
                        } else {
                            buffers.window(Window { array: from, offset: [0; 3] })
                        });
                        let mut x = write(to);
                        h.parallel_for(items, kernel!(move |$at| x[$at] = x[$at].wrapping_add(whole[$next])))
                    }
                    Step::Mix { to, scalar } => {
                        let (mut x, s) = (write(to), h.read(&buffers.scalar(scalar)));
                        h.parallel_for(items, kernel!(move |$at| x[$at] ^= s[0]))
                    }
                    Step::Sum { scalar, from } => {
                        let (mut sum, x) = (h.reduction(&buffers.scalar(scalar), Sum), read(from));
                        h.parallel_for(items, kernel!(move |$at| sum.combine(x[$at])))
                    }
                    Step::SumFloats { from } => {
                        let (mut sum, x) = (h.reduction(&buffers.float, Sum), read(from));
                        h.parallel_for(items, kernel!(move |$at| sum.combine(x[$at] as f32)))
                    }
                    Step::MixFloat { to } => {
                        let (mut x, float) = (write(to), h.read(&buffers.float));
                        h.parallel_for(items, kernel!(move |$at| x[$at] ^= float[0].to_bits() as u64))
                    }
                    _ => unreachable!("{step:?} is no kernel of the pool"),
                }
            }
        }
    };
}
dimension!(usize, |range| range(2), k, k + 1);
dimension!([usize; 2], |range| [range(1), range(2)], [j, k], [j, k + 1]);
dimension!([usize; 3], |range| [range(0), range(1), range(2)], [i, j, k], [i, j, k + 1]);

/// What this rank sees.
pub fn run<I: Dimension>(program: &Program, queues: &[Queue], world: Option<&World>) -> Result<Vec<Observation>> {
    let (extent, initial) = (I::from_axes(program.extent), program.initial(world.map_or(0, World::rank)));
    let mut first = Some(Buffer::from_shape(extent, initial)?);
    let arrays = from_fn(|_| first.take().unwrap_or_else(|| Buffer::new(extent)));
    let buffers = Buffers { arrays, scalars: Buffer::new(SCALARS), float: Buffer::new(1), shape: program.shape };

    // A graph holds as many steps in a row as it can.
    let queue_of = |&(_, choice): &(Step, usize)| &queues[choice % queues.len()];
    let is_recorded = |(step, _): &(Step, usize)| program.replayed && step.can_be_recorded();
    let runs =
        program.steps.chunk_by(|a, b| is_recorded(a) && is_recorded(b) && std::ptr::eq(queue_of(a), queue_of(b)));
    let record = |run: &[(Step, usize)]| {
        queue_of(&run[0]).record(|queue| run.iter().try_for_each(|&(step, _)| buffers.submit(queue, world, step)))
    };
    let runs: Vec<_> = runs.map(|run| (run[0], is_recorded(&run[0]).then(|| record(run)))).collect();

    let mut seen = Vec::new();
    for (first, graph) in runs.iter().cycle().take(program.repeats * runs.len()) {
        match (first.0, graph) {
            (_, Some(graph)) => drop(graph.as_ref().map_err(Error::clone)?.launch()?),
            (Step::Observe { from }, _) => seen.push(buffers.window(from).to_vec().ok()),
            (Step::Edit { to }, _) => {
                if let Ok(mut guard) = buffers.window(to).host_write() {
                    guard.view_mut().rows_mut().flatten().for_each(|x| *x = x.wrapping_add(1));
                }
            }
            (step, _) => buffers.submit(queue_of(first), world, step)?,
        }
    }
    seen.extend(program.final_windows().map(|window| buffers.window(window).to_vec().ok()));
    seen.extend(buffers.arrays.iter().map(|array| array.to_vec().ok()));
    seen.extend((0..SCALARS).map(|scalar| buffers.scalar(scalar).to_vec().ok()));
    seen.push(buffers.float.to_vec().ok().map(|float| vec![float[0].to_bits().into()]));
    Ok(seen)
}
