//! A driver stream that counts its work, and tells how much of it has finished.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Gpu;
use super::driver::{self, Event};
use crate::device::Copier;
use crate::model::{Result, Span};

pub struct Stream {
    pub gpu: Arc<Gpu>,
    pub handle: driver::Stream,
    /// Recorded events, each with the count of work that it follows.
    marks: VecDeque<(Event, u64)>,
    spare: Vec<Event>,
    marked: u64,
    finished: u64,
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
        let handle = gpu.driver.create_stream()?;
        Ok(Self { gpu: gpu.clone(), handle, marks: VecDeque::new(), spare: Vec::new(), marked: 0, finished: 0 })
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

    /// Has `finished` reach `count` once all that is now on the stream has run.
    pub fn mark(&mut self, count: u64) -> Result<()> {
        if count > self.marked {
            let event = self.spare.pop().map_or_else(|| self.gpu.driver.create_event(), Ok)?;
            self.gpu.driver.record(event, self.handle).inspect_err(|_| self.spare.push(event))?;
            self.marks.push_back((event, count));
            self.marked = count;
        }
        Ok(())
    }

    /// Whether a mark has still to be reached.
    pub fn has_marks(&self) -> bool {
        !self.marks.is_empty()
    }

    /// The count of the last mark that the stream has reached.
    pub fn reached(&mut self) -> Result<u64> {
        while let Some(&(event, count)) = self.marks.front()
            && self.gpu.driver.is_reached(event)?
        {
            self.marks.pop_front();
            self.spare.push(event);
            self.finished = count;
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
        if self.has_marks() {
            self.gpu.make_current()?;
        }
        self.reached()
    }
}
