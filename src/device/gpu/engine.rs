//! Carries out a lane's instructions on one stream.
//!
//! An instruction counts as finished only when the stream has passed it and its fault record has been
//! read. So nothing off the lane ever sees what a faulting kernel wrote.

use std::collections::VecDeque;

use super::driver::Grid;
use super::kernels;
use super::stream::Stream;
use crate::device::{Allocation, DeviceKind, Engine, Role, Step, Tray};
use crate::kernel::{self, Launch};
use crate::model::{Binding, ErrorKind, Memory, Result, Span};
use crate::plan::{Instruction, Native, Work};

/// The most instructions on the stream. It is below the depth at which a driver's launch blocks.
const IN_FLIGHT: usize = 512;
const RECORD_BYTES: usize = 64;
const COUNTERS: usize = 256;
/// Operations above which an instruction gets an event of its own.
const LONG: u64 = 1 << 22;

/// The memory that kernels need beside their bindings.
struct Workspace {
    /// A fault record for each instruction in flight, in host memory.
    records: Allocation,
    /// The reductions' counters, and then a claim on each record, in device memory.
    words: Allocation,
    /// Each kernel uses the last. Earlier ones may still be in use, and are at most as large in all.
    scratch: Vec<(Allocation, usize)>,
}

pub struct GpuEngine {
    /// Dropped first, which waits for all that uses the other fields.
    stream: Stream,
    in_flight: VecDeque<Box<Instruction>>,
    issued: u64,
    workspace: Option<Workspace>,
    words: Vec<u64>,
}

impl GpuEngine {
    pub fn new(stream: Stream) -> Self {
        Self { stream, in_flight: VecDeque::new(), issued: 0, workspace: None, words: Vec::new() }
    }

    /// Whether issuing `instruction` could block, or run the user's code.
    fn needs_worker(&self, instruction: &Instruction) -> bool {
        match &instruction.work {
            _ if instruction.failure.is_some() => false,
            Work::Kernel(launch) => {
                self.stream.gpu.loaded(&kernels::key(launch, launch.variant(&instruction.bindings))).is_none()
            }
            Work::Task(_) | Work::Transfer { pageable: true } => true,
            Work::Nothing | Work::Transfer { .. } | Work::Zero => false,
        }
    }

    fn issue(&mut self, instruction: &mut Instruction) -> Result<()> {
        let (bindings, handle) = (&instruction.bindings, self.stream.handle.0);
        match &instruction.work {
            Work::Nothing => Ok(()),
            Work::Kernel(launch) => self.launch(launch, bindings),
            // SAFETY: what it follows has finished or is ahead on the stream, and it holds its buffers.
            Work::Transfer { .. } => unsafe { self.stream.copy(bindings[0].span(), bindings[1].span()) },
            // SAFETY: as above.
            Work::Zero => unsafe { self.stream.zero(bindings[0].span()) },
            Work::Task(_) => {
                let is_cuda = self.stream.gpu.kind == DeviceKind::Cuda;
                instruction.run_task(Some(if is_cuda { Native::Cuda(handle) } else { Native::Hip(handle) }), None);
                self.stream.gpu.make_current()
            }
        }
    }

    fn launch(&mut self, launch: &Launch, bindings: &[Binding]) -> Result<()> {
        let (gpu, variant) = (&self.stream.gpu, launch.variant(bindings));
        let function = gpu.loaded(&kernels::key(launch, variant)).unwrap_or_else(|| gpu.load(launch, variant))?;
        let workspace = match &mut self.workspace {
            Some(workspace) => workspace,
            empty => empty.insert(Workspace::new(&self.stream)?),
        };
        let slot = self.issued as usize % IN_FLIGHT;
        let context = kernel::Gpu {
            multiprocessors: gpu.properties.multiprocessors,
            scratch: workspace.scratch(&self.stream, launch.gpu_scratch_bytes(bindings))?,
            counters: workspace.words.ptr().cast(),
            fault_claim: workspace.words.ptr().cast::<u32>().wrapping_add(COUNTERS + slot),
            fault_record: workspace.record(self.issued),
            ticket: (self.issued / IN_FLIGHT as u64) as u32 | 1 << 31,
        };
        for phase in 0..launch.gpu_phases() {
            self.words.clear();
            let shape = launch.pack(variant, bindings, &context, phase, &mut self.words);
            let grid = Grid {
                blocks: shape.blocks,
                threads: shape.threads,
                shared_bytes: shape.shared_bytes,
                cooperative: false,
            };
            if !grid.blocks.contains(&0) {
                // SAFETY: the words are this kernel's parameter. What it follows has finished or is
                // ahead on the stream, and its instruction holds its buffers.
                unsafe { gpu.driver.launch(self.stream.handle, function, &grid, &[self.words.as_ptr().cast()]) }?;
            }
        }
        Ok(())
    }

