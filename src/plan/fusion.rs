//! Which kernels may run as one, item by item.
//!
//! They may if every element that one writes and another touches belongs to the same item in both.
//! That is a matter of places in the buffer, not of indices, since slices shift those.

use smallvec::SmallVec;

use super::{Instruction, Work};
use crate::kernel::{Access, Kind, Launch, Pattern};
use crate::model::{BufferId, Optimisations, Region, Space};

/// The most kernels in a fused group.
pub const MOST_MEMBERS: usize = 16;

/// How two kernels meet in memory, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    /// Neither writes what the other touches.
    None,
    /// Each item of the later needs only the same item of the earlier to have run.
    SameItem,
    /// All of the earlier must have run.
    AllItems,
}

/// One element for each item of a range: item `k` has the `k`th of `region`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    buffer: BufferId,
    space: Space,
    start: [usize; 3],
}

/// A planned kernel.
#[derive(Clone, Copy)]
pub struct Planned<'a> {
    pub instruction: &'a Instruction,
    pub launch: &'a Launch,
}

impl<'a> Planned<'a> {
    /// The instruction's kernel, if it is one that is going to run.
    #[inline]
    pub fn of(instruction: &'a Instruction) -> Option<Self> {
        match instruction {
            Instruction { work: Work::Kernel(launch), failure: None, .. } => Some(Self { instruction, launch }),
            _ => None,
        }
    }

    /// Whether it can be a member of a fused group at all. One whose cost is unknown might keep the
    /// other members' results from their waiters for any length of time.
    #[inline]
    pub fn is_fusable(&self) -> bool {
        self.instruction.optimisations.contains(Optimisations::FUSE)
            && self.launch.program().kind == Kind::Items
            && self.launch.cost().is_some_and(|cost| cost > 0)
    }

    /// The elements of an accessor that each item uses at its own index, and nowhere else.
    #[inline]
    pub fn cell(&self, access: &Access) -> Option<Cell> {
        let operand = &self.instruction.operands[self.launch.slot(access)];
        let start = self.launch.range().shifted(operand.origin).start;
        (access.pattern == Pattern::Own).then_some(Cell { buffer: operand.buffer, space: operand.space, start })
    }

    /// Each accessor that it uses, with the copy of a buffer and the region there.
    pub(super) fn used(&self) -> impl Iterator<Item = (&'a Access, (BufferId, Space), Region)> {
        let Self { instruction, launch } = *self;
        launch.program().accesses.iter().filter(|access| access.pattern != Pattern::Unused).map(move |access| {
            let slot = launch.slot(access);
            (access, (instruction.operands[slot].buffer, instruction.operands[slot].space), instruction.region(slot))
        })
    }

    /// Whether other memory can serve for its own elements, a stretch of a row at a time.
    pub fn can_use_stand_ins(&self) -> bool {
        let Self { instruction, launch } = self;
        let fits =
            |access: &Access| !access.measured && instruction.bindings[launch.slot(access)].region == launch.range();
        launch.range().extent()[2] >= 256
            && launch.program().accesses.iter().all(|access| access.pattern != Pattern::Own || fits(access))
    }

    pub fn has_range_of(&self, other: &Self) -> bool {
        let dimensions = |kernel: &Self| kernel.launch.program().dimensions;
        dimensions(self) == dimensions(other) && self.launch.range().extent() == other.launch.range().extent()
    }

    pub fn hazard(&self, other: &Planned<'_>) -> Hazard {
        self.meeting(other).0
    }

    /// The hazard, and for the strongest sort, an accessor of this kernel that causes it.
    #[inline]
    pub fn meeting(&self, other: &Planned<'_>) -> (Hazard, Option<&'a Access>) {
        let (mut hazard, same_range) = (Hazard::None, self.has_range_of(other));
        for (access, touch) in self.touches() {
            hazard = other.touches().map(|(_, earlier)| touch.hazard(&earlier, same_range)).fold(hazard, Hazard::max);
            if hazard == Hazard::AllItems {
                return (hazard, Some(access));
            }
        }
        (hazard, None)
    }

    #[inline]
    fn touches(&self) -> impl Iterator<Item = (&'a Access, Touch)> {
        let kernel = *self;
        self.used().map(move |(access, copy, region)| {
            (access, Touch { copy, region, cell: kernel.cell(access), writes: access.assigned })
        })
    }
}

/// What an accessor does to a region of one copy of a buffer.
#[derive(Clone, Copy)]
struct Touch {
    copy: (BufferId, Space),
    region: Region,
    cell: Option<Cell>,
    writes: bool,
}

impl Touch {
    #[inline]
    fn hazard(&self, other: &Self, same_range: bool) -> Hazard {
        if self.copy != other.copy || !(self.writes || other.writes) || !self.region.overlaps(&other.region) {
            Hazard::None
        } else if same_range && self.cell.is_some() && self.cell == other.cell {
            Hazard::SameItem
        } else {
            Hazard::AllItems
        }
    }
}

/// A fused group while it grows. It keeps what the members touch, each place once.
pub struct Fusing<'a> {
    first: Planned<'a>,
    members: usize,
    touches: SmallVec<[Touch; 8]>,
}

impl<'a> Fusing<'a> {
    /// A group that starts with `first`, if that can be a member of one.
    #[inline]
    pub fn new(first: Planned<'a>) -> Option<Self> {
        let mut group = Self { first, members: 0, touches: SmallVec::new() };
        group.admit(first).then_some(group)
    }

    /// Adds `kernel` to the end of the group and returns true, if it may be there.
    #[inline]
    pub fn admit(&mut self, kernel: Planned<'_>) -> bool {
        let is_apart =
            |(_, touch): (_, Touch)| self.touches.iter().all(|earlier| touch.hazard(earlier, true) != Hazard::AllItems);
        if self.members == MOST_MEMBERS
            || !kernel.is_fusable()
            || !kernel.has_range_of(&self.first)
            || !kernel.touches().all(is_apart)
        {
            return false;
        }
        for (_, touch) in kernel.touches() {
            match self
                .touches
                .iter_mut()
                .find(|kept| (kept.copy, kept.cell, kept.region) == (touch.copy, touch.cell, touch.region))
            {
                Some(kept) => kept.writes |= touch.writes,
                None => self.touches.push(touch),
            }
        }
        self.members += 1;
        true
    }
}
