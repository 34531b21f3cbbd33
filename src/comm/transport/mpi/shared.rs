//! Host memory that the ranks of a node share, from `MPI_Win_allocate_shared`.

use std::ptr;

use mpi::collective::CommunicatorCollectives;
use mpi::ffi;
use mpi::raw::AsRaw;
use mpi::topology::{Communicator, SimpleCommunicator};

use super::call;
use crate::comm::transport::SHARED_BYTES;

/// More ranks than this on a node are taken to be working on its cores, and to have no use for it.
const MOST_RANKS: usize = 16;
/// Drivers pin whole pages, and refuse a page twice. No system's are larger.
const PAGE: usize = 64 << 10;

/// Making and dropping it are collectives of the node. Its pages are committed as they are touched.
pub struct SharedMemory {
    window: ffi::MPI_Win,
    /// The ranks of the node, each with its part.
    parts: Vec<(usize, *mut u8)>,
}

impl SharedMemory {
    /// `node` returns errors, and `rank` is this one's in the job.
    pub fn new(node: &SimpleCommunicator, rank: usize) -> Option<Self> {
        let size = Some(node.size() as usize).filter(|size| (2..=MOST_RANKS).contains(size))?;
        let mut ranks = vec![0; size];
        node.all_gather_into(&rank, &mut ranks[..]);
        // SAFETY: MPI writes a handle, a size and pointers to where it is told, and each part has the size asked for.
        unsafe {
            let (mut window, mut base, mut bytes, mut unit) = (ffi::RSMPI_WIN_NULL, ptr::null_mut::<u8>(), 0, 0);
            let (wanted, info) = ((SHARED_BYTES + PAGE) as _, ffi::RSMPI_INFO_NULL);
            call!(MPI_Win_allocate_shared(wanted, 1, info, node.as_raw(), (&raw mut base).cast(), &mut window)).ok()?;
            let mut part = |(member, rank): (usize, usize)| {
                // A window's errors are fatal.
                ffi::MPI_Win_shared_query(window, member as _, &mut bytes, &mut unit, (&raw mut base).cast());
                (rank, base)
            };
            let mut parts: Vec<_> = ranks.into_iter().enumerate().map(&mut part).collect();
            // Processes map the memory at different addresses, so each owner says where its pages start.
            let (own, mut skips) = (parts[node.rank() as usize].1.align_offset(PAGE), vec![0; size]);
            node.all_gather_into(&own, &mut skips[..]);
            parts.iter_mut().zip(skips).for_each(|((_, first), skip)| *first = first.add(skip));
            Some(Self { window, parts })
        }
    }

    pub fn of(&self, rank: usize) -> Option<*mut u8> {
        self.parts.iter().find(|(owner, _)| *owner == rank).map(|(_, first)| *first)
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: the window is live, and every rank has closed.
        unsafe { ffi::MPI_Win_free(&mut self.window) };
    }
}
