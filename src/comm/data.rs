//! The bytes that a message carries, wherever they lie, and copies between such bytes.

use std::ops::Range;

use smallvec::SmallVec;

use super::transport::Block;
use crate::device::{Allocation, Copier, Device};
use crate::model::{Memory, Result, Space, Span};

/// A range of a span's bytes, counted row by row with the gaps left out.
#[derive(Clone)]
pub struct Data {
    span: Span,
    range: Range<usize>,
    /// Where the bytes are, if the host cannot address them.
    pub device: Option<Device>,
}

impl Data {
    /// All of `span`.
    #[inline]
    pub fn new(span: Span, device: Option<Device>) -> Self {
        let bytes = span.bytes();
        Self { span: if span.is_contiguous() { Span::linear(span.ptr, bytes) } else { span }, range: 0..bytes, device }
    }

    /// A run of host memory.
    #[inline]
    pub fn host(ptr: *mut u8, bytes: usize) -> Self {
        Self { span: Span::linear(ptr, bytes), range: 0..bytes, device: None }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// The `bytes` bytes from `offset` on.
    #[inline]
    pub fn part(&self, offset: usize, bytes: usize) -> Self {
        assert!(offset <= self.len() && bytes <= self.len() - offset, "a part lies within its data");
        let start = self.range.start + offset;
        Self { span: self.span, range: start..start + bytes, device: self.device.clone() }
    }

    /// The first byte, if the bytes are one run.
    #[inline]
    pub fn run(&self) -> Option<*mut u8> {
        (self.span.extent[..2] == [1, 1]).then(|| self.span.ptr.wrapping_add(self.range.start))
    }

    /// The bytes as at most five boxes: part of a row, rows, planes, rows, and part of a row.
    pub fn boxes(&self) -> impl Iterator<Item = Span> + use<> {
        let (Span { ptr, extent: [_, rows, width], pitch }, Range { start: mut at, end }) =
            (self.span, self.range.clone());
        std::iter::from_fn(move || {
            let left = end.checked_sub(at).filter(|&left| left > 0)?;
            let (plane, row, column) = (at / width / rows, at / width % rows, at % width);
            let extent = if column > 0 || left < width {
                [1, 1, left.min(width - column)]
            } else if row > 0 || left < rows * width {
                [1, (left / width).min(rows - row), width]
            } else {
                [left / (rows * width), rows, width]
            };
            let next = Span { ptr: ptr.wrapping_add(plane * pitch[0] + row * pitch[1] + column), extent, pitch };
            at += next.bytes();
            Some(next)
        })
    }

    /// The addresses of each run of bytes, in order.
    pub fn rows(&self) -> impl Iterator<Item = (*mut u8, usize)> + use<> {
        self.boxes().flat_map(|span| span.rows().map(move |row| (row, span.extent[2])))
    }

    /// The data as a block. It is one run.
    pub fn into_block(self) -> Block {
        Block { ptr: self.run().expect("a block is one run"), bytes: self.len(), device: self.device }
    }
}

impl From<Block> for Data {
    fn from(block: Block) -> Self {
        Self { device: block.device, ..Self::host(block.ptr, block.bytes) }
    }
}

/// A run of temporary bytes.
pub struct Scratch {
    pub data: Data,
    _memory: Allocation,
}

impl Scratch {
    /// Host memory, pinned if it is to be copied to or from the device `near`.
    pub fn on_host(near: Option<&Device>, bytes: usize) -> Result<Self> {
        let memory = match near {
            Some(device) => device.allocate(Memory::Host, bytes),
            None => Device::cpu().allocate(Memory::Host, bytes),
        }?;
        Ok(Self { data: Data::host(memory.ptr(), bytes), _memory: memory })
    }

