//! Checks a collective's counts and picks its algorithm. Pure: arguments in, a schedule out.
//!
//! Invariant: the choice depends only on what all ranks agree on.

use std::ops::Range;

use super::algorithms::{Bounds, INPUT, OUTPUT, Plan, block};
use super::call::{Call, Kind};
use super::combine::Combiner;
use super::data::Data;
use super::schedule::{Part, Schedule, Step};
use crate::model::{ElementType, Error, Result, Scalar};

/// From this many bytes for each rank, a reduction shares out the work rather than saves rounds.
const SHARED: usize = 16 << 10;

/// The elements that `rank` gets when `len` are dealt as evenly as can be, the first ranks getting more.
pub fn even_share(len: usize, size: usize, rank: usize) -> Range<usize> {
    let start = |rank: usize| rank * (len / size) + rank.min(len % size);
    start(rank)..start(rank + 1)
}

/// One count for each rank.
#[derive(Clone)]
pub enum Counts {
    Given(Vec<usize>),
    /// In host memory, as integers of this type, once the operation starts.
    Held(Scalar),
}

impl Counts {
    /// # Safety
    /// For held counts, the next of `held` is readable host memory that holds them.
    pub unsafe fn read<'d>(&self, held: &mut impl Iterator<Item = &'d Data>) -> Result<Vec<usize>> {
        let scalar = match self {
            Self::Given(counts) => return Ok(counts.clone()),
            Self::Held(scalar) => *scalar,
        };
        let data = held.next().expect("held counts have data");
        let first = data.run().expect("counts are one run");
        // SAFETY: the caller's promise; a buffer's elements are aligned.
        let read = |index| unsafe {
            match scalar {
                Scalar::I32 => i128::from(*first.cast::<i32>().add(index)),
                Scalar::U32 => i128::from(*first.cast::<u32>().add(index)),
                Scalar::I64 => i128::from(*first.cast::<i64>().add(index)),
                Scalar::U64 => i128::from(*first.cast::<u64>().add(index)),
                _ => unreachable!("the API takes no other type of count"),
            }
        };
        let convert = |rank| {
            usize::try_from(read(rank))
                .map_err(|_| Error::usage(format_args!("the count for rank {rank} is {}", read(rank))))
        };
        (0..data.len() / scalar.size()).map(convert).collect()
    }
}

/// What a rank knows of a collective beyond its `Call`.
#[derive(Clone)]
pub struct Collective {
    /// Bytes in an element.
    pub element: usize,
    /// Elements in the input and in the output.
    pub lens: [usize; 2],
    /// Whether the input and the output are the same memory.
    pub in_place: bool,
    /// Whether each is in a device's memory.
    pub on_device: [bool; 2],
    /// None if they are even. An all-to-all has those that it sends, and those that it receives.
    pub counts: Vec<Counts>,
}

/// How many elements the input and the output take on this rank, given uneven `counts`.
/// Refuses counts that do not fit in `lens`.
pub fn needs(call: &Call, element: usize, lens: [usize; 2], rank: usize, counts: &[Vec<usize>]) -> Result<[usize; 2]> {
    let total = |counts: &[usize]| counts.iter().fold(0usize, |total, &count| total.saturating_add(count));
    let (own, all) = (counts[0][rank], total(&counts[0]));
    let at_root = if rank == call.label as usize { all } else { 0 };
    let needs = match call.kind() {
        Kind::Scatter => [at_root, own],
        Kind::Gather => [own, at_root],
        Kind::AllToAll => [all, total(&counts[1])],
        _ => [own, all],
    };
    match (0..2).find(|&side| needs[side] > lens[side]) {
        None if all.checked_mul(element).is_some_and(|bytes| bytes <= isize::MAX as usize) => Ok(needs),
        None => Err(Error::usage("the counts add up to more than any buffer holds")),
        Some(side) => Err(Error::usage(format_args!(
            "the counts call for {} elements in the {}, which has {}",
            needs[side],
            ["source", "destination"][side],
            lens[side]
        ))),
    }
}

