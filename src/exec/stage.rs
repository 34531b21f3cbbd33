//! One stage of a CPU job: kernels that go through the same tiles one after another.

use std::ops::Range;
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::run::Grouping;
use crate::kernel::{self, Split, stream};
use crate::model::{Binding, Error, ErrorKind, Region};
use crate::plan::{Cell, Instruction, MOST_MEMBERS, Planned};

/// How many items fused kernels take at a time, so that their arrays stay in the nearest cache.
const FUSED_ITEMS: usize = 2048;

/// A cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Line(#[expect(dead_code, reason = "reached through pointers")] pub [u8; 64]);

/// An instruction of a job.
pub struct Member {
    pub instruction: Box<Instruction>,
    pub split: Split,
    /// Where its scratch memory starts in the job's, in lines.
    pub scratch: usize,
    pub fault: OnceLock<Error>,
}

/// A kernel of a stage.
pub struct Part {
    pub member: usize,
    /// No other kernel of the stage uses what it writes, so that may go past the caches.
    streams: bool,
    /// The slots that a stand-in serves, and which.
    stand_ins: SmallVec<[(usize, usize); 4]>,
}

/// A tile's worth of memory that serves in place of an array.
struct StandIn {
    /// The array's element for the first item, and the bytes in one.
    array: usize,
    size: usize,
    /// Whether it starts with the array's values.
    loaded: bool,
    stored: bool,
}

pub struct Stage {
    pub parts: SmallVec<[Part; 2]>,
    pub phase: usize,
    stores: bool,
    items: usize,
    stand_ins: SmallVec<[StandIn; 2]>,
}

impl Member {
    pub fn kernel(&self) -> Option<Planned<'_>> {
        Planned::of(&self.instruction)
    }

    fn note(&self, result: Result<(), kernel::Fault>) {
        if let Err(fault) = result {
            self.fault.get_or_init(|| self.instruction.explain(ErrorKind::Kernel, &fault));
        }
    }

    /// Ends its part in a stage.
    ///
    /// # Safety
    /// Every tile of the stage has run, with this scratch memory for the job.
    pub unsafe fn finish(&mut self, phase: usize, scratch: *mut Line) {
        match self.kernel() {
            Some(_) if self.fault.get().is_some() => {}
            // SAFETY: the caller's promise.
            Some(kernel) => self.note(unsafe {
                kernel.launch.finish(&self.instruction.bindings, phase, scratch.add(self.scratch).cast())
            }),
            // SAFETY: it is released, in host memory, and has no tiles to share.
            None => unsafe { self.instruction.run_here() },
        }
        if let Some(fault) = self.fault.take() {
            self.instruction.fail(&fault);
        }
    }
}

