//! What all views of one buffer share: its shape, its name and its memory.
//!
//! The planner holds it while any instruction on it is pending, so memory outlives the last use of it.

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam::queue::SegQueue;
use parking_lot::Mutex;

use super::Label;
use crate::model::{BufferId, Memory, Mode, Region, Space};

/// How buffers tell their rank that they are gone, without taking its lock.
#[derive(Default)]
pub struct Departures {
    pub(super) released: SegQueue<BufferId>,
    /// Bytes of buffers that only pending commands still hold.
    pub(super) orphaned_bytes: AtomicUsize,
}

/// The rank that a buffer belongs to, from its first use on.
pub struct Home {
    /// The rank's executor.
    pub rank: Arc<dyn Any + Send + Sync>,
    pub id: BufferId,
    pub(super) departures: Arc<Departures>,
}

/// A user's vector, until the first use makes it the copy on the host.
pub struct Contents {
    pub address: usize,
    pub owner: Box<dyn Any + Send + Sync>,
}

pub struct Storage {
    pub home: OnceLock<Home>,
    pub extent: [usize; 3],
    pub dimensions: usize,
    /// Bytes in an element.
    pub size: usize,
    pub memory: Memory,
    /// Tells buffers apart, in the order of their making.
    pub number: u64,
    pub location: &'static Location<'static>,
    pub name: Mutex<Option<String>>,
    pub contents: Mutex<Option<Contents>>,
    /// Whatever keeps each copy's memory valid.
    pub allocations: Mutex<Vec<Box<dyn Any + Send + Sync>>>,
    /// The kind of GPU whose driver allocated any of that memory.
    pub vendor: OnceLock<&'static str>,
    /// Regions that an epoch of a window is using, and whether there are any.
    pub claims: Mutex<slab::Slab<(Region, Mode, Label)>>,
    pub is_claimed: AtomicBool,
    /// How many views the user holds.
    views: AtomicUsize,
    orphaned_bytes: AtomicUsize,
}

impl Storage {
    /// Storage with one view and no memory yet.
    #[track_caller]
    pub fn new(extent: [usize; 3], dimensions: usize, size: usize, memory: Memory) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            home: OnceLock::new(),
            extent,
            dimensions,
            size,
            memory,
            number: MADE.fetch_add(1, Ordering::Relaxed),
            location: Location::caller(),
            name: Mutex::default(),
            contents: Mutex::default(),
            allocations: Mutex::default(),
            vendor: OnceLock::new(),
            claims: Mutex::default(),
            is_claimed: AtomicBool::new(false),
            views: AtomicUsize::new(1),
            orphaned_bytes: AtomicUsize::new(0),
        }
    }

    /// Adopts the `Vec` in `owner`, whose elements start at `ptr`, as the first contents.
    pub fn with_contents(self, ptr: *mut u8, owner: Box<dyn Any + Send + Sync>) -> Self {
        *self.contents.lock() = Some(Contents { address: ptr.expose_provenance(), owner });
        self
    }

    /// Bytes in one copy, or `None` if no address space has that many.
    pub fn bytes(&self) -> Option<usize> {
        self.extent.iter().try_fold(self.size, |bytes, &n| bytes.checked_mul(n)).filter(|&n| n <= isize::MAX as usize)
    }

    /// Elements between planes, and between rows.
    #[inline]
    pub fn stride(&self) -> [usize; 2] {
        [self.extent[1].wrapping_mul(self.extent[2]), self.extent[2]]
    }

    /// Which copy serves a command in `space`. A buffer in host or managed memory has only the one.
    #[inline(always)]
    pub fn space_for(&self, space: Space) -> Space {
        if self.memory == Memory::Device { space } else { Space::HOST }
    }

    /// Whether no other view, and no open group, can lead to another command on it.
    pub fn has_one_view(self: &Arc<Self>) -> bool {
        self.views.load(Ordering::Acquire) == 1 && !super::borrows::is_borrowed(self)
    }

    pub fn add_view(&self) {
        self.views.fetch_add(1, Ordering::Relaxed);
    }

    pub fn remove_view(self: &Arc<Self>) {
        if self.views.fetch_sub(1, Ordering::AcqRel) != 1 {
            return;
        }
        super::borrows::bequeath_to_borrowers(self);
        self.count_if_orphaned();
    }

    /// Counts its memory among that which only pending commands hold, if the user has no view left.
    pub fn count_if_orphaned(&self) {
        if let Some(home) = self.home.get().filter(|_| self.views.load(Ordering::Acquire) == 0) {
            let bytes = self.bytes().unwrap_or(0) * self.allocations.lock().len();
            let counted = self.orphaned_bytes.fetch_max(bytes, Ordering::Relaxed);
            home.departures.orphaned_bytes.fetch_add(bytes.saturating_sub(counted), Ordering::Relaxed);
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.allocations.get_mut().clear();
        if let Some(Home { id, departures, .. }) = self.home.get() {
            departures.orphaned_bytes.fetch_sub(*self.orphaned_bytes.get_mut(), Ordering::Release);
            departures.released.push(*id);
        }
    }
}

/// `buffer "grid"`, or `the buffer made at src/main.rs:7`.
impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.name.lock() {
            Some(name) => write!(f, "buffer {name:?}"),
            None => write!(f, "the buffer made at {}:{}", self.location.file(), self.location.line()),
        }
    }
}
