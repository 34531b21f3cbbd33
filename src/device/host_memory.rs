//! Host memory from the system allocator.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::Allocation;
use crate::model::{Error, ErrorKind, Result};

/// A cache line, and the widest vector.
const LINE: usize = 64;
const PAGE: usize = 4096;

/// Allocates `bytes` of zeros, on a cache line. The system commits large blocks as they are touched.
pub fn allocate(bytes: usize) -> Result<Allocation> {
    // Large arrays start at different places in a page, or `a[i]` and `b[i]` would compete for one
    // cache set and look to the processor like the same address.
    static LARGE: AtomicUsize = AtomicUsize::new(0);
    let stagger = if bytes >= 16 * PAGE { LARGE.fetch_add(9 * LINE, Ordering::Relaxed) % PAGE } else { 0 };

    let mut block = bytemuck::try_zeroed_vec::<u8>(bytes.saturating_add(stagger + 2 * LINE))
        .map_err(|()| Error::new(ErrorKind::OutOfMemory, format_args!("the host cannot allocate {bytes} bytes")))?;
    let start = block.as_mut_ptr();
    let ptr = start.wrapping_add(start.align_offset(LINE) + stagger);
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let skipped = ptr.align_offset(HUGE_PAGE);
        if let whole @ 1.. = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE {
            // SAFETY: the range is inside the block, and the advice changes no contents.
            unsafe { libc::madvise(ptr.add(skipped).cast(), whole, libc::MADV_HUGEPAGE) };
        }
    }
    Ok(Allocation::new(ptr, block))
}
