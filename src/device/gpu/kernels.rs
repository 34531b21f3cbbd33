//! The kernels that are loaded on one GPU.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::driver::Function;
use super::{Gpu, cache};
use crate::kernel::{Launch, Variant};
use crate::model::Result;

/// A program, by its address, and the variant of its source.
pub type Key = (usize, Variant);

pub fn key(launch: &Launch, variant: Variant) -> Key {
    (std::ptr::from_ref(launch.program()).addr(), variant)
}

/// There is one entry for each kernel in the program's text, and variant, so it needs no bound.
#[derive(Default)]
pub struct Kernels(Mutex<HashMap<Key, Result<Function>>>);

impl Gpu {
    /// The kernel, or why it cannot be had, if that is known already.
    pub fn loaded(&self, key: &Key) -> Option<Result<Function>> {
        self.kernels.0.lock().get(key).cloned()
    }

    /// Compiles the kernel, unless the disk has it, and loads it. The device must be current.
    pub fn load(&self, launch: &Launch, variant: Variant) -> Result<Function> {
        let source = launch.source(variant, self.properties.lanes);
        let function = cache::compiled(self.driver, &source, &self.properties.architecture)
            .and_then(|image| self.driver.load(&image))
            .and_then(|module| self.driver.function(module, c"syclet_kernel"));
        self.kernels.0.lock().entry(key(launch, variant)).or_insert(function).clone()
    }
}
