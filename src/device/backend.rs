//! What the executor and the transports ask of a device.

use std::any::Any;

use crate::model::{Result, Span};

/// Memory that is given back when this is dropped. Dropping never waits for a device.
pub struct Allocation {
    ptr: *mut u8,
    _owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the pointer is only an address, and its owner is `Send`.
unsafe impl Send for Allocation {}
// SAFETY: as above, and the owner is `Sync`.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Memory at `ptr` that stays valid until `owner` is dropped.
    pub fn new(ptr: *mut u8, owner: impl Any + Send + Sync) -> Self {
        Self { ptr, _owner: Box::new(owner) }
    }

    pub fn ptr(&self) -> *mut u8 {
        self.ptr
    }
}

/// An in-order queue of copies to, from and within one device. Dropping it waits for them.
pub trait Copier: Send {
    /// Starts a copy between spans of one extent, and returns how many have been started.
    ///
    /// # Safety
    /// Both spans stay valid, and free of races, until `finished` reaches the returned count.
    unsafe fn start(&mut self, to: Span, from: Span) -> Result<u64>;

    /// How many copies have finished. Never blocks.
    fn finished(&mut self) -> Result<u64>;
}
