//! A driver stream that counts its work, and tells how much of it has finished.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Gpu;
use super::driver::{self, Event};
use super::timer::Timer;
use crate::device::{Allocation, Copier};
use crate::model::{Memory, Result, Span};

/// How often a flag is looked for before an event backs it up: a kernel that dies sets none.
const FLAG_POLLS: u32 = 2000;

pub struct Stream {
    pub gpu: Arc<Gpu>,
    pub handle: driver::Stream,
    /// What stream tasks keep for this stream, such as a library's handle. It is lent to each of them.
    pub kept: RefCell<Vec<Box<dyn Any + Send>>>,
    /// There is one if instructions are reported.
    pub timer: Option<Box<Timer>>,
    /// Recorded events, each with the count of work that it follows.
    marks: VecDeque<(Event, u64)>,
    spare: Vec<Event>,
    marked: u64,
    finished: u64,
    /// A word of host memory, in which a kernel can store a count sooner than an event would tell.
    flag: Allocation,
    /// The last count that a kernel is to store there, and how often it has been looked for since.
    promised: (u64, u32),
}

/// The same bytes as `span`, in as few planes as there can be. A column of planes becomes one plane.
fn flattened(spans: [Span; 2]) -> [Span; 2] {
    let [planes, rows, bytes] = spans[0].extent;
    if spans.iter().all(Span::is_contiguous) {
        spans.map(|span| Span::linear(span.ptr, span.bytes()))
    } else if spans.iter().all(|span| rows == 1 || span.pitch[1] == bytes) {
        spans.map(|span| Span { extent: [1, planes, rows * bytes], pitch: [0, span.pitch[0]], ..span })
    } else if spans.iter().all(|span| span.pitch[0] == rows * span.pitch[1]) {
        spans.map(|span| Span { extent: [1, planes * rows, bytes], ..span })
    } else {
        spans
    }
}

fn plane(span: &Span, index: usize) -> (*mut u8, usize) {
    (span.ptr.wrapping_add(index * span.pitch[0]), span.pitch[1])
}

impl Stream {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        gpu.make_current()?;
        let flag = gpu.allocate(Memory::Host, size_of::<u64>())?;
        // SAFETY: the block is new, and holds a word.
        unsafe { flag.ptr().cast::<u64>().write(0) };
        let handle = gpu.driver.create_stream()?;
        Ok(Self {
            gpu: gpu.clone(),
            handle,
            kept: RefCell::default(),
            timer: Timer::new(gpu, handle),
            marks: VecDeque::new(),
            spare: Vec::new(),
            marked: 0,
            finished: 0,
            flag,
            promised: (0, 0),
        })
    }

    /// # Safety
    /// The spans have one extent, and stay valid and free of races until the stream has passed the copy.
    pub unsafe fn copy(&self, to: Span, from: Span) -> Result<()> {
        let [to, from] = flattened([to, from]);
        let [planes, rows, bytes] = to.extent;
        // SAFETY: the caller's promise.
        (0..planes)
            .try_for_each(|p| unsafe { self.gpu.driver.copy(self.handle, plane(&to, p), plane(&from, p), rows, bytes) })
    }

    /// # Safety
    /// As for `copy`; and the span is in device memory.
    pub unsafe fn zero(&self, span: Span) -> Result<()> {
        let [span, _] = flattened([span; 2]);
        let [planes, rows, bytes] = span.extent;
        // SAFETY: the caller's promise.
        (0..planes).try_for_each(|p| unsafe { self.gpu.driver.zero(self.handle, plane(&span, p), rows, bytes) })
    }

    /// Has `reached` get to `count` once all that is now on the stream has run.
    #[inline]
    pub fn mark(&mut self, count: u64) -> Result<()> {
        if count > self.marked.max(self.promised.0).max(self.finished) { self.record(count) } else { Ok(()) }
    }

    fn record(&mut self, count: u64) -> Result<()> {
        self.gpu.make_current()?;
        let event = self.spare.pop().map_or_else(|| self.gpu.driver.create_event(), Ok)?;
        self.gpu.driver.record(event, self.handle).inspect_err(|_| self.spare.push(event))?;
        self.marks.push_back((event, count));
        self.marked = count;
        Ok(())
    }

    /// Tells the timer something, if there is one.
    #[inline]
    pub fn time(&mut self, tell: impl FnOnce(&mut Timer)) {
        self.timer.as_deref_mut().map(tell).unwrap_or_default()
    }

    pub fn is_timed(&self) -> bool {
        self.timer.is_some()
    }

    /// For a caller that polls for what a kernel is to do: fails, before long, if the context is lost.
    pub fn check_now_and_then(&mut self) -> Result<()> {
        self.promised.1 = self.promised.1.wrapping_add(1);
        if !self.promised.1.is_multiple_of(FLAG_POLLS) {
            return Ok(());
        }
        self.gpu.make_current()?;
        let (driver, event) = (self.gpu.driver, self.spare.pop().map_or_else(|| self.gpu.driver.create_event(), Ok)?);
        self.spare.push(event);
        driver.record(event, self.handle).and_then(|()| driver.is_reached(event)).map(drop)
    }

    pub fn flag(&self) -> *mut u64 {
        self.flag.ptr().cast()
    }

    /// Notes that the last kernel on the stream ends by storing `count` in the flag.
    pub fn expect_flag(&mut self, count: u64) {
        self.promised = (count, 0);
    }

    /// The highest count that is known to be reached without asking the driver.
    #[inline]
    pub fn flagged(&mut self) -> u64 {
        // SAFETY: the flag is an aligned word that lives as long as the stream, and is only stored whole.
        self.finished = self.finished.max(unsafe { AtomicU64::from_ptr(self.flag()) }.load(Ordering::Acquire));
        self.finished
    }

    /// The highest count that the stream has reached.
    #[inline]
    pub fn reached(&mut self) -> Result<u64> {
        if self.flagged().max(self.marked) < self.promised.0 {
            self.promised.1 += 1;
            if self.promised.1 >= FLAG_POLLS {
                self.record(self.promised.0)?;
            }
        }
        while let Some(&(event, count)) = self.marks.front() {
            if count > self.finished && !self.gpu.make_current().and_then(|()| self.gpu.driver.is_reached(event))? {
                break;
            }
            self.marks.pop_front();
            self.spare.push(event);
            self.finished = self.finished.max(count);
        }
        Ok(self.finished)
    }

    /// After a failure: waits until the stream touches no memory, and counts `count` as finished.
    pub fn abandon(&mut self, count: u64) {
        // If this fails too, the context is lost, and runs nothing.
        let _ = self.gpu.make_current().and_then(|()| self.gpu.driver.synchronize(self.handle));
        self.spare.extend(self.marks.drain(..).map(|(event, _)| event));
        (self.marked, self.finished) = (count, count);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.abandon(0);
        self.timer = None;
        self.kept.get_mut().clear();
        // SAFETY: the stream is empty, and neither it nor its events are used again.
        unsafe {
            self.spare.iter().for_each(|&event| self.gpu.driver.destroy_event(event));
            self.gpu.driver.destroy_stream(self.handle);
        }
    }
}

impl Copier for Stream {
    unsafe fn start(&mut self, to: Span, from: Span) -> Result<u64> {
        self.gpu.make_current()?;
        // SAFETY: the caller's promise.
        unsafe { self.copy(to, from) }?;
        self.mark(self.marked + 1)?;
        Ok(self.marked)
    }

    fn finished(&mut self) -> Result<u64> {
        self.reached()
    }
}
