//! Names for instructions and buffers.

/// An instruction. Serials rise in planning order and are never reused; slots are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Id {
    /// Its place in planning order, from 1.
    pub serial: u64,
    /// Where its graph keeps it while it is pending.
    pub slot: u32,
}

/// A buffer's place in its rank's planner. It is reused once the buffer and its commands are gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BufferId(pub u32);