impl Collective {
    /// What `rank` of `size` does. `counts` are empty, or have passed `needs`.
    pub fn schedule(
        &self,
        call: &Call,
        element: &ElementType,
        rank: usize,
        size: usize,
        counts: &[Vec<usize>],
    ) -> Schedule {
        let combiner = match (call.operator(), element) {
            (Some(operator), &ElementType::Scalar(scalar)) => Combiner::new(operator, scalar),
            _ => None,
        };
        let schedule = Schedule { steps: Vec::with_capacity(8), scratch: 0 };
        let mut plan = Plan { schedule, rank, size, combiner };
        let (root, count) = (call.label as usize, call.count as usize);
        let bounds = |side: usize| -> Bounds {
            let bytes = (0..size).map(|rank| counts.get(side).map_or(count, |counts| counts[rank]) * self.element);
            let ends = bytes.scan(0, |end, bytes| {
                *end += bytes;
                Some(*end)
            });
            std::iter::once(0).chain(ends).collect()
        };
        let shares =
            || -> Bounds { (0..=size).map(|rank| even_share(count, size, rank).start * self.element).collect() };
        let own = counts.first().map_or(count, |counts| counts[rank]) * self.element;
        let output = Part::of(OUTPUT, own);
        let source = if self.in_place { OUTPUT } else { INPUT };
        let input = Part::of(source, own);

        match call.kind() {
            Kind::Barrier => plan.barrier(),
            Kind::Broadcast => plan.broadcast(root, output),
            Kind::Scatter => plan.scatter(root, &bounds(0), output),
            Kind::Gather => plan.gather(root, input, &bounds(0)),
            Kind::AllGather | Kind::Split | Kind::Window => {
                let bounds = bounds(0);
                plan.all_gather(input, &bounds);
            }
            Kind::AllToAll => {
                let (from, to) = (bounds(0), bounds(1));
                plan.exchange(|peer| block(INPUT, &from, peer), |peer| block(OUTPUT, &to, peer));
            }
            Kind::ReduceScatter => plan.reduce_scatter(source, &bounds(0), output),
            Kind::AllReduce if own / size < SHARED => plan.all_reduce(input, output),
            Kind::AllReduce => {
                let shares = shares();
                let share = block(OUTPUT, &shares, rank);
                plan.reduce_scatter(source, &shares, share);
                plan.exchange(|_| share, |peer| block(OUTPUT, &shares, peer));
            }
            Kind::Reduce if own / size < SHARED => plan.reduce(root, input, output),
            Kind::Reduce => {
                let shares = shares();
                let share = block(OUTPUT, &shares, rank);
                let share = if rank == root { share } else { plan.schedule.reserve(share.bytes) };
                plan.reduce_scatter(source, &shares, share);
                plan.gather(root, share, &shares);
            }
            kind => unreachable!("{kind:?} has no schedule of this sort"),
        }
        if combiner.is_some() {
            self.stage(&mut plan.schedule);
        }
        plan.schedule
    }

    /// Has a reduction work on copies in host memory of whatever is on a device.
    fn stage(&self, schedule: &mut Schedule) {
        for slot in [INPUT, OUTPUT].into_iter().skip(self.in_place.into()).filter(|&slot| self.on_device[slot]) {
            let whole = Part::of(slot, self.lens[slot] * self.element);
            let copy = schedule.reserve(whole.bytes);
            schedule.redirect(slot, copy);
            if slot == INPUT || self.in_place {
                schedule.steps.splice(..0, [Step::Copy { to: copy, from: whole }, Step::Wait]);
            }
            if slot == OUTPUT {
                schedule.steps.extend([Step::Wait, Step::Copy { to: whole, from: copy }]);
            }
        }
    }
}