    pub fn on_device(device: &Device, bytes: usize) -> Result<Self> {
        let memory = device.allocate(Memory::Device, bytes)?;
        Ok(Self { data: Data::new(Span::linear(memory.ptr(), bytes), Some(device.clone())), _memory: memory })
    }
}

/// Names a copy that has been started: its lane and its number there, unless it is done already.
#[derive(Clone, Copy, Default)]
pub struct Ticket(Option<(usize, u64)>);

impl Ticket {
    /// The ticket, unless its copy was done at once.
    #[inline]
    pub fn pending(self) -> Option<Self> {
        self.0.map(|_| self)
    }
}

struct Lane {
    /// The device's space, and whether the lane is for downloads: the bus carries both ways at once.
    key: (Space, bool),
    copier: Box<dyn Copier>,
    finished: u64,
    /// Memory that the copy of this number passes through.
    held: Vec<(u64, Scratch)>,
}

/// Runs copies: at once within the host, and otherwise on the device's copier.
#[derive(Default)]
pub struct Copies {
    lanes: SmallVec<[Lane; 2]>,
}

impl Copies {
    /// Starts to copy between data of one length, whatever their shapes.
    ///
    /// # Safety
    /// They do not overlap, and stay valid and free of races until the ticket has finished.
    #[inline]
    pub unsafe fn start(&mut self, to: &Data, from: &Data) -> Result<Ticket> {
        assert_eq!(to.len(), from.len(), "a copy is between data of one length");
        if to.len() == 0 {
            return Ok(Ticket(None));
        }
        if let (None, None, Some(to), Some(source)) = (&to.device, &from.device, to.run(), from.run()) {
            // SAFETY: the caller's promise; both are runs of host memory of this length.
            unsafe { to.copy_from_nonoverlapping(source, from.len()) };
            return Ok(Ticket(None));
        }
        // SAFETY: the caller's promise.
        unsafe { self.start_in_boxes(to, from) }
    }

    unsafe fn start_in_boxes(&mut self, to: &Data, from: &Data) -> Result<Ticket> {
        let device = to.device.as_ref().or(from.device.as_ref());
        let between = match (to.run().or(from.run()), device) {
            (Some(_), _) => None,
            (None, Some(device)) => Some(Scratch::on_device(device, to.len())?),
            (None, None) => Some(Scratch::on_host(None, to.len())?),
        };
        let pairs: SmallVec<[_; 2]> = match &between {
            Some(packed) => pairs(&packed.data, from).chain(pairs(to, &packed.data)).collect(),
            None => pairs(to, from).collect(),
        };
        let Some(device) = device else {
            // SAFETY: the caller's promise; all is host memory, and each pair has one extent.
            pairs.iter().for_each(|(to, from)| unsafe { to.copy_from(from) });
            return Ok(Ticket(None));
        };
        let index = self.lane(device, to.device.is_none())?;
        let (lane, mut number) = (&mut self.lanes[index], 0);
        for (to, from) in pairs {
            // SAFETY: the caller's promise; the lane holds `between` until its copies are done.
            number = unsafe { lane.copier.start(to, from) }?;
        }
        lane.held.extend(between.map(|scratch| (number, scratch)));
        Ok(Ticket(Some((index, number))))
    }

    fn lane(&mut self, device: &Device, downloads: bool) -> Result<usize> {
        let key = (device.space(), downloads);
        if let Some(index) = self.lanes.iter().position(|lane| lane.key == key) {
            return Ok(index);
        }
        self.lanes.push(Lane { key, copier: device.copier()?, finished: 0, held: Vec::new() });
        Ok(self.lanes.len() - 1)
    }

    #[inline]
    pub fn finished(&mut self, ticket: Ticket) -> Result<bool> {
        let Ticket(Some((index, number))) = ticket else { return Ok(true) };
        let lane = &mut self.lanes[index];
        if lane.finished < number {
            lane.finished = lane.copier.finished()?;
            lane.held.retain(|(number, _)| *number > lane.finished);
        }
        Ok(lane.finished >= number)
    }
}

/// Boxes of equal extents that make up two data, of which at least one is a run.
fn pairs(to: &Data, from: &Data) -> impl Iterator<Item = (Span, Span)> + use<> {
    let (packing, shaped) = if to.run().is_some() { (true, from) } else { (false, to) };
    let mut next = to.run().or(from.run()).expect("one side is a run");
    shaped.boxes().map(move |shaped| {
        let packed = Span::packed(next, shaped.extent);
        next = next.wrapping_add(shaped.bytes());
        if packing { (packed, shaped) } else { (shaped, packed) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_boxes_of_any_part_are_its_bytes_in_order() {
        let span = Span { ptr: std::ptr::without_provenance_mut(1000), extent: [4, 3, 5], pitch: [100, 10] };
        let addresses =
            |data: &Data| -> Vec<_> { data.rows().flat_map(|(row, n)| row.addr()..row.addr() + n).collect() };
        let all: Vec<_> = span.rows().flat_map(|row| row.addr()..row.addr() + 5).collect();
        for start in 0..=all.len() {
            for end in start..=all.len() {
                let part = Data::new(span, None).part(start, end - start);
                assert_eq!(addresses(&part), all[start..end]);
                assert!(part.boxes().count() <= 5);
            }
        }
    }
}
