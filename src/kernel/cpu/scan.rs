//! Scans on the CPU: one pass on one thread, or the tiles' totals and then their results on many.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::dangling_mut;

use super::isa::{self, OUTPUTS, Routine};
use super::loops::{Code, Entries, first_element};
use crate::kernel::launch::Launch;
use crate::kernel::reducer::Reducer;
use crate::kernel::scan::{BAND, lane_items};
use crate::kernel::tiling::LANES;
use crate::model::{Binding, Element};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    /// Stores each tile's total in the scratch.
    Totals,
    /// Turns those totals into carries.
    Carries,
    /// Stores the results, from the first tile's carry in the scratch.
    Results,
    /// Stores the results, from the identity.
    Whole,
}

/// A pass over some tiles. `from` and `to` have `len` elements, and the scratch has one for each tile.
pub(super) struct Job {
    pass: Pass,
    tiles: Range<usize>,
    from: *const u8,
    to: *mut u8,
    scratch: *mut u8,
    len: usize,
    inclusive: bool,
}

struct Scan<T, Op>(PhantomData<(T, Op)>);

impl<T: Element, Op: Reducer<T>> Scan<T, Op> {
    const LANE_ITEMS: usize = lane_items(size_of::<T>());

    /// Returns the total of a tile. `lane` is given each lane's position and items, and the fold of those before.
    #[inline(always)]
    fn total(tile: &[T], mut lane: impl FnMut(usize, &[T], T)) -> T {
        let (mut bands, mut at) = (Op::identity(), 0);
        for band in tile.chunks(BAND * Self::LANE_ITEMS) {
            let (whole, mut lanes) = (band.chunks_exact(Self::LANE_ITEMS), Op::identity());
            let last = whole.remainder();
            for items in whole {
                lane(at, items, Op::combine(bands, lanes));
                (lanes, at) = (Op::combine(lanes, Self::fold(items)), at + items.len());
            }
            if !last.is_empty() {
                lane(at, last, Op::combine(bands, lanes));
                lanes = Op::combine(lanes, Self::fold(last));
            }
            bands = Op::combine(bands, lanes);
        }
        bands
    }

    #[inline(always)]
    fn fold(items: &[T]) -> T {
        items.iter().fold(Op::identity(), |total, &item| Op::combine(total, item))
    }
}

impl<T: Element, Op: Reducer<T>> Routine for Scan<T, Op> {
    type Job = Job;

    #[inline(always)]
    unsafe fn run(job: &Job, _: *mut u8, _: [*mut u8; OUTPUTS]) {
        let (scratch, tile_items, inclusive) = (job.scratch.cast::<T>(), LANES * Self::LANE_ITEMS, job.inclusive);
        // SAFETY: the memory is as the job says, and the earlier passes have filled the scratch.
        unsafe {
            let mut carry = if job.pass == Pass::Results { *scratch.add(job.tiles.start) } else { Op::identity() };
            for tile in job.tiles.clone() {
                let first = tile * tile_items;
                let items =
                    std::slice::from_raw_parts(job.from.cast::<T>().add(first), tile_items.min(job.len - first));
                let to = job.to.cast::<T>().add(first);
                match job.pass {
                    Pass::Totals => scratch.add(tile).write(Self::total(items, |_, _, _| {})),
                    Pass::Carries => carry = Op::combine(carry, scratch.add(tile).replace(carry)),
                    Pass::Results | Pass::Whole => {
                        let total = Self::total(
                            items,
                            #[inline(always)]
                            |at, items, before| {
                                let mut running = Op::combine(carry, before);
                                for (k, &item) in items.iter().enumerate() {
                                    let next = Op::combine(running, item);
                                    to.add(at + k).write(if inclusive { next } else { running });
                                    running = next;
                                }
                            },
                        );
                        carry = Op::combine(carry, total);
                    }
                }
            }
        }
    }
}

impl Code {
    pub fn of_scan<T: Element, Op: Reducer<T>>() -> Self {
        Self { entries: Entries::Scan(isa::narrow::<Scan<T, Op>, Scan<T, Op>>()), folders: Vec::new() }
    }
}

impl Launch {
    /// # Safety
    /// As for [`Self::run_tiles`]. The passes come in order.
    pub(super) unsafe fn scan_pass(&self, bindings: &[Binding], pass: Pass, tiles: Range<usize>, scratch: *mut u8) {
        let Entries::Scan(entry) = self.program.code.entries else { unreachable!("the launch is a scan") };
        if self.range.is_empty() || tiles.is_empty() {
            return;
        }
        let [from, to] = [0, 1].map(|word| first_element(&bindings[self.words[word] as usize]));
        let job = Job { pass, tiles, from, to, scratch, len: self.range.len(), inclusive: self.words[2] != 0 };
        // SAFETY: the caller's promise. Both regions are the range, which `Handler` has checked.
        unsafe { isa::enter(entry, &job, dangling_mut(), [dangling_mut(); OUTPUTS]) }
    }
}
