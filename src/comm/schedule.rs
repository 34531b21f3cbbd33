//! A collective or a fence as plain data: what one rank sends, receives, copies and combines.
//!
//! Invariant: any two ranks list the messages between them in the same order.

use super::combine::Combiner;

/// Some bytes of one of an operation's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub slot: usize,
    pub offset: usize,
    pub bytes: usize,
}

impl Part {
    /// The slot of the schedule's own host memory.
    pub const SCRATCH: usize = usize::MAX;

    /// The first `bytes` bytes of a slot.
    #[inline]
    pub fn of(slot: usize, bytes: usize) -> Self {
        Self { slot, offset: 0, bytes }
    }

    /// The bytes `range` of this part.
    #[inline]
    pub fn within(self, range: std::ops::Range<usize>) -> Self {
        Self { slot: self.slot, offset: self.offset + range.start, bytes: range.len() }
    }
}

/// Steps start in order, and only `Wait` holds up the later ones. Peers are ranks of the group.
#[derive(Clone, Copy)]
pub enum Step {
    Send(usize, Part),
    Receive(usize, Part),
    /// Within the host this is done at once.
    Copy {
        to: Part,
        from: Part,
    },
    /// Done at once. `reversed` makes `from` the left operand.
    Combine {
        with: Combiner,
        into: Part,
        from: Part,
        reversed: bool,
    },
    /// Waits for all earlier steps.
    Wait,
}

#[derive(Default)]
pub struct Schedule {
    pub steps: Vec<Step>,
    /// Bytes of scratch memory.
    pub scratch: usize,
}

impl Schedule {
    #[inline]
    pub fn push(&mut self, step: Step) {
        self.steps.push(step);
    }

    /// Sets aside scratch memory, aligned for any number.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> Part {
        let part = Part { slot: Part::SCRATCH, offset: self.scratch, bytes };
        self.scratch += bytes.next_multiple_of(size_of::<u64>());
        part
    }

    /// Makes the steps use `stand_in` wherever they used `slot`.
    pub fn redirect(&mut self, slot: usize, stand_in: Part) {
        let redirect = |part: &mut Part| {
            if part.slot == slot {
                (part.slot, part.offset) = (stand_in.slot, stand_in.offset + part.offset);
            }
        };
        for step in &mut self.steps {
            match step {
                Step::Send(_, part) | Step::Receive(_, part) => redirect(part),
                Step::Copy { to, from } | Step::Combine { into: to, from, .. } => {
                    [to, from].into_iter().for_each(redirect)
                }
                Step::Wait => {}
            }
        }
    }

    /// Whether it sends, and whether it receives, before it first waits for a peer.
    pub fn opening(&self) -> (bool, bool) {
        let messages = self.steps.iter().skip_while(|step| !matches!(step, Step::Send(..) | Step::Receive(..)));
        let mut first = messages.take_while(|step| !matches!(step, Step::Wait));
        (first.clone().any(|step| matches!(step, Step::Send(..))), first.any(|step| matches!(step, Step::Receive(..))))
    }
}
