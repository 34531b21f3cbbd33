//! Claims: regions that a window's epoch uses, which nothing else may disturb before its fence.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::model::{Error, Mode, Region, Result};
use crate::plan::{Instruction, Label, Storage};

/// While this lives, a command or guard that conflicts with the region is refused.
pub struct Claim {
    storage: Arc<Storage>,
    key: usize,
}

impl Claim {
    /// Claims `region`, in the whole buffer's coordinates, for the command called `by`.
    pub fn new(storage: &Arc<Storage>, region: Region, mode: Mode, by: Label) -> Self {
        let mut claims = storage.claims.lock();
        storage.is_claimed.store(true, Ordering::Release);
        Self { storage: storage.clone(), key: claims.insert((region, mode, by)) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claims = self.storage.claims.lock();
        claims.remove(self.key);
        self.storage.is_claimed.store(!claims.is_empty(), Ordering::Release);
    }
}

#[inline]
pub(super) fn refuse_claimed(instruction: &Instruction) -> Result<()> {
    let claimed = instruction.operands.iter().any(|operand| operand.storage().is_claimed.load(Ordering::Acquire));
    if claimed && !instruction.is_one_sided() { find_conflict(instruction) } else { Ok(()) }
}

#[cold]
fn find_conflict(instruction: &Instruction) -> Result<()> {
    for (slot, operand) in instruction.operands.iter().enumerate() {
        let (storage, writes) = (operand.storage(), instruction.bindings[slot].mode.writes());
        for (_, (region, mode, by)) in &*storage.claims.lock() {
            if (writes || mode.writes()) && region.overlaps(&instruction.region(slot)) {
                return Err(Error::usage(format_args!("{storage} is in use by the {by} until the next fence")));
            }
        }
    }
    Ok(())
}
