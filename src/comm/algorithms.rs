//! The patterns of messages that collectives are made of.
//!
//! The order in which values are combined depends only on the count and the number of ranks, and
//! every rank of an all-reduce gets the same bits.

use smallvec::SmallVec;

use super::combine::Combiner;
use super::schedule::{Part, Schedule, Step};

/// The slots of a collective's data. Buffers of counts follow them.
pub const INPUT: usize = 0;
pub const OUTPUT: usize = 1;

/// Among more ranks than this, blocks of up to so many bytes travel along a tree.
const CROWD: usize = 8;
const TINY: usize = 2 << 10;

/// Where each rank's block starts, in bytes, and where the last ends.
pub type Bounds = SmallVec<[usize; 9]>;

#[inline]
pub fn block(slot: usize, bounds: &Bounds, rank: usize) -> Part {
    Part { slot, offset: bounds[rank], bytes: bounds[rank + 1] - bounds[rank] }
}

/// How many ranks the subtree holds whose top is `place` ranks after the root.
fn reach(place: usize, size: usize) -> usize {
    if place == 0 { size } else { (size - place).min(1 << place.trailing_zeros()) }
}

/// One rank's schedule, while it is being written.
pub struct Plan {
    pub schedule: Schedule,
    pub rank: usize,
    pub size: usize,
    pub combiner: Option<Combiner>,
}

impl Plan {
    /// The other ranks, starting on the right so that not all ranks pick the same one first.
    fn others(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let Self { rank, size, .. } = *self;
        (1..size).map(move |step| (rank + step) % size)
    }

