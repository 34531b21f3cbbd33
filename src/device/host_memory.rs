//! Host memory from the system allocator.

use std::alloc::{Layout, alloc, dealloc};

use super::Allocation;
use crate::model::{Error, ErrorKind, Result};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

struct Block(*mut u8, Layout);

// SAFETY: the block is owned memory, which any thread may free.
unsafe impl Send for Block {}
// SAFETY: a shared block offers nothing.
unsafe impl Sync for Block {}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `allocate` got this pointer with this layout.
        unsafe { dealloc(self.0, self.1) }
    }
}

/// Allocates `bytes` with undefined contents. The system commits large blocks as they are touched.
pub fn allocate(bytes: usize) -> Result<Allocation> {
    let refused = || Error::new(ErrorKind::OutOfMemory, format_args!("cannot allocate {bytes} bytes of host memory"));
    let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| refused())?.pad_to_align();
    // SAFETY: the layout is not empty.
    let ptr = unsafe { alloc(layout) };
    if ptr.is_null() {
        return Err(refused());
    }
    #[cfg(target_os = "linux")]
    if bytes >= 2 * HUGE_PAGE {
        let skipped = ptr.align_offset(HUGE_PAGE);
        // SAFETY: the range is inside the block, and the advice changes no contents.
        unsafe {
            libc::madvise(ptr.add(skipped).cast(), (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE)
        };
    }
    Ok(Allocation::new(ptr, Block(ptr, layout)))
}
