//! A long stream of one-item kernels as one instruction.
//!
//! Such kernels need no edges among themselves if they cannot fail, and all that is pending on their
//! buffers is ahead of them on the same in-order lane. So they skip the planner, and the graph learns
//! only which buffers the packet as a whole reads and writes. If the device fails, or an overflow check
//! of a debug build does, the whole packet has failed.

use std::ops::Range;

use super::{Instruction, Work};
use crate::kernel::{Access, Kind, Launch, Pattern};
use crate::model::Binding;
use crate::model::timeline::Note;

#[derive(Default)]
pub struct Packet {
    /// Each kernel, and which bindings are its own.
    tasks: Vec<(Launch, Range<usize>)>,
    bindings: Vec<Binding>,
    pub(super) notes: Vec<Note>,
}

impl Packet {
    /// The most kernels in one.
    pub const FULL: usize = 512;

    /// The kernel of a refined command, if it is one item whose indices are constants in bounds.
    #[inline]
    pub fn candidate(command: &Instruction) -> Option<&Launch> {
        let Work::Kernel(launch) = &command.work else { return None };
        let is_inside = |access: &Access| match &access.pattern {
            Pattern::Fixed(touched) => command.bindings[launch.slot(access)].region.contains(touched),
            _ => false,
        };
        (launch.program().kind == Kind::Single && launch.program().accesses.iter().all(is_inside)).then_some(launch)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Copies the kernel of a command that has its addresses.
    #[inline]
    pub fn push(&mut self, command: &Instruction) {
        if let Work::Kernel(launch) = &command.work {
            claim_ahead(&self.tasks, 1);
            claim_ahead(&self.bindings, command.bindings.len());
            let start = self.bindings.len();
            self.bindings.extend_from_slice(&command.bindings);
            command.note.iter().for_each(|note| self.notes.push(*note));
            self.tasks.push((launch.clone(), start..self.bindings.len()));
        }
    }

    pub fn tasks(&self) -> impl Iterator<Item = (&Launch, &[Binding])> + Clone {
        self.tasks.iter().map(|(launch, bindings)| (launch, &self.bindings[bindings.clone()]))
    }

    pub fn clear(&mut self) {
        self.tasks.clear();
        self.bindings.clear();
        self.notes.clear();
    }
}

/// Asks for the cache lines that `list` will soon grow into, about `count` elements' worth. The thread
/// that ran the packet before had them last, and fetching each when it is stored to doubles the cost.
#[inline]
fn claim_ahead<T>(list: &[T], count: usize) {
    let ahead = list.as_ptr_range().end.cast::<i8>().wrapping_add(2048);
    for line in (0..count * size_of::<T>()).step_by(64).map(|offset| ahead.wrapping_add(offset)) {
        // SAFETY: a prefetch touches nothing, whatever the address.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = line;
    }
}