    /// Hands back the instructions up to number `reached`.
    fn finish_up_to(&mut self, reached: u64, tray: &mut Tray) {
        for number in self.issued - self.in_flight.len() as u64..reached {
            let mut instruction = self.in_flight.pop_front().expect("it was counted");
            if let (Work::Kernel(launch), Some(workspace)) = (&instruction.work, &self.workspace) {
                let record = workspace.record(number);
                // SAFETY: the stream has passed the one kernel that writes this record.
                unsafe {
                    if record.cast::<u64>().read_volatile() != 0 {
                        let fault = launch.decode_fault(record, &instruction.bindings);
                        record.write_bytes(0, RECORD_BYTES);
                        instruction.fail(&instruction.explain(ErrorKind::Kernel, &fault));
                    }
                }
            }
            tray.finished.push(instruction);
        }
    }

    fn try_step(&mut self, role: Role, tray: &mut Tray) -> Result<Step> {
        self.stream.gpu.make_current()?;
        let before = self.issued;
        let mut step = Step::Waiting;
        while self.in_flight.len() < IN_FLIGHT
            && let Some(next) = tray.ready.front()
        {
            let slow = self.needs_worker(next);
            if slow && role != Role::Worker {
                step = Step::NeedsWorker;
                break;
            }
            // An event on either side keeps what waits for its neighbours from waiting for it too.
            let long = slow || next.cost().is_none_or(|cost| cost > LONG);
            if long {
                self.stream.mark(self.issued)?;
            }
            let mut instruction = tray.ready.pop_front().expect("it is at the front");
            let failed = instruction.failure.is_some();
            if !failed && let Err(error) = self.issue(&mut instruction) {
                instruction.fail(&error);
            }
            let stop = slow || instruction.failure.is_some() != failed;
            self.in_flight.push_back(instruction);
            self.issued += 1;
            if long || self.issued.is_multiple_of(IN_FLIGHT as u64 / 4) {
                self.stream.mark(self.issued)?;
            }
            if stop {
                break;
            }
        }
        if role != Role::Submitter || self.in_flight.len() > IN_FLIGHT / 2 {
            if role != Role::Submitter {
                self.stream.mark(self.issued)?;
            }
            let reached = self.stream.reached()?;
            self.finish_up_to(reached, tray);
        }
        Ok(match step {
            Step::NeedsWorker => step,
            _ if self.in_flight.is_empty() && tray.ready.is_empty() => Step::Idle,
            _ if self.issued > before => Step::Progress,
            _ => step,
        })
    }
}

impl Engine for GpuEngine {
    fn is_in_order(&self) -> bool {
        true
    }

    fn step(&mut self, role: Role, tray: &mut Tray) -> Step {
        if self.in_flight.is_empty() && tray.ready.is_empty() {
            return Step::Idle;
        }
        self.try_step(role, tray).unwrap_or_else(|error| {
            // The stream itself has failed, so nothing on it can be trusted.
            self.stream.abandon(self.issued);
            self.in_flight.iter_mut().chain(&mut tray.ready).for_each(|instruction| instruction.fail(&error));
            self.finish_up_to(self.issued, tray);
            tray.finished.extend(tray.ready.drain(..));
            Step::Idle
        })
    }
}

impl Workspace {
    fn new(stream: &Stream) -> Result<Self> {
        let records = stream.gpu.allocate(Memory::Host, IN_FLIGHT * RECORD_BYTES)?;
        let words = stream.gpu.allocate(Memory::Device, 4 * (COUNTERS + IN_FLIGHT))?;
        // SAFETY: both are new and of these lengths, and kernels that use them come later on the stream.
        unsafe {
            records.ptr().write_bytes(0, IN_FLIGHT * RECORD_BYTES);
            stream.zero(Span::linear(words.ptr(), 4 * (COUNTERS + IN_FLIGHT)))?;
        }
        Ok(Self { records, words, scratch: Vec::new() })
    }

    fn record(&self, number: u64) -> *mut u8 {
        self.records.ptr().wrapping_add(number as usize % IN_FLIGHT * RECORD_BYTES)
    }

    fn scratch(&mut self, stream: &Stream, bytes: usize) -> Result<*mut u8> {
        if self.scratch.last().is_none_or(|(_, size)| *size < bytes) {
            let size = bytes.next_power_of_two().max(1 << 20);
            self.scratch.push((stream.gpu.allocate(Memory::Device, size)?, size));
        }
        Ok(self.scratch[self.scratch.len() - 1].0.ptr())
    }
}
