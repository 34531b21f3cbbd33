//! Names for memory that a rank has attached to a window.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use crate::comm::fingerprint;
use crate::model::{Element, ElementType, Error, IntoRegion, Region, Result, Scalar};

/// A `Remote` with its type gone.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Place {
    /// The context of the window's world, and the window's number there, from 1.
    pub window: [u32; 2],
    pub owner: usize,
    pub attachment: u64,
    /// The fingerprint of the element type.
    pub element: u64,
    pub start: usize,
    pub len: usize,
    /// The start and end of the first slice that was out of range, and the length that it was taken from.
    pub misfit: [usize; 3],
}

const WORDS: ElementType = ElementType::Array(&ElementType::Scalar(Scalar::U64), size_of::<Place>() / 8);

// SAFETY: it is so many words, with no padding.
unsafe impl Element for Place {
    const TYPE: ElementType = WORDS;
}

/// Some elements of the memory that a rank exposes in a [`Window`](super::Window), counted row by row.
///
/// It is a plain value, not an address: put it in a buffer to send or broadcast it. Its owner checks
/// every use, so a stale one is an error.
#[repr(transparent)]
pub struct Remote<T>(pub(super) Place, PhantomData<T>);

impl<T: Element> Remote<T> {
    pub(super) fn new(place: Place) -> Self {
        Self(place, PhantomData)
    }

    /// The rank that owns the memory.
    pub fn rank(&self) -> usize {
        self.0.owner
    }

    /// How many elements it names.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it names none.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// The elements in `range`. If that is out of bounds, every use of the result is an error that says so.
    #[must_use]
    pub fn slice(mut self, range: impl IntoRegion<usize>) -> Self {
        let (whole, place) = (Region::of([1, 1, self.0.len]), &mut self.0);
        let part = range.into_region(&whole);
        if whole.contains(&part) {
            (place.start, place.len) = (place.start.saturating_add(part.start[2]), part.len());
        } else if place.misfit == [0; 3] {
            place.misfit = [part.start[2], part.end[2], place.len];
        }
        self
    }

    /// Refuses a use in `window` for `len` elements.
    pub(super) fn check(&self, window: [u32; 2], len: usize) -> Result<()> {
        let Place { owner, misfit: [start, end, whole], .. } = self.0;
        Err(Error::usage(match self.0 {
            place if place.window != window => "the remote memory was not attached to this window".into(),
            place if place.element != fingerprint(T::TYPE) => {
                format!("the memory of rank {owner} does not hold {}", T::TYPE)
            }
            place if place.misfit != [0; 3] => {
                format!("the slice {start}..{end} is out of range for 0..{whole} of the memory of rank {owner}")
            }
            place if place.len != len => format!("the remote memory has {} elements, and the local {len}", place.len),
            _ => return Ok(()),
        }))
    }
}

impl<T> Clone for Remote<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Remote<T> {}

// SAFETY: it is a `Place`, which is plain integers.
unsafe impl<T: Element> Zeroable for Remote<T> {}
// SAFETY: as above.
unsafe impl<T: Element> Pod for Remote<T> {}

// SAFETY: as above.
unsafe impl<T: Element> Element for Remote<T> {
    const TYPE: ElementType = ElementType::Struct("Remote", &[("words", WORDS)]);
}

impl<T: Element> fmt::Debug for Remote<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Place { start, len, attachment, owner, .. } = self.0;
        write!(f, "{len} {} from {start} of attachment {attachment} on rank {owner}", T::TYPE)
    }
}
