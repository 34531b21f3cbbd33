//! Sharing memory and streams with code that knows nothing of the graph.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::{Duration, Instant};

use super::{Buffer, Event, Queue, Task};
use crate::device::Mark;
use crate::model::{Element, Error, Index, Result};
use crate::plan::Native;
use crate::runtime::{Owner, take_adopted};

/// What the tasks of one stream keep: at most one value of each type.
type Kept = RefCell<Vec<Box<dyn Any + Send>>>;

/// Memory that was a buffer's, and that the runtime no longer touches. See [`Buffer::release`].
pub struct Released<T> {
    ptr: *mut T,
    owner: Owner,
}

// SAFETY: the pointer is only an address, and the owner is `Send`.
unsafe impl<T> Send for Released<T> {}
// SAFETY: as above, and the owner is `Sync`.
unsafe impl<T> Sync for Released<T> {}

impl<T> Released<T> {
    /// The first element, on the device. The memory is valid while this, or the owner in it, lives.
    pub fn ptr(&self) -> *mut T {
        self.ptr
    }

    /// The owner that [`Buffer::adopt`] was given.
    ///
    /// # Errors
    /// All of this, unchanged, if the memory was not adopted with an owner of type `O`.
    pub fn into_owner<O: Any>(self) -> Result<O, Self> {
        self.owner.downcast().map(|owner| *owner).map_err(|owner| Self { ptr: self.ptr, owner })
    }
}

impl<T> fmt::Debug for Released<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Released").field(&self.ptr).finish()
    }
}

impl<T: Element, I: Index> Buffer<T, I> {
    /// A buffer whose copy on the queue's device is the memory at `ptr`, with the values that it holds.
    /// Nothing is copied.
    ///
    /// `owner` is whatever keeps the memory valid, or `()`. It is dropped, on any thread and with the
    /// device current, after the last handle and the last command. [`Buffer::release`] gives it back.
    ///
    /// # Errors
    /// If `ptr` is null or misaligned, or no memory has that shape. `owner` is then dropped.
    ///
    /// # Safety
    /// `ptr` is the start of `shape` elements, row by row, in the device's memory. They stay valid
    /// until `owner` is dropped or released. Until then nothing else uses them, except work
    /// that is on a stream already, which the buffer's first command [waits for](Queue::wait_for_stream).
    #[track_caller]
    pub unsafe fn adopt(queue: &Queue, ptr: *mut T, shape: I, owner: impl Any + Send + Sync) -> Result<Self> {
        let buffer = Self::new(shape);
        if buffer.storage.bytes().is_none() {
            return Err(Error::usage(format_args!("cannot adopt {shape:?} elements: they fit in no memory")));
        }
        if !ptr.is_aligned() || (ptr.is_null() && !buffer.is_empty()) {
            return Err(Error::usage(format_args!("cannot adopt {ptr:p}: it is null, or misaligned for {}", T::TYPE)));
        }
        queue.state.adopt_memory(&buffer.storage, ptr.expose_provenance(), Box::new(owner));
        Ok(buffer)
    }

    /// Waits for the buffer's commands, brings its latest values to the queue's device, and hands over
    /// that memory: the adopted memory if there is any there, and else the runtime's own. This handle
    /// is left with no elements.
    ///
    /// # Errors
    /// If this is a slice, if anything else holds the buffer, or if its values were never computed.
    /// The buffer is then as it was.
    #[track_caller]
    pub fn release(&mut self, queue: &Queue) -> Result<Released<T>> {
        if !self.storage.has_one_view() || self.extent != self.storage.extent {
            return Err(Error::usage(format_args!(
                "cannot release {self:?}: that takes the whole buffer, with no other clone, slice, window, graph or accessor of it"
            )));
        }
        if queue.tape.is_some() {
            return Err(Error::usage("a recording cannot release a buffer"));
        }
        let ptr = Arc::new(AtomicPtr::default());
        let last_use = queue.submit(|h| {
            let (mut all, ptr) = (h.read_write(self), ptr.clone());
            let find = h.native_task(move |t| {
                ptr.store(t.ptr_mut(&mut all), Ordering::Release);
                Ok(())
            });
            find.named("release")
        });
        last_use?.wait()?;
        let whole = std::mem::replace(self, Self::new(I::from_axes([0; 3])));
        let owner = take_adopted(&whole.storage, queue.device()).unwrap_or_else(|| Box::new(whole));
        Ok(Released { ptr: ptr.load(Ordering::Acquire), owner })
    }
}

impl Queue {
    /// Has later commands on `buffer` wait until `stream` has run what it holds now, which may read and
    /// write the buffer's memory on this device. Nothing else waits, and nor does the caller.
    ///
    /// # Errors
    /// If the stream is another vendor's, or this queue is recording; and as for [`Queue::submit`].
    ///
    /// # Safety
    /// `stream` is a live stream of this queue's device, in its primary context.
    #[track_caller]
    pub unsafe fn wait_for_stream<T: Element, I: Index>(&self, stream: Native, buffer: &Buffer<T, I>) -> Result<Event> {
        if self.tape.is_some() {
            return Err(Error::usage("a recording cannot wait for a stream: wait before each launch"));
        }
        // SAFETY: the caller's promise.
        let mark = unsafe { Mark::new(self.device(), stream) }?;
        self.submit(|h| {
            let _in_use = h.read_write(buffer);
            h.native_task(move |_| mark.as_ref().map_or(Ok(()), wait_for)).named("wait_for_stream")
        })
    }
}

/// Waits on the host, since a wait on the queue's own stream would hold up unrelated commands too.
fn wait_for(mark: &Mark) -> Result<()> {
    /// A sleep lasts at least about this long.
    const NAP: Duration = Duration::from_micros(50);
    let start = Instant::now();
    while !mark.is_reached()? {
        match start.elapsed() {
            short if short < 4 * NAP => std::thread::yield_now(),
            long => std::thread::sleep((long / 32).min(20 * NAP)),
        }
    }
    Ok(())
}

impl Task<'_> {
    /// Calls `work` with this stream's `H`, such as a library's handle, which `make` makes on first use.
    ///
    /// The handle is dropped just before its stream, once that is idle, with the device current. Where
    /// there is no stream, each thread that runs stream tasks has a handle of its own.
    ///
    /// # Errors
    /// Those of `make` and `work`. If `make` fails, the next task tries again.
    ///
    /// # Panics
    /// In any task but a stream task.
    #[track_caller]
    pub fn with_handle<H: Any + Send, R>(
        &self,
        make: impl FnOnce(Native) -> Result<H>,
        work: impl FnOnce(&mut H) -> Result<R>,
    ) -> Result<R> {
        thread_local!(static OF_THREAD: Kept = const { RefCell::new(Vec::new()) });
        let stream = self.native();
        let lend = |kept: &Kept| {
            // The handle is out of the list while in use, so `make` and `work` can ask for others.
            let found = kept.borrow_mut().extract_if(.., |handle| handle.is::<H>()).next();
            let handle: Box<dyn Any + Send> = found.map_or_else(|| make(stream).map(|new| Box::new(new) as _), Ok)?;
            let mut handle = scopeguard::guard(handle, |handle| kept.borrow_mut().push(handle));
            work(handle.downcast_mut().expect("it was found by its type"))
        };
        match stream {
            Native::Cpu => OF_THREAD.with(lend),
            _ => lend(self.context().loan.and_then(<dyn Any>::downcast_ref).expect("a stream lends what it keeps")),
        }
    }
}
