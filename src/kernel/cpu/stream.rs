//! Writes large outputs past the caches, which saves reading them first.
//!
//! The kernel's ordinary loop assigns a short stretch in a staging area, and streaming stores move
//! that to its place. So no kernel is compiled a second time for this.

use std::ops::Range;

use smallvec::SmallVec;

use super::loops::first_element;
use super::runner::Runner;
use super::with_memory;
use crate::kernel::facts::{Access, Pattern};
use crate::kernel::launch::Launch;
use crate::model::{Binding, Mode, Region};

/// An output smaller than this may well be in the last cache when it is next read.
pub const LARGE_BYTES: usize = 32 << 20;

/// The staging area of one output: short, so that loads and stores stay in flight together.
const STAGE_BYTES: usize = 1024;

fn streamable(access: &Access, binding: &Binding) -> bool {
    access.pattern == Pattern::Own && binding.mode == Mode::Overwrite && !access.measured && binding.size <= 64
}

pub(super) fn pays(launch: &Launch, bindings: &[Binding]) -> bool {
    let (items, columns) = (launch.range.len(), launch.range.extent()[2]);
    cfg!(target_arch = "x86_64")
        && launch.program.accesses.iter().any(|access| {
            let binding = &bindings[launch.slot(access)];
            streamable(access, binding)
                && items * binding.size >= LARGE_BYTES
                && columns * binding.size >= 4 * STAGE_BYTES
        })
}

/// # Safety
/// As for [`Runner::run`], of proved items in one row. A [`fence`] follows before another thread is told.
pub(super) unsafe fn run(runner: &Runner, mut items: Range<usize>, lanes: *mut u8) {
    let (launch, bindings) = (runner.launch, runner.bindings);
    let accesses = launch.program.accesses.iter();
    let slots: SmallVec<[usize; 8]> = (accesses.map(|access| (access, launch.slot(access))))
        .filter_map(|(access, slot)| streamable(access, &bindings[slot]).then_some(slot))
        .collect();
    let most = STAGE_BYTES / slots.iter().map(|&slot| bindings[slot].size).fold(1, usize::max);
    let mut staged = SmallVec::<[Binding; 8]>::from_slice(bindings);
    let mut index = runner.index(items.start);
    let target =
        |slot: usize, start| first_element(&Binding { region: Region { start, end: start }, ..bindings[slot] });
    // The first stretch is cut short so that the others cover whole cache lines.
    let mut count = most - target(slots[0], index).addr() % 64 / bindings[slots[0]].size.max(1);
    with_memory(slots.len() * STAGE_BYTES, |stages| {
        while !items.is_empty() {
            count = count.min(items.len());
            let stage = |nth: usize| stages.wrapping_add(nth * STAGE_BYTES);
            for (nth, &slot) in slots.iter().enumerate() {
                let binding = &mut staged[slot];
                binding.region = Region { start: index, end: [index[0] + 1, index[1] + 1, index[2] + count] };
                binding.base = stage(nth).wrapping_sub(binding.offset(index) * binding.size);
            }
            // SAFETY: the caller's promise. Of these outputs each item assigns its own element, before
            // any read, and touches no other, so the stages can stand in for them.
            unsafe {
                runner.enter(&staged, items.start..items.start + count, lanes, false);
                for (nth, &slot) in slots.iter().enumerate() {
                    store(target(slot, index), stage(nth), count * bindings[slot].size);
                }
            }
            (items.start, index[2], count) = (items.start + count, index[2] + count, most);
        }
    });
}

/// Copies `bytes` bytes, with streaming stores where they are aligned.
///
/// # Safety
/// As for `copy_nonoverlapping`. A [`fence`] follows before the bytes are used.
#[inline]
pub unsafe fn store(to: *mut u8, from: *const u8, bytes: usize) {
    let head = if cfg!(target_arch = "x86_64") { to.align_offset(16).min(bytes) } else { bytes };
    let tail = head + (bytes - head) / 16 * 16;
    // SAFETY: the caller has both runs of `bytes` bytes, and the streaming stores are 16-aligned.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        for at in (head..tail).step_by(16) {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
            _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
        }
        if tail - head < bytes {
            to.copy_from_nonoverlapping(from, head);
            to.add(tail).copy_from_nonoverlapping(from.add(tail), bytes - tail);
        }
    }
}

/// Orders this thread's streaming stores before its later stores.
pub fn fence() {
    // SAFETY: every x86-64 processor has this instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
