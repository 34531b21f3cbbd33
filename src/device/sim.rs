//! A CPU device that behaves as a GPU does: it has its own memory, of a limited size, and runs its
//! queues on other threads, after seeded delays. It can be told to fail.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Allocation, Backend, Copier, Engine, Role, Step, Tray, host_memory};
use crate::kernel::Launch;
use crate::model::{Binding, Error, ErrorKind, Memory, Result, Span};
use crate::plan::Work;

/// The settings of a simulated device. See [`Device::sim`](super::Device::sim).
#[derive(Clone, Debug)]
pub struct Sim {
    /// How much memory it has.
    pub memory_bytes: usize,
    /// The longest delay before an instruction. Most instructions have none.
    pub delay: Duration,
    /// Picks the delays.
    pub seed: u64,
    /// Makes one operation fail: the one of this sort that so many others come before.
    pub fault: Option<(SimFault, u64)>,
}

impl Default for Sim {
    /// 16 GiB of memory, no delay and no fault.
    fn default() -> Self {
        Self { memory_bytes: 16 << 30, delay: Duration::ZERO, seed: 0, fault: None }
    }
}

/// The operations that a simulated device can be told to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SimFault {
    /// Allocating device memory.
    Allocation,
    /// Copying to or from the device.
    Transfer,
    /// Starting a kernel.
    Launch,
}

struct State {
    settings: Sim,
    used_bytes: AtomicUsize,
    /// Operations so far of the sort that is to fail.
    attempts: AtomicU64,
    random: Mutex<fastrand::Rng>,
}

#[derive(Clone)]
pub struct SimDevice(Arc<State>);

impl SimDevice {
    pub fn new(settings: Sim) -> Self {
        let random = Mutex::new(fastrand::Rng::with_seed(settings.seed));
        Self(Arc::new(State { settings, used_bytes: AtomicUsize::new(0), attempts: AtomicU64::new(0), random }))
    }

    fn attempt(&self, operation: SimFault) -> Result<()> {
        match self.0.settings.fault {
            Some((sort, nth)) if sort == operation && self.0.attempts.fetch_add(1, Ordering::Relaxed) == nth => {
                Err(Error::device(format_args!("injected fault: {operation:?} {nth} of the simulated device")))
            }
            _ => Ok(()),
        }
    }

    fn delay(&self) {
        let longest = self.0.settings.delay;
        let share = 4.0 * self.0.random.lock().f64() - 3.0;
        if !longest.is_zero() && share > 0.0 {
            std::thread::sleep(longest.mul_f64(share));
        }
    }
}

/// Counts against the device's memory until it is dropped.
struct Charge(SimDevice, usize);

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.0.used_bytes.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl Backend for SimDevice {
    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Allocation> {
        if memory != Memory::Device {
            return host_memory::allocate(bytes);
        }
        self.attempt(SimFault::Allocation)?;
        let limit = self.0.settings.memory_bytes;
        let add = |used: usize| used.checked_add(bytes).filter(|&total| total <= limit);
        if let Err(used) = self.0.used_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add) {
            let message = format_args!("{bytes} bytes wanted, {} free", limit - used);
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let charge = Charge(self.clone(), bytes);
        let block = host_memory::allocate(bytes)?;
        // A GPU's new memory is not zeros either, and a missing transfer should show.
        // SAFETY: the block is new, and at least this long.
        unsafe { block.ptr().write_bytes(0xa5, bytes.min(1 << 20)) };
        Ok(Allocation::new(block.ptr(), (block, charge)))
    }

    /// Each kernel is to have its own delay, and its own chance to fail.
    fn is_ready_for(&self, _: &Launch, _: &[Binding]) -> bool {
        false
    }

    fn copier(&self) -> Result<Box<dyn Copier>> {
        Ok(Box::new(LateCopier { device: self.clone(), queued: VecDeque::new(), finished: 0 }))
    }

    fn engine(&self) -> Result<Box<dyn Engine>> {
        Ok(Box::new(self.clone()))
    }
}

impl Engine for SimDevice {
    fn is_in_order(&self) -> bool {
        true
    }

    fn step(&mut self, role: Role, tray: &mut Tray) -> Step {
        if role != Role::Worker && !tray.ready.is_empty() {
            return Step::NeedsWorker;
        }
        let Some(mut instruction) = tray.ready.pop_front() else { return Step::Idle };
        self.delay();
        let attempt = match instruction.work {
            Work::Kernel(_) => self.attempt(SimFault::Launch),
            Work::Transfer { .. } => self.attempt(SimFault::Transfer),
            _ => Ok(()),
        };
        match attempt {
            // SAFETY: what it follows has finished, or ran before it here; this memory is the host's.
            Ok(()) => unsafe { instruction.run_here() },
            Err(error) => instruction.fail(&error),
        }
        tray.finished.push(instruction);
        Step::Progress
    }
}

/// Makes each copy as late as it may: one for each time that it is asked what has finished.
struct LateCopier {
    device: SimDevice,
    queued: VecDeque<(Span, Span)>,
    finished: u64,
}

impl Copier for LateCopier {
    unsafe fn start(&mut self, to: Span, from: Span) -> Result<u64> {
        self.device.attempt(SimFault::Transfer)?;
        self.queued.push_back((to, from));
        Ok(self.finished + self.queued.len() as u64)
    }

    fn finished(&mut self) -> Result<u64> {
        if let Some((to, from)) = self.queued.pop_front() {
            // SAFETY: the promise made to `start`; this memory is the host's.
            unsafe { to.copy_from(&from) };
            self.finished += 1;
        }
        Ok(self.finished)
    }
}
