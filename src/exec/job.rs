//! One phase of an instruction that the CPU's cores share, tile by tile.
//!
//! Each thread starts on a stretch of its own, the same one from job to job so that the data is
//! still in its cache, and then takes from the others'. Whoever finishes the last tile owns the job.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, OnceLock};

use crossbeam::utils::CachePadded;

use crate::device::{Allocation, Device};
use crate::kernel::Split;
use crate::model::{Error, ErrorKind, Id, Memory};
use crate::plan::{Instruction, Work};

/// Operations that make it worth calling one more thread.
const COST_PER_THREAD: u64 = 1 << 15;
/// Operations that a thread takes on at a time, at most.
const COST_PER_CLAIM: u64 = 1 << 18;

pub enum Outcome {
    /// This thread has done its part, and others are to finish.
    Left,
    NextPhase(Arc<Job>),
    #[expect(clippy::vec_box, reason = "instructions keep their boxes")]
    Finished(Vec<Box<Instruction>>),
}

struct Member {
    instruction: Box<Instruction>,
    split: Split,
    scratch: Option<Allocation>,
    fault: OnceLock<Error>,
}

struct Stretch {
    next: AtomicUsize,
    end: usize,
}

pub struct Job {
    pub id: Id,
    /// Shared by the threads that hold unfinished tiles, and then taken by the last of them.
    member: UnsafeCell<Option<Member>>,
    phase: usize,
    stretches: Box<[CachePadded<Stretch>]>,
    /// Tiles in one claim.
    grain: usize,
    unfinished: CachePadded<AtomicUsize>,
}

// SAFETY: `member` is only changed by the thread that finishes the last tile, after all other use.
unsafe impl Sync for Job {}

impl Member {
    fn new(mut instruction: Box<Instruction>) -> Self {
        let whole = Split { phases: 1, tiles: 1, tile_items: 1, scratch_bytes: 0 };
        let split = match &instruction.work {
            Work::Kernel(launch) if instruction.failure.is_none() => launch.split(&instruction.bindings),
            _ => whole,
        };
        let scratch = (split.scratch_bytes > 0).then(|| Device::cpu().allocate(Memory::Host, split.scratch_bytes));
        let scratch = scratch.transpose().unwrap_or_else(|error| {
            instruction.fail(&error);
            None
        });
        Self { instruction, split, scratch, fault: OnceLock::new() }
    }

    fn scratch(&self) -> *mut u8 {
        self.scratch.as_ref().map_or(std::ptr::null_mut(), Allocation::ptr)
    }

    /// # Safety
    /// The instruction is released, and this thread has claimed `tiles`.
    unsafe fn run(&self, phase: usize, tiles: Range<usize>) {
        let Instruction { work: Work::Kernel(launch), bindings, failure: None, .. } = &*self.instruction else {
            return;
        };
        if self.fault.get().is_none()
            // SAFETY: the caller's promise; the scratch is as long as the split asked.
            && let Err(fault) = unsafe { launch.run_tiles(bindings, phase, tiles, self.scratch()) }
        {
            self.fault.get_or_init(|| self.instruction.explain(ErrorKind::Kernel, &fault));
        }
    }

    /// # Safety
    /// Every tile of `phase` has run.
    unsafe fn finish(&mut self, phase: usize) {
        if let Some(fault) = self.fault.take() {
            self.instruction.fail(&fault);
        }
        match &*self.instruction {
            Instruction { work: Work::Kernel(launch), bindings, failure: None, .. } => {
                // SAFETY: the caller's promise.
                if let Err(fault) = unsafe { launch.finish(bindings, phase, self.scratch()) } {
                    self.instruction.fail(&self.instruction.explain(ErrorKind::Kernel, &fault));
                }
            }
            // SAFETY: it is released, in host memory, and has no tiles to share.
            _ => unsafe { self.instruction.run_here() },
        }
    }
}

impl Job {
    /// A job for a released instruction in host memory, on up to `width` threads.
    pub fn new(instruction: Box<Instruction>, width: usize) -> Arc<Self> {
        Self::phase(Member::new(instruction), 0, width)
    }

    fn phase(member: Member, phase: usize, width: usize) -> Arc<Self> {
        let (tiles, cost) = (member.split.tiles.max(1), member.instruction.cost());
        let threads = cost.map_or(width, |cost| width.min((cost / COST_PER_THREAD) as usize)).clamp(1, tiles);
        let claims = cost.map_or(64 * threads, |cost| (2 * threads).max((cost / COST_PER_CLAIM) as usize));
        let bound = |thread: usize| (tiles as u128 * thread as u128 / threads as u128) as usize;
        let stretch = |thread| Stretch { next: AtomicUsize::new(bound(thread)), end: bound(thread + 1) }.into();
        Arc::new(Self {
            id: member.instruction.id,
            member: UnsafeCell::new(Some(member)),
            phase,
            stretches: (0..threads).map(stretch).collect(),
            grain: tiles.div_ceil(claims),
            unfinished: AtomicUsize::new(tiles).into(),
        })
    }

    /// How many threads it is meant for.
    pub fn threads(&self) -> usize {
        self.stretches.len()
    }

    /// Whether any tile is still to be claimed.
    pub fn is_open(&self) -> bool {
        self.stretches.iter().any(|stretch| stretch.next.load(Relaxed) < stretch.end)
    }

    /// Runs tiles until there are none, or `go_on` says to stop.
    pub fn work(&self, seat: usize, go_on: &mut dyn FnMut() -> bool) -> Outcome {
        let mut done = 0;
        let (before, from_seat) = self.stretches.split_at(seat % self.threads());
        'claiming: for stretch in from_seat.iter().chain(before) {
            while stretch.next.load(Relaxed) < stretch.end {
                if done > 0 && !go_on() {
                    break 'claiming;
                }
                let first = stretch.next.fetch_add(self.grain, Relaxed).min(stretch.end);
                let tiles = first..stretch.end.min(first + self.grain);
                if tiles.is_empty() {
                    break;
                }
                done += tiles.len();
                // SAFETY: these tiles are unfinished, so nobody has taken the member.
                let member = unsafe { &*self.member.get() }.as_ref().expect("tiles are unfinished");
                // SAFETY: the claim gave these tiles to this thread alone.
                unsafe { member.run(self.phase, tiles.start..tiles.end.min(member.split.tiles)) };
            }
        }
        if done == 0 || self.unfinished.fetch_sub(done, AcqRel) != done {
            return Outcome::Left;
        }
        // SAFETY: every tile has finished, so no other thread looks at the member again.
        let mut member = unsafe { &mut *self.member.get() }.take().expect("a job finishes once");
        // SAFETY: as above.
        unsafe { member.finish(self.phase) };
        if self.phase + 1 < member.split.phases {
            return Outcome::NextPhase(Self::phase(member, self.phase + 1, self.threads()));
        }
        Outcome::Finished(vec![member.instruction])
    }
}
