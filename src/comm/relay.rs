//! Passes device data between processes of one node through host memory that both have pinned.
//!
//! The sender's device copies a block into a slot of the sender's, and the receiver's device copies
//! it out, so no core copies anything. Invariant: a slot is written only while its owner holds it,
//! which is until it names it in a packet, and again once the receiver has freed it.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::data::Data;
use super::transport::SHARED_BYTES;
use super::wire::Wire;
use crate::device::Allocation;

/// Bytes in a slot.
pub const SLOT: usize = 1 << 20;

pub struct Relay {
    /// The slots of this rank that hold nothing.
    pub free: Vec<u32>,
    /// The ranks whose slots this process has pinned.
    pinned: FxHashMap<usize, Option<Allocation>>,
}

impl Default for Relay {
    fn default() -> Self {
        Self { free: (0..(SHARED_BYTES / SLOT) as u32).collect(), pinned: FxHashMap::default() }
    }
}

impl Wire {
    /// The first bytes of a slot of `owner`, for a copy to or from `other`.
    pub fn slot(&mut self, owner: usize, slot: u32, other: &Data) -> Data {
        let first = self.transport.shared(owner).expect("only ranks of one node relay");
        if let Some(gpu) = other.device.as_ref().filter(|device| device.kind().is_gpu())
            && let Entry::Vacant(entry) = self.relay.pinned.entry(owner)
        {
            // SAFETY: the memory lasts as long as the transport, which the wire drops after the relay.
            // Where the system refuses to pin it, copies are only slower.
            entry.insert(unsafe { gpu.pin(first, SHARED_BYTES) }.ok());
        }
        Data::host(first, SHARED_BYTES).part(slot as usize * SLOT, other.len())
    }
}
