//! Makes memory that the program allocated a buffer's copy on a device, and takes a copy back out.

use std::any::Any;
use std::sync::Arc;

use super::QueueState;
use crate::device::Device;
use crate::exec::DeviceLanes;
use crate::model::Space;
use crate::plan::{Replica, Storage};

/// What keeps a piece of memory valid.
pub type Owner = Box<dyn Any + Send + Sync>;

/// Adopted memory, among a buffer's allocations.
struct Adopted {
    owner: Option<Owner>,
    /// Transfers out of this copy use the device's lanes, even when its queues are gone.
    lanes: Arc<DeviceLanes>,
}

impl Drop for Adopted {
    fn drop(&mut self) {
        // An owner that frees device memory needs its device. If that is lost, the owner finds out.
        let _ = self.lanes.device.make_current();
    }
}

impl QueueState {
    /// Makes the memory at `address`, on this queue's device, the contents of `storage`, which is new.
    pub fn adopt_memory(&self, storage: &Storage, address: usize, owner: Owner) {
        let (executor, device) = (&self.runtime.executor, &self.lanes.device);
        storage.allocations.lock().push(Box::new(Adopted { owner: Some(owner), lanes: self.lanes.clone() }));
        if device.kind().is_gpu() {
            storage.vendor.get_or_init(|| device.kind().name());
        }
        let (planner, space) = (&mut executor.lock().planner, device.space());
        let home = storage.home.get_or_init(|| planner.register(storage, executor.clone()));
        planner.add_contents(home.id, Replica { space, address, pageable: space == Space::HOST });
    }
}

/// Takes out of `storage` the owner that was adopted with its copy on `device`, if there is one.
pub fn take_adopted(storage: &Storage, device: &Device) -> Option<Owner> {
    let allocations = &mut *storage.allocations.lock();
    let mut adopted = allocations.iter_mut().filter_map(|allocation| allocation.downcast_mut::<Adopted>());
    adopted.find(|adopted| adopted.lanes.device == *device)?.owner.take()
}
