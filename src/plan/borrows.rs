//! Keeps a command group's buffers alive until it is planned, without counting references.
//!
//! Two atomic updates for each accessor would be half the cost of a tiny command. So a thread only
//! lists what its open group uses, and whoever drops a buffer's last handle looks through the lists
//! and leaves a reference with each that names it. An entry is made while a handle is borrowed, which
//! happens before that handle's drop, so the last dropper cannot miss it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Storage;

/// How many buffers a list has room for. Any more are counted in the ordinary way.
const LISTED: usize = 16;

/// One thread's list.
#[derive(Default)]
#[repr(align(128))]
pub struct Borrows {
    len: AtomicUsize,
    addresses: [AtomicUsize; LISTED],
    has_bequests: AtomicBool,
    bequests: Mutex<Vec<Arc<Storage>>>,
}

static LISTS: Mutex<Vec<Weak<Borrows>>> = Mutex::new(Vec::new());

impl Borrows {
    /// A list for one thread to use.
    pub fn new() -> Arc<Self> {
        let (list, mut lists) = (Arc::<Self>::default(), LISTS.lock());
        lists.retain(|list| list.strong_count() > 0);
        lists.push(Arc::downgrade(&list));
        list
    }

    /// Keeps `storage`, on which the caller has borrowed a handle, alive until `clear`.
    #[inline(always)]
    pub fn add(&self, storage: &Arc<Storage>) {
        let len = self.len.load(Relaxed);
        match self.addresses.get(len) {
            Some(entry) => {
                entry.store(Arc::as_ptr(storage).addr(), Release);
                self.len.store(len + 1, Release);
            }
            None => self.bequeath(storage),
        }
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.len.store(0, Release);
        if self.has_bequests.load(Relaxed) {
            self.drop_bequests();
        }
    }

    fn names(&self, storage: &Arc<Storage>) -> bool {
        self.addresses[..self.len.load(Acquire)].iter().any(|entry| entry.load(Acquire) == Arc::as_ptr(storage).addr())
    }

    #[cold]
    fn bequeath(&self, storage: &Arc<Storage>) {
        let mut bequests = self.bequests.lock();
        bequests.push(storage.clone());
        self.has_bequests.store(true, Relaxed);
    }

    #[cold]
    fn drop_bequests(&self) {
        let mut bequests = self.bequests.lock();
        self.has_bequests.store(false, Relaxed);
        let taken = std::mem::take(&mut *bequests);
        drop(bequests);
        drop(taken);
    }
}

/// The lists that name `storage`, or hold a reference on it.
fn borrowers(storage: &Arc<Storage>) -> impl Iterator<Item = Arc<Borrows>> {
    // A list whose thread has just ended drops its bequests here, which must not be under the lock.
    let lists: SmallVec<[_; 8]> = LISTS.lock().iter().filter_map(Weak::upgrade).collect();
    let holds = |list: &Borrows| list.bequests.lock().iter().any(|left| Arc::ptr_eq(left, storage));
    lists.into_iter().filter(move |list| list.names(storage) || (list.has_bequests.load(Relaxed) && holds(list)))
}

/// Whether an open group has declared `storage`.
pub(super) fn is_borrowed(storage: &Arc<Storage>) -> bool {
    borrowers(storage).next().is_some()
}

/// Called by whoever is about to drop the last handle on `storage`.
pub(super) fn bequeath_to_borrowers(storage: &Arc<Storage>) {
    for list in borrowers(storage) {
        list.bequeath(storage);
        // If the group has ended meanwhile, its thread may not look again for a long time.
        fence(SeqCst);
        if !list.names(storage) {
            let mut bequests = list.bequests.lock();
            bequests.iter().rposition(|left| Arc::ptr_eq(left, storage)).inspect(|&index| drop(bequests.remove(index)));
        }
    }
}
