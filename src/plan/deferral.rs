//! Moves work from one fused group to the next, where that saves a pass over memory.
//!
//! A reduction ends a group, but the group's other members need not end with it. Those that the
//! reduction does not need can join the next group. Cheap ones that it does need can run in both, the
//! first time storing nothing.

use smallvec::SmallVec;

use super::fusion::{Fusing, Hazard, Planned};
use crate::kernel::Pattern;

/// The most operations for each item that are done twice.
const MOST_REPEATED: u64 = 16;

/// Which members of the first group run where, a bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deferral {
    kept: u32,
    deferred: u32,
    /// Whether the kept members store their elements. If not, only their reductions count.
    pub stores: bool,
}

fn chosen<T: Copy>(members: &[T], mask: u32) -> impl Iterator<Item = T> + Clone {
    members.iter().enumerate().filter(move |(position, _)| mask >> position & 1 == 1).map(|(_, member)| *member)
}

/// The bytes that a group moves for each item.
fn traffic<'a>(members: impl Iterator<Item = Planned<'a>>, stores: bool) -> usize {
    let mut arrays = SmallVec::<[(_, usize, bool, bool); 16]>::new();
    for member in members {
        for (access, copy, _) in member.used() {
            if matches!(access.pattern, Pattern::Fixed(_) | Pattern::Reduction) {
                continue;
            }
            let (key, size) =
                ((copy, member.cell(access)), member.instruction.bindings[member.launch.slot(access)].size);
            match arrays.iter_mut().find(|array| array.0 == key) {
                Some((.., stored)) => *stored |= access.assigned,
                None => arrays.push((key, size, !access.always_assigned, access.assigned)),
            }
        }
    }
    arrays.iter().map(|&(_, size, loaded, stored)| size * (usize::from(loaded) + usize::from(stored && stores))).sum()
}

impl Deferral {
    /// The best way to move members of the fused group `first` past the kernels `between`, to the start
    /// of the fused group `second`, if any way moves fewer bytes.
    pub fn find(first: &[Planned<'_>], between: &[Planned<'_>], second: &[Planned<'_>]) -> Option<Self> {
        let mask = |holds: &dyn Fn(&Planned<'_>) -> bool| {
            first.iter().enumerate().fold(0u32, |mask, (position, member)| mask | u32::from(holds(member)) << position)
        };
        let (all, reducers) = (mask(&|_| true), mask(&|member| member.launch.program().reduces()));
        let meets =
            |group: u32| mask(&|member| chosen(first, group).any(|other| member.hazard(&other) != Hazard::None));
        let tied = (0..first.len()).fold(reducers, |tied, _| tied | meets(tied));
        let moving = Self { kept: tied, deferred: all & !tied, stores: true };

        let stores_only = |member: &Planned<'_>, pattern| {
            member.used().all(|(access, ..)| !access.assigned || access.pattern == pattern)
        };
        let repeatable = chosen(first, reducers).all(|member| stores_only(&member, Pattern::Reduction))
            && chosen(first, tied & !reducers).all(|member| stores_only(&member, Pattern::Own))
            && chosen(first, tied & !reducers).filter_map(|member| member.launch.program().operations).sum::<u64>()
                <= MOST_REPEATED;
        let repeating = Self { kept: tied, deferred: all & !reducers, stores: false };

        let is_legal = |way: &Self| {
            let deferred = way.deferred(first);
            let mut joined = deferred.clone().chain(second.iter().copied());
            way.kept != 0
                && deferred.clone().all(|member| between.iter().all(|other| member.hazard(other) == Hazard::None))
                && joined.next().and_then(Fusing::new).is_some_and(|mut group| joined.all(|member| group.admit(member)))
        };
        let bytes = |way: &Self| {
            traffic(way.kept(first), way.stores) + traffic(way.deferred(first).chain(second.iter().copied()), true)
        };
        let as_it_is = bytes(&Self { kept: all, deferred: 0, stores: true });
        let ways = [moving].into_iter().chain(repeatable.then_some(repeating));
        ways.filter(is_legal).min_by_key(bytes).filter(|way| bytes(way) < as_it_is)
    }

    /// The members that still run in the first group.
    pub fn kept<T: Copy>(self, first: &[T]) -> impl Iterator<Item = T> + Clone {
        chosen(first, self.kept)
    }

    /// The members that run at the start of the second.
    pub fn deferred<T: Copy>(self, first: &[T]) -> impl Iterator<Item = T> + Clone {
        chosen(first, self.deferred)
    }
}