impl Stage {
    pub fn new<'a>(grouping: &Grouping, phase: usize, member: impl Fn(usize) -> &'a Member) -> Self {
        let part = |&member: &u8| Part { member: member.into(), streams: true, stand_ins: SmallVec::new() };
        let parts = grouping.members.iter().map(part).collect();
        let items = member(grouping.members[0].into()).kernel().map_or(0, |kernel| kernel.launch.range().len());
        let mut stage = Self { parts, phase, items, stores: grouping.stores, stand_ins: SmallVec::new() };
        if stage.parts.len() > 1 {
            let kernels: SmallVec<[_; MOST_MEMBERS]> =
                stage.parts.iter().filter_map(|part| member(part.member).kernel()).collect();
            stage.share_cells(&kernels);
        }
        stage
    }

    /// Keeps in cache the elements that several kernels use. Those that are not to be stored get a
    /// stand-in, and so does a large array that is overwritten, which then need not be read at all.
    fn share_cells(&mut self, kernels: &[Planned<'_>]) {
        let range = kernels[0].launch.range();
        if range.len() < stream::LARGE_BYTES / 64 {
            return;
        }
        let mut uses = SmallVec::<[(Cell, usize, &kernel::Access); 32]>::new();
        for (part, kernel) in kernels.iter().enumerate() {
            uses.extend(
                kernel.launch.program().accesses.iter().filter_map(|access| Some((kernel.cell(access)?, part, access))),
            );
        }
        for (index, &(cell, part, first)) in uses.iter().enumerate() {
            let users = || uses.iter().filter(move |used| used.0 == cell);
            let is_shared = users().any(|used| used.1 != part);
            if uses[..index].iter().any(|used| used.0 == cell)
                || users().all(|used| !used.2.assigned)
                || (self.stores && !is_shared)
            {
                continue;
            }
            users().for_each(|used| self.parts[used.1].streams = false);
            let binding = &kernels[part].instruction.bindings[kernels[part].launch.slot(first)];
            let is_large = first.always_assigned && range.len() * binding.size >= stream::LARGE_BYTES;
            if (is_large || !self.stores) && kernels.iter().all(Planned::can_use_stand_ins) {
                for &(_, part, access) in users() {
                    self.parts[part].stand_ins.push((kernels[part].launch.slot(access), self.stand_ins.len()));
                }
                let array = binding.span().ptr.expose_provenance();
                self.stand_ins.push(StandIn {
                    array,
                    size: binding.size,
                    loaded: !first.always_assigned,
                    stored: self.stores,
                });
            }
        }
    }

    /// Runs some tiles. `room` is this thread's memory for stand-ins.
    ///
    /// # Safety
    /// The stages before have ended, this thread has claimed `tiles`, and `scratch` is the job's.
    pub unsafe fn run<'a>(
        &self,
        tiles: Range<usize>,
        member: impl Fn(usize) -> &'a Member,
        scratch: *mut Line,
        room: &mut Vec<Line>,
    ) {
        let tile_items = member(self.parts[0].member).split.tile_items;
        let at_once = if self.parts.len() == 1 { tiles.len() } else { FUSED_ITEMS.div_ceil(tile_items) };
        // Stand-ins are apart by more than a power of two, so that they do not compete for cache sets.
        let lines = self
            .stand_ins
            .iter()
            .map(|stand_in| (at_once * tile_items * stand_in.size).div_ceil(64) + 5)
            .max()
            .unwrap_or(0);
        room.resize(room.len().max(lines * self.stand_ins.len()), Line([0; 64]));
        let room = room.as_mut_ptr();
        let place = |stand_in: usize| room.wrapping_add(stand_in * lines).cast::<u8>();

        for start in tiles.clone().step_by(at_once) {
            let tiles = start..tiles.end.min(start + at_once);
            let items = tiles.start * tile_items..self.items.min(tiles.end * tile_items);
            let stretch = |stand_in: &StandIn| {
                (
                    std::ptr::with_exposed_provenance_mut::<u8>(stand_in.array + items.start * stand_in.size),
                    items.len() * stand_in.size,
                )
            };
            for (index, (array, bytes)) in
                self.stand_ins.iter().enumerate().filter(|(_, s)| s.loaded).map(|(i, s)| (i, stretch(s)))
            {
                // SAFETY: these items' elements are this thread's, and the stand-in has room for them.
                unsafe { place(index).copy_from_nonoverlapping(array, bytes) };
            }
            for part in &self.parts {
                let member = member(part.member);
                let Some(Planned { instruction, launch }) = member.kernel().filter(|_| member.fault.get().is_none())
                else {
                    continue;
                };
                let (bindings, tiles, scratch) =
                    (&instruction.bindings, tiles.clone(), scratch.wrapping_add(member.scratch).cast());
                // SAFETY: the caller's promise. Fusion has kept the order of each item's accesses, and a
                // stand-in holds the elements of these items, which use no others of that accessor.
                member.note(unsafe {
                    if !part.stand_ins.is_empty() {
                        let mut changed = SmallVec::<[Binding; 8]>::from_slice(bindings);
                        let (low, high) = (launch.range().start[2] + items.start, launch.range().start[2] + items.end);
                        for &(slot, stand_in) in &part.stand_ins {
                            changed[slot].region = Region { start: [0, 0, low], end: [1, 1, high] };
                            changed[slot].base = place(stand_in).wrapping_sub(low * changed[slot].size);
                        }
                        launch.run_tiles_on(bindings, &changed, tiles, scratch)
                    } else if part.streams {
                        launch.run_tiles(bindings, self.phase, tiles, scratch)
                    } else {
                        launch.run_tiles_cached(bindings, self.phase, tiles, scratch)
                    }
                });
            }
            for (index, (array, bytes)) in
                self.stand_ins.iter().enumerate().filter(|(_, s)| s.stored).map(|(i, s)| (i, stretch(s)))
            {
                // SAFETY: as for the load; the fence below follows.
                unsafe { stream::store(array, place(index), bytes) };
            }
        }
        if self.stores && !self.stand_ins.is_empty() {
            stream::fence();
        }
    }
}