    /// 1, 2, 4 and so on, below `limit`.
    fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
        (0..limit.next_power_of_two().ilog2()).map(|power| 1 << power)
    }

    fn steps<const N: usize>(&mut self, steps: [Step; N]) {
        self.schedule.steps.extend(steps);
    }

    fn copy(&mut self, to: Part, from: Part) {
        if to != from {
            self.schedule.push(Step::Copy { to, from });
        }
    }

    fn combine(&self, into: Part, from: Part, reversed: bool) -> Step {
        Step::Combine { with: self.combiner.expect("the operator is defined on the type"), into, from, reversed }
    }

    /// Dissemination: after round `k` a rank has heard from the `2^k` on its left.
    pub fn barrier(&mut self) {
        let (rank, size, nothing) = (self.rank, self.size, Part::of(OUTPUT, 0));
        for gap in Self::doublings(size) {
            self.steps([
                Step::Send((rank + gap) % size, nothing),
                Step::Receive((rank + size - gap) % size, nothing),
                Step::Wait,
            ]);
        }
    }

    /// This rank's parent and its children, nearest first, in the binomial tree under `root`.
    fn tree(&self, root: usize) -> (Option<usize>, impl DoubleEndedIterator<Item = usize> + use<>) {
        let (size, place) = (self.size, (self.rank + self.size - root) % self.size);
        let children = Self::doublings(reach(place, size)).map(move |gap| (root + place + gap) % size);
        ((place > 0).then(|| (root + (place & (place - 1))) % size), children)
    }

    pub fn broadcast(&mut self, root: usize, data: Part) {
        let (parent, children) = self.tree(root);
        if let Some(parent) = parent {
            self.steps([Step::Receive(parent, data), Step::Wait]);
        }
        self.schedule.steps.extend(children.rev().map(|child| Step::Send(child, data)));
    }

    pub fn reduce(&mut self, root: usize, input: Part, output: Part) {
        let (parent, children) = self.tree(root);
        let sum = if parent.is_some() { self.schedule.reserve(input.bytes) } else { output };
        let theirs = self.schedule.reserve(input.bytes);
        self.copy(sum, input);
        for child in children {
            self.steps([Step::Receive(child, theirs), Step::Wait, self.combine(sum, theirs, false)]);
        }
        self.schedule.steps.extend(parent.map(|parent| Step::Send(parent, sum)));
    }

    /// Whether blocks are so many and so small that passing them along a tree beats sending each.
    fn is_crowded(&self, bounds: &Bounds) -> bool {
        self.size > CROWD && bounds[self.size] / self.size <= TINY
    }

    /// Scratch memory for the blocks of this rank's subtree, and a way to the share of it that
    /// belongs under any rank. The blocks lie in rank order from the subtree's top, wrapping round.
    fn subtree(&mut self, root: usize, bounds: &Bounds) -> (Part, impl Fn(usize) -> Part + use<>) {
        let (size, bounds) = (self.size, bounds.clone());
        let start = move |place: usize| bounds[(root + place) % size] + (root + place) / size * bounds[size];
        let under = move |rank: usize| {
            let place = (rank + size - root) % size;
            start(place)..start(place + reach(place, size))
        };
        let own = under(self.rank);
        let held = self.schedule.reserve(own.len());
        (held, move |rank| held.within(under(rank).start - own.start..under(rank).end - own.start))
    }

    /// The parts of `held` and of `slot` that are the same blocks, at the root: up to the wrap, and after.
    fn rotation(&self, held: Part, slot: usize, bounds: &Bounds) -> [(Part, Part); 2] {
        let (all, own) = (Part::of(slot, held.bytes), bounds[self.rank]);
        let wrap = held.bytes - own;
        [(held.within(0..wrap), all.within(own..held.bytes)), (held.within(wrap..held.bytes), all.within(0..own))]
    }

    pub fn scatter(&mut self, root: usize, bounds: &Bounds, output: Part) {
        if self.is_crowded(bounds) {
            let ((parent, children), (held, under)) = (self.tree(root), self.subtree(root, bounds));
            match parent {
                Some(parent) => self.steps([Step::Receive(parent, held)]),
                None => self.steps(self.rotation(held, INPUT, bounds).map(|(to, from)| Step::Copy { to, from })),
            }
            self.steps([Step::Wait]);
            self.schedule.steps.extend(children.rev().map(|child| Step::Send(child, under(child))));
            self.copy(output, held.within(0..output.bytes));
        } else if self.rank == root {
            self.schedule.steps.extend(self.others().map(|peer| Step::Send(peer, block(INPUT, bounds, peer))));
            self.copy(output, block(INPUT, bounds, root));
        } else {
            self.steps([Step::Receive(root, output)]);
        }
    }

    pub fn gather(&mut self, root: usize, input: Part, bounds: &Bounds) {
        if self.is_crowded(bounds) {
            let ((parent, children), (held, under)) = (self.tree(root), self.subtree(root, bounds));
            self.schedule.steps.extend(children.map(|child| Step::Receive(child, under(child))));
            self.copy(held.within(0..input.bytes), input);
            self.steps([Step::Wait]);
            match parent {
                Some(parent) => self.steps([Step::Send(parent, held)]),
                None => self.steps(self.rotation(held, OUTPUT, bounds).map(|(from, to)| Step::Copy { to, from })),
            }
        } else if self.rank == root {
            self.schedule.steps.extend(self.others().map(|peer| Step::Receive(peer, block(OUTPUT, bounds, peer))));
            self.copy(block(OUTPUT, bounds, root), input);
        } else {
            self.steps([Step::Send(root, input)]);
        }
    }

    pub fn all_gather(&mut self, input: Part, bounds: &Bounds) {
        if self.is_crowded(bounds) {
            self.gather(0, input, bounds);
            self.steps([Step::Wait]);
            self.broadcast(0, Part::of(OUTPUT, bounds[self.size]));
        } else {
            self.exchange(|_| input, |peer| block(OUTPUT, bounds, peer));
        }
    }

    /// Every rank gives every rank a part.
    pub fn exchange(&mut self, from: impl Fn(usize) -> Part, to: impl Fn(usize) -> Part) {
        self.schedule.steps.extend(self.others().map(|peer| Step::Send(peer, from(peer))));
        self.schedule.steps.extend(self.others().rev().map(|peer| Step::Receive(peer, to(peer))));
        self.copy(to(self.rank), from(self.rank));
    }

    /// Leaves in `sum` this rank's block, with those of the others folded in from the right.
    pub fn reduce_scatter(&mut self, source: usize, bounds: &Bounds, sum: Part) {
        let theirs: Vec<_> =
            (0..self.size).map(|peer| if peer == self.rank { sum } else { self.schedule.reserve(sum.bytes) }).collect();
        self.exchange(|peer| block(source, bounds, peer), |peer| theirs[peer]);
        self.steps([Step::Wait]);
        for peer in self.others() {
            self.steps([self.combine(sum, theirs[peer], false)]);
        }
    }

    /// Recursive doubling. The ranks over a power of two first hand their values to a neighbour.
    pub fn all_reduce(&mut self, input: Part, sum: Part) {
        let (rank, doubling) = (self.rank, 1 << self.size.ilog2());
        let paired = 2 * (self.size - doubling);
        if rank < paired && rank.is_multiple_of(2) {
            return self.steps([Step::Send(rank + 1, input), Step::Wait, Step::Receive(rank + 1, sum)]);
        }
        let theirs = self.schedule.reserve(sum.bytes);
        self.copy(sum, input);
        if rank < paired {
            self.steps([Step::Receive(rank - 1, theirs), Step::Wait, self.combine(sum, theirs, true)]);
        }
        let place = if rank < paired { rank / 2 } else { rank - paired / 2 };
        for other in Self::doublings(doubling).map(|gap| place ^ gap) {
            let peer = if 2 * other < paired { 2 * other + 1 } else { other + paired / 2 };
            let combine = self.combine(sum, theirs, peer < rank);
            self.steps([Step::Send(peer, sum), Step::Receive(peer, theirs), Step::Wait, combine]);
        }
        if rank < paired {
            self.steps([Step::Send(rank - 1, sum)]);
        }
    }
}
