//! Races our version of a case against the hand-written one, and compares what they computed.
//!
//! Invariant: both start from equal data in memory from one allocator, and run equally often.

use std::ffi::{CStr, c_char};
use std::time::Instant;

use libloading::Library;
use syclet::prelude::*;
use syclet::{DeviceKind, Error, Index, Released, Result};

use crate::by_hand::{Array, Arrays};

/// A sequence is fused or batched only once it has been seen to repeat.
const WARM_UPS: usize = 4;
const BLOCKS: usize = 7;
/// The seconds that a block of short runs lasts, and above which a run is repeated less.
const BLOCK_SECONDS: f64 = 0.01;
const LONG_SECONDS: f64 = 0.1;

pub const HEADING: &str = "case           size   unit        syclet    by hand   ratio   us a run";

/// What one run amounts to.
#[derive(Clone, Copy)]
pub enum Work {
    Bytes(usize),
    Flops(usize),
}

/// A hand-written version: its name in `programs.cu`, its code for the CPU, its size and its arrays.
pub struct ByHand<'a>(pub &'a str, pub fn(usize, &mut Arrays), pub usize, pub &'a [Array]);

/// An entry of `programs.cu`. It returns when the GPU has finished, with null or the text of an error.
type OnGpu = unsafe extern "C" fn(usize, *const Array) -> *const c_char;

/// A copy of a buffer on the device, for the hand-written version.
pub struct Twin<T, I>(Released<T>, I, usize);

impl<T: Element, I: Index> Twin<T, I> {
    pub fn array(&self) -> Array {
        Array { first: self.0.ptr().cast(), bytes: self.2 * size_of::<T>() }
    }
}

pub struct Bench<'a> {
    pub world: &'a World,
    pub queue: Queue,
    pub is_large: bool,
    /// `programs.cu`, if the device is a GPU.
    library: Option<Library>,
}

impl<'a> Bench<'a> {
    pub fn new(world: &'a World) -> Result<Self> {
        let queue = Queue::for_rank(world)?;
        let library = match (world.size(), queue.device().kind(), std::env::var_os("PROGRAMS_CU")) {
            (1, DeviceKind::Cpu, _) => None,
            // SAFETY: it is the build of `programs.cu`.
            (1, DeviceKind::Cuda, Some(path)) => Some(
                unsafe { Library::new(&*path) }
                    .map_err(|error| Error::other(format!("cannot load PROGRAMS_CU={}: {error:?}", path.display())))?,
            ),
            _ => return Err(Error::other("run one rank, on the CPU or on CUDA with PROGRAMS_CU set to programs.so")),
        };
        Ok(Self { world, queue, is_large: false, library })
    }

    pub fn either<T>(&self, small: T, large: T) -> T {
        if self.is_large { large } else { small }
    }

    /// 128 x 128 elements, or 256 MiB of them.
    pub fn len<T>(&self) -> usize {
        self.either(128 * 128, (256 << 20) / size_of::<T>())
    }

    pub fn twin<T: Element, I: Index>(&self, buffer: &Buffer<T, I>) -> Result<Twin<T, I>> {
        let mut copy = Buffer::new(buffer.shape());
        self.queue.submit(|h| h.copy(h.read(buffer), h.write(&copy)))?;
        Ok(Twin(copy.release(&self.queue)?, buffer.shape(), buffer.len()))
    }

    /// What the hand-written version has left in a twin.
    pub fn result<T: Element, I: Index>(&self, Twin(memory, shape, _): Twin<T, I>) -> Result<Buffer<T, I>> {
        // SAFETY: the memory was a buffer of this shape on this device, and its users have finished.
        unsafe { Buffer::adopt(&self.queue, memory.ptr(), shape, memory) }
    }

    fn words<T: Element, I: Index>(&self, twin: Twin<T, I>) -> Result<Buffer<u32>> {
        let Array { first, bytes } = twin.array();
        // SAFETY: as in `result`; and any bits are a `u32`.
        unsafe { Buffer::adopt(&self.queue, first.cast(), bytes / 4, twin.0) }
    }

