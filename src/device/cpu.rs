//! The CPU device. Its engine runs only tiny instructions; the executor's pool runs the rest.

use super::{Allocation, Backend, Copier, Engine, Role, Step, Tray, host_memory};
use crate::model::{Memory, Optimisations, Result, Span};

pub struct Cpu;

impl Backend for Cpu {
    fn allocate(&self, _: Memory, bytes: usize) -> Result<Allocation> {
        host_memory::allocate(bytes)
    }

    fn copier(&self) -> Result<Box<dyn Copier>> {
        Ok(Box::new(HostCopier(0)))
    }

    fn engine(&self) -> Result<Box<dyn Engine>> {
        Ok(Box::new(TinyEngine { deferring: false }))
    }
}

/// Copies at once, and counts.
struct HostCopier(u64);

impl Copier for HostCopier {
    unsafe fn start(&mut self, to: Span, from: Span) -> Result<u64> {
        // SAFETY: the caller's promise; the CPU's memory is the host's.
        unsafe { to.copy_from(&from) };
        self.0 += 1;
        Ok(self.0)
    }

    fn finished(&mut self) -> Result<u64> {
        Ok(self.0)
    }
}

/// Runs instructions one after another on whichever thread steps it. Each is too short to be worth
/// a hand-off, so a whole run of them shares one.
struct TinyEngine {
    /// The last submitter left its work to other threads.
    deferring: bool,
}

impl TinyEngine {
    /// The most instructions that run before their completion is published.
    const RUN: usize = 256;
}

impl Engine for TinyEngine {
    fn is_in_order(&self) -> bool {
        true
    }

    fn step(&mut self, role: Role, tray: &mut Tray) -> Step {
        let Some(first) = tray.ready.front() else { return Step::Idle };
        self.deferring = !first.optimisations.contains(Optimisations::INLINE);
        if self.deferring && role == Role::Submitter {
            return Step::Waiting;
        }
        while tray.finished.len() < Self::RUN
            && let Some(mut instruction) = tray.ready.pop_front()
        {
            let skipped = instruction.failure.is_some();
            // SAFETY: what it follows has finished, or ran before it here; it is in host memory.
            unsafe { instruction.run_here() };
            instruction.applied.set(Optimisations::BATCH, instruction.commands() > 1);
            let faulted = !skipped && instruction.failure.is_some();
            tray.finished.push(instruction);
            if faulted {
                break;
            }
        }
        if tray.ready.is_empty() { Step::Idle } else { Step::Progress }
    }

    fn patience(&self) -> usize {
        if self.deferring { usize::MAX } else { 0 }
    }
}
