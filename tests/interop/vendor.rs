//! Memory and streams that the vendor's own calls made.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::mpsc;

use syclet::prelude::*;
use syclet::{DeviceKind, Result};

use crate::bump;
use crate::support::{assert_fails, gpu, with_deadline};

/// Makes the call of the device's vendor, which must succeed.
macro_rules! call {
    ($kind:expr, $cuda:ident $cuda_arguments:tt, $hip:ident $hip_arguments:tt) => {{
        let status = match $kind {
            #[cfg(feature = "cuda")]
            DeviceKind::Cuda => cudarc::driver::sys::$cuda $cuda_arguments as u32,
            #[cfg(feature = "hip")]
            DeviceKind::Hip => hip_sys::hiprt::$hip $hip_arguments as u32,
            _ => unreachable!("it is a GPU"),
        };
        assert_eq!(status, 0, stringify!($cuda));
    }};
}

const BYTES: usize = 16 << 20;

/// Another library's memory and stream. Its methods need the device current.
struct Foreign {
    kind: DeviceKind,
    memory: *mut c_void,
    stream: *mut c_void,
    /// Hangs up when this is dropped.
    _alive: mpsc::Sender<()>,
}

// SAFETY: any thread may use the vendor's handles.
unsafe impl Send for Foreign {}
// SAFETY: as above.
unsafe impl Sync for Foreign {}

impl Foreign {
    /// Starts to fill new memory with each byte in turn up to `last`, which takes a while.
    fn filling(kind: DeviceKind, last: u8, _alive: mpsc::Sender<()>) -> Self {
        let (mut memory, mut stream) = (null_mut::<c_void>(), null_mut::<c_void>());
        let (new_memory, new_stream) = (&raw mut memory, &raw mut stream);
        // SAFETY: the first two calls each store a handle, and the others stay inside that memory.
        unsafe {
            call!(kind, cuMemAlloc_v2(new_memory.cast(), BYTES), hipMalloc(new_memory, BYTES));
            call!(kind, cuStreamCreate(new_stream.cast(), 1), hipStreamCreateWithFlags(new_stream.cast(), 1));
            for byte in 0..=last {
                call!(
                    kind,
                    cuMemsetD8Async(memory as _, byte, BYTES, stream.cast()),
                    hipMemsetAsync(memory, byte.into(), BYTES, stream.cast())
                );
            }
        }
        Self { kind, memory, stream, _alive }
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        // SAFETY: neither is used again.
        unsafe {
            call!(self.kind, cuMemFree_v2(self.memory as _), hipFree(self.memory));
            call!(self.kind, cuStreamDestroy_v2(self.stream.cast()), hipStreamDestroy(self.stream.cast()));
        }
    }
}

#[test]
fn commands_wait_for_what_a_foreign_stream_writes_to_adopted_memory() -> Result<()> {
    let Some(device) = gpu() else { return Ok(()) };
    let (queue, kind) = (Queue::on(&device)?, device.kind());
    // The first round loads the kernel, which can itself wait for every stream.
    for last in [1, 200] {
        let ((alive, dropped), (sender, made)) = (mpsc::channel(), mpsc::channel());
        queue.submit(|h| {
            h.native_task(move |_| {
                sender.send(Foreign::filling(kind, last, alive.clone())).map_err(syclet::Error::other)
            })
        })?;
        let foreign = made.recv().unwrap();
        let stream = if kind == DeviceKind::Cuda { Native::Cuda } else { Native::Hip }(foreign.stream);
        // SAFETY: the owner keeps the memory and the stream, whose work the first command waits for.
        let buffer = unsafe {
            let buffer = Buffer::<u64>::adopt(&queue, foreign.memory.cast(), BYTES / 8, foreign)?;
            queue.wait_for_stream(stream, &buffer).map(|_| buffer)?
        };
        bump(&queue, &buffer.slice(..4))?;
        let expected = u64::from_ne_bytes([last; 8]).wrapping_mul(2) + 1;
        assert_eq!(with_deadline(|| buffer.slice(..4).to_vec())?, [expected; 4]);
        // A thread that never used the device may drop the owner.
        std::thread::spawn(move || drop(buffer)).join().unwrap();
        with_deadline(|| queue.wait().map(|()| dropped.recv()))?.unwrap_err();
    }
    Ok(())
}

#[test]
fn a_stream_of_another_kind_of_device_or_in_a_recording_is_refused() -> Result<()> {
    let (queue, buffer) = (Queue::on(&Device::cpu())?, Buffer::from([1]));
    // SAFETY: the first two are refused, and the CPU needs no stream.
    unsafe {
        assert_fails(queue.wait_for_stream(Native::Cuda(null_mut()), &buffer), &["Cuda", "cannot belong to cpu"]);
        assert_fails(queue.record(|q| q.wait_for_stream(Native::Cpu, &buffer)), &["recording"]);
        queue.wait_for_stream(Native::Cpu, &buffer)?.wait()
    }
}
