//! Hands a short list to a batch kernel that is still running, which takes half the time of a launch.
//!
//! After its last step a batch kernel may poll a mailbox for some 30 µs. It then either takes the list
//! that it finds whole, or says that it has closed and never looks again. So a list that was posted has
//! exactly one fate, and nothing else may go on the stream until that is known.
//!
//! It is tried while it works, as in a loop that waits after each pass, and otherwise ever more rarely.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Gpu;
use super::driver::{Function, Grid};
use crate::device::Allocation;
use crate::kernel::batch::{CAPACITIES, Lingering};
use crate::model::{Memory, Result};

/// Each slot has half a word and the kernel's ticket, so no part of an old list can pass for new.
const SLOTS: usize = 2 * CAPACITIES[0];
/// How many lists one launch takes. It then ends, for whatever is waiting for the device to be idle.
const MOST_LISTS: u32 = 64;
/// The most chances that are passed over after a miss.
const MOST_SKIPPED: u32 = 255;

/// A kernel that lingers, or will when it gets to the end of its list.
#[derive(Clone, Copy)]
pub struct Listener {
    pub function: Function,
    pub grid: Grid,
    ticket: u32,
    lists: u32,
}

/// What has become of a list that was posted.
pub enum Fate {
    Unknown,
    Done,
    /// It must be launched after all, on this kernel's function and grid.
    Missed(Listener),
}

pub struct Linger {
    /// The slots, and then the ticket of the last kernel to close.
    mailbox: Allocation,
    listener: Option<Listener>,
    /// The kernel to which a list has been posted, and the count that the list ends with.
    posted: Option<(Listener, u64)>,
    /// Chances to pass over now, and after the next miss.
    skips: [u32; 2],
}

impl Linger {
    pub fn new(gpu: &std::sync::Arc<Gpu>) -> Result<Self> {
        let linger =
            Self { mailbox: gpu.allocate(Memory::Host, 8 * (SLOTS + 1))?, listener: None, posted: None, skips: [0; 2] };
        linger.words().iter().for_each(|word| word.store(0, Ordering::Relaxed));
        Ok(linger)
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mailbox is this many aligned words, which host and device load and store whole.
        unsafe { std::slice::from_raw_parts(self.mailbox.ptr().cast(), SLOTS + 1) }
    }

    fn has_closed(&self, listener: &Listener) -> bool {
        self.words()[SLOTS].load(Ordering::Acquire) == listener.ticket.into()
    }

    fn fill(&self, listener: &Listener, list: &[u64]) {
        let halves = list.iter().flat_map(|&word| [word as u32, (word >> 32) as u32]);
        for (slot, half) in self.words().iter().zip(halves) {
            slot.store(u64::from(listener.ticket) << 32 | u64::from(half), Ordering::Release);
        }
    }

    fn miss(&mut self) {
        self.skips = [self.skips[1], MOST_SKIPPED.min(2 * self.skips[1] + 1)];
    }

    /// Tells a kernel that lingers to end, since something else is to go on the stream.
    #[inline]
    pub fn dismiss(&mut self) {
        if let Some(listener) = self.listener.take() {
            self.fill(&listener, &[0; CAPACITIES[0]]);
            self.miss();
        }
    }

    /// For a short list on an idle stream: the kernel that it can be posted to, if there is one, and
    /// where its own kernel should linger, if it should, under `ticket`.
    pub fn offer(&mut self, function: Function, grid: Grid, ticket: u32) -> (Option<Listener>, Option<Lingering>) {
        let fits =
            |listener: &Listener| (listener.function, listener.grid) == (function, grid) && !self.has_closed(listener);
        let taker = self.listener.filter(fits);
        if taker.is_none() {
            self.dismiss();
        }
        let lists = taker.map_or(0, |taker| taker.lists + 1);
        let stays = lists < MOST_LISTS && (taker.is_some() || self.skips[0] == 0);
        self.skips[0] = self.skips[0].saturating_sub(1);
        self.listener = stays.then_some(Listener { function, grid, ticket, lists });
        (taker, stays.then(|| Lingering { mailbox: self.mailbox.ptr(), ticket }))
    }

    /// Posts a list that ends by setting the flag to `count`.
    pub fn post(&mut self, taker: Listener, list: &[u64], count: u64) {
        self.fill(&taker, list);
        self.posted = Some((taker, count));
    }

    #[inline]
    pub fn has_posted(&self) -> bool {
        self.posted.is_some()
    }

    /// The fate of the list that was posted last, given the flag.
    #[inline]
    pub fn fate(&mut self, flagged: u64) -> Fate {
        let fate = match self.posted {
            None => return Fate::Done,
            Some((_, count)) if flagged >= count => {
                self.skips = [0; 2];
                Fate::Done
            }
            Some((taker, _)) if self.has_closed(&taker) => {
                self.miss();
                Fate::Missed(taker)
            }
            Some(_) => return Fate::Unknown,
        };
        self.posted = None;
        fate
    }

    /// Forgets every kernel, after the stream has failed.
    pub fn reset(&mut self) {
        (self.listener, self.posted) = (None, None);
    }
}
