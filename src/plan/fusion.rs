//! Which kernels may run as one, item by item.
//!
//! They may if every element that one writes and another touches belongs to the same item in both.
//! That is a matter of places in the buffer, not of indices, since slices shift those.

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
        let mut hazard = Hazard::None;
        for (access, copy, region) in self.used() {
            for (other_access, other_copy, other_region) in other.used() {
                if copy == other_copy && (access.assigned || other_access.assigned) && region.overlaps(&other_region) {
                    let cell = self.cell(access);
                    if cell.is_none() || cell != other.cell(other_access) || !self.has_range_of(other) {
                        return (Hazard::AllItems, Some(access));
                    }
                    hazard = Hazard::SameItem;
                }
            }
        }
        (hazard, None)
    }

    /// Whether it can join the end of a fused group.
    pub fn fuses_after(&self, mut members: impl Iterator<Item = Planned<'a>>) -> bool {
        self.is_fusable()
            && members.all(|member| self.has_range_of(&member) && self.hazard(&member) != Hazard::AllItems)
    }
}
