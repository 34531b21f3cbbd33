//! Where bytes live.

/// Where a buffer keeps its elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Memory {
    /// On each device that uses it, with copies made as commands need them.
    #[default]
    Device,
    /// Once, in host memory that kernels reach over the bus. On a GPU machine it is pinned.
    Host,
    /// Once, in managed memory, which the GPU's driver moves page by page.
    Managed,
}

/// An address space: the host's, or one device's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Space(pub u32);

impl Space {
    /// The memory of host tasks and of the CPU device.
    pub const HOST: Self = Self(0);
}

/// A box of bytes in some address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first byte.
    pub ptr: *mut u8,
    /// Planes, rows in a plane, and bytes in a row.
    pub extent: [usize; 3],
    /// Bytes between planes, and between rows.
    pub pitch: [usize; 2],
}

// SAFETY: a span is only an address. Whoever goes through it answers for the access.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    /// A run of `bytes` bytes.
    pub fn linear(ptr: *mut u8, bytes: usize) -> Self {
        Self::packed(ptr, [1, 1, bytes])
    }

    /// A box of `extent` with no gaps.
    pub fn packed(ptr: *mut u8, extent: [usize; 3]) -> Self {
        Self { ptr, extent, pitch: [extent[1] * extent[2], extent[2]] }
    }

    /// How many bytes the box holds, gaps not counted.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.extent.iter().product()
    }

    /// Whether the bytes are one run.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let [planes, rows, bytes] = self.extent;
        self.bytes() == 0 || (rows == 1 || self.pitch[1] == bytes) && (planes == 1 || self.pitch[0] == rows * bytes)
    }

    /// The first byte of each row, in order.
    pub fn rows(&self) -> impl Iterator<Item = *mut u8> + use<> {
        let Self { ptr, extent: [planes, rows, _], pitch } = *self;
        (0..planes).flat_map(move |plane| (0..rows).map(move |row| ptr.wrapping_add(plane * pitch[0] + row * pitch[1])))
    }

    /// Copies `from`, which has the same extent, into this span.
    ///
    /// # Safety
    /// The host can address both, they do not overlap, and nothing else writes either or reads this.
    pub unsafe fn copy_from(&self, from: &Self) {
        debug_assert_eq!(self.extent, from.extent);
        if self.bytes() == 0 {
            return;
        }
        if self.is_contiguous() && from.is_contiguous() {
            // SAFETY: the caller's promise; both are one run of this length.
            return unsafe { self.ptr.copy_from_nonoverlapping(from.ptr, self.bytes()) };
        }
        for (to, from) in self.rows().zip(from.rows()) {
            // SAFETY: the caller's promise; each row has this length.
            unsafe { to.copy_from_nonoverlapping(from, self.extent[2]) };
        }
    }

    /// Sets every byte to zero.
    ///
    /// # Safety
    /// The host can address the span, and nothing else touches it.
    pub unsafe fn zero(&self) {
        // SAFETY: the caller's promise; each row has this length.
        self.rows().for_each(|row| unsafe { row.write_bytes(0, self.extent[2]) });
    }
}