    /// Fails unless both versions computed the same bits, and not only zeros.
    pub fn agree<T: Element, I: Index>(&self, ours: &Buffer<T, I>, theirs: Twin<T, I>) -> Result<()> {
        let (ours, theirs) = (self.words(self.twin(ours)?)?, self.words(theirs)?);
        let counts = Buffer::<[usize; 2]>::new(1);
        self.queue.submit(|h| {
            let (len, x, y, mut counts) = (ours.len(), h.read(&ours), h.read(&theirs), h.reduction(&counts, Sum));
            h.parallel_for(len, kernel!(move |i| counts.combine([usize::from(x[i] != y[i]), usize::from(x[i] != 0)])))
        })?;
        let [differing, nonzero] = counts.to_vec()?[0];
        let is_right = differing == 0 && nonzero > 0;
        if is_right { Ok(()) } else { Err(Error::other("wrong result: the two versions differ, or did nothing")) }
    }

    fn run_by_hand(&self, &ByHand(name, on_cpu, n, arrays): &ByHand) -> Result<f64> {
        // SAFETY: every entry has this type.
        let on_gpu = self.library.as_ref().map(|library| unsafe { library.get::<OnGpu>(name) });
        let (on_gpu, start) = (on_gpu.transpose().map_err(Error::other)?, Instant::now());
        // SAFETY: the arrays are distinct twins on the device, and the ones that the case's code expects.
        unsafe {
            match on_gpu.map(|entry| entry(n, arrays.as_ptr())) {
                None => on_cpu(n, &mut Arrays::new(arrays)),
                Some(error) if error.is_null() => {}
                Some(error) => return Err(Error::other(CStr::from_ptr(error).to_string_lossy())),
            }
        }
        Ok(start.elapsed().as_secs_f64())
    }

    /// Times both versions by turns and prints their rates. Returns how often each has run.
    pub fn race<R>(&self, work: Work, by_hand: ByHand, mut ours: impl FnMut(&Queue) -> Result<R>) -> Result<usize> {
        let mut run_ours = || {
            let start = Instant::now();
            ours(&self.queue)?;
            self.queue.wait().map(|()| start.elapsed().as_secs_f64())
        };
        let (mut runs, mut seconds) = (0, 0.0);
        while runs < WARM_UPS && (runs < 2 || seconds < LONG_SECONDS) {
            run_ours()?;
            self.queue.device().finish_compiling();
            (runs, seconds) = (runs + 1, self.run_by_hand(&by_hand)?);
        }
        let blocks = if seconds < LONG_SECONDS { BLOCKS } else { 3 };
        let length = ((BLOCK_SECONDS / seconds) as usize).clamp(1, 200);
        let median = |run: &mut dyn FnMut() -> Result<f64>| {
            let mut times = (0..length).map(|_| run()).collect::<Result<Vec<_>>>()?;
            Result::<f64>::Ok(*times.select_nth_unstable_by(length / 2, f64::total_cmp).1)
        };
        let [mut our_best, mut their_best] = [f64::INFINITY; 2];
        for _ in 0..blocks {
            our_best = our_best.min(median(&mut run_ours)?);
            self.queue.device().finish_compiling();
            their_best = their_best.min(median(&mut || self.run_by_hand(&by_hand))?);
        }

        let (unit, amount) = match work {
            Work::Bytes(bytes) => ("GB/s", bytes as f64 / 1e9),
            Work::Flops(flops) => ("GFLOP/s", flops as f64 / 1e9),
        };
        let (name, size, ratio) = (by_hand.0, self.either("small", "large"), their_best / our_best);
        let (ours, theirs, micros) = (amount / our_best, amount / their_best, 1e6 * our_best);
        println!("{name:14} {size}  {unit:7} {ours:10.2} {theirs:10.2} {ratio:7.2} {micros:10.1}");
        Ok(runs + blocks * length)
    }
}
