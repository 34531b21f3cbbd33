//! What the executor and the transports ask of a device.

use std::any::Any;

use super::Engine;
use crate::kernel::Launch;
use crate::model::{Binding, Memory, Result, Span};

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

/// The kinds of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceKind {
    /// The host's cores, working in host memory.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
    /// An AMD GPU.
    Hip,
    /// A CPU device with a memory space of its own, for testing transfers and failures.
    Sim,
}

impl DeviceKind {
    /// Whether this is a CUDA or HIP device.
    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::Hip)
    }
}

/// What each kind of device provides.
pub trait Backend: Send + Sync {
    /// Memory whose contents are unspecified. Every device can address `Host` and `Managed` memory
    /// that it allocated, and so can the host.
    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Allocation>;

    /// Makes copies to and from existing host memory asynchronous, until the result is dropped.
    ///
    /// # Safety
    /// The memory outlives the result, and no part of it is pinned already.
    unsafe fn pin(&self, ptr: *mut u8, _bytes: usize) -> Result<Allocation> {
        Ok(Allocation::new(ptr, ()))
    }

    /// Lets this thread call the vendor's libraries on the device.
    fn make_current(&self) -> Result<()> {
        Ok(())
    }

    fn copier(&self) -> Result<Box<dyn Copier>>;

    /// Whether it can start this kernel without compiling or loading anything, which could fail.
    fn is_ready_for(&self, _launch: &Launch, _bindings: &[Binding]) -> bool {
        true
    }

    /// Waits for the kernels that are being compiled in the background.
    fn finish_compiling(&self) {}

    /// A new in-order queue of instructions.
    fn engine(&self) -> Result<Box<dyn Engine>>;
}
