//! The lanes of one reduction's tile.
//!
//! A struct is kept as several arrays, one for each of its words, since a loop over an array of
//! structs seldom vectorises. A number is one word.

use std::marker::PhantomData;

use crate::kernel::tiling::LANES;
use crate::model::Element;

/// A pointer to `LANES * size_of::<T>()` bytes that are aligned for `T`.
#[derive(Clone, Copy)]
pub(in crate::kernel) struct Lanes<T>(*mut u8, PhantomData<T>);

impl<T: Element> Lanes<T> {
    const WORD: usize = align_of::<T>();

    #[inline(always)]
    pub fn at(memory: *mut u8) -> Self {
        Self(memory, PhantomData)
    }

    /// The same lanes, numbered from `lane`.
    ///
    /// # Safety
    /// That lane exists.
    #[inline(always)]
    pub unsafe fn starting_at(self, lane: usize) -> Self {
        // SAFETY: the caller's promise.
        Self::at(unsafe { self.0.add(lane * Self::WORD) })
    }

    /// # Safety
    /// The lane exists and has been set.
    #[inline(always)]
    pub unsafe fn get(self, lane: usize) -> T {
        let mut value = T::zeroed();
        for word in 0..size_of::<T>() / Self::WORD {
            // SAFETY: the caller's promise; any bytes are a `T`.
            unsafe {
                let to = (&raw mut value).cast::<u8>().add(word * Self::WORD);
                to.copy_from_nonoverlapping(self.0.add((word * LANES + lane) * Self::WORD), Self::WORD);
            }
        }
        value
    }

    /// # Safety
    /// The lane exists, and no other thread uses it.
    #[inline(always)]
    pub unsafe fn set(self, lane: usize, value: T) {
        for word in 0..size_of::<T>() / Self::WORD {
            // SAFETY: the caller's promise.
            unsafe {
                let from = (&raw const value).cast::<u8>().add(word * Self::WORD);
                self.0.add((word * LANES + lane) * Self::WORD).copy_from_nonoverlapping(from, Self::WORD);
            }
        }
    }
}
