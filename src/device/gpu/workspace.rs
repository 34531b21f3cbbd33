//! The memory that one stream's kernels need beside their bindings.

use super::linger::Linger;
use super::stream::Stream;
use crate::device::Allocation;
use crate::kernel::batch::Control;
use crate::kernel::{self, Fault, Launch};
use crate::model::{Binding, Memory, Result, Span};

/// The most instructions on a stream. It is below the depth at which a driver's launch blocks.
pub const IN_FLIGHT: usize = 512;
const RECORD_BYTES: usize = 64;
/// Device words: the kernels' counters, the batch kernel's, then the claims.
const BATCH_COUNTERS: usize = 256;
const CLAIMS: usize = BATCH_COUNTERS + Control::WORDS;

pub struct Workspace {
    /// A fault record for each instruction in flight, in host memory.
    records: Allocation,
    words: Allocation,
    /// Kernels use the last. Earlier ones may still be in use, and are at most as large in all.
    scratch: Vec<(Allocation, usize)>,
    multiprocessors: u32,
    pub linger: Linger,
}

impl Workspace {
    /// The least that `scratch` gives.
    pub const SCRATCH_BYTES: usize = 1 << 20;

    pub fn new(stream: &Stream) -> Result<Self> {
        let records = stream.gpu.allocate(Memory::Host, IN_FLIGHT * RECORD_BYTES)?;
        let words = stream.gpu.allocate(Memory::Device, 4 * (CLAIMS + IN_FLIGHT))?;
        // SAFETY: both are new and of these lengths, and kernels that use them come later on the stream.
        unsafe {
            records.ptr().write_bytes(0, IN_FLIGHT * RECORD_BYTES);
            stream.zero(Span::linear(words.ptr(), 4 * (CLAIMS + IN_FLIGHT)))?;
        }
        Ok(Self {
            records,
            words,
            scratch: Vec::new(),
            linger: Linger::new(&stream.gpu)?,
            multiprocessors: stream.gpu.properties.multiprocessors,
        })
    }

    /// At least `bytes` of device memory, which the next launch has to itself.
    #[inline]
    pub fn scratch(&mut self, stream: &Stream, bytes: usize) -> Result<*mut u8> {
        if self.scratch.last().is_none_or(|(_, size)| *size < bytes) {
            let size = bytes.next_power_of_two().max(Self::SCRATCH_BYTES);
            self.scratch.push((stream.gpu.allocate(Memory::Device, size)?, size));
        }
        Ok(self.scratch[self.scratch.len() - 1].0.ptr())
    }

    /// What the stream's instruction `number` is given.
    #[inline]
    pub fn lend(&self, number: u64, scratch: *mut u8) -> kernel::Gpu {
        let counters = self.words.ptr().cast::<u32>();
        kernel::Gpu {
            multiprocessors: self.multiprocessors,
            scratch,
            counters,
            fault_claim: counters.wrapping_add(CLAIMS + number as usize % IN_FLIGHT),
            fault_record: self.record(number),
            ticket: (number / IN_FLIGHT as u64) as u32 | 1 << 31,
        }
    }

    pub fn control(&self, stream: &Stream) -> Control {
        Control { counters: self.words.ptr().cast::<u32>().wrapping_add(BATCH_COUNTERS), flag: stream.flag() }
    }

    /// The fault of instruction `number`, if it had one. The record is left clear.
    ///
    /// # Safety
    /// The stream has passed the instruction, which is this launch with these bindings.
    #[inline]
    pub unsafe fn take_fault(&self, number: u64, launch: &Launch, bindings: &[Binding]) -> Option<Fault> {
        let record = self.record(number);
        // SAFETY: the caller's promise; only that instruction writes this record.
        unsafe {
            (record.cast::<u64>().read_volatile() != 0).then(|| {
                let fault = launch.decode_fault(record, bindings);
                record.write_bytes(0, RECORD_BYTES);
                fault
            })
        }
    }

    #[inline]
    fn record(&self, number: u64) -> *mut u8 {
        self.records.ptr().wrapping_add(number as usize % IN_FLIGHT * RECORD_BYTES)
    }
}
