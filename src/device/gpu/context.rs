//! One GPU: its context, and what all ranks and streams of this process share on it.

use std::sync::{Arc, OnceLock};

use super::driver::{Context, Driver, Properties};
use super::engine::GpuEngine;
use super::kernels::Kernels;
use super::pool::Pool;
use super::stream::Stream;
use super::{Unavailable, vendor};
use crate::device::{Allocation, Backend, Copier, Device, DeviceKind, Engine};
use crate::model::{Memory, Result};

pub struct Gpu {
    pub driver: &'static dyn Driver,
    pub kind: DeviceKind,
    pub properties: Properties,
    pub pool: Pool,
    pub kernels: Kernels,
    ordinal: usize,
    /// Made on first use, so that listing devices costs no memory on any.
    context: OnceLock<Context>,
}

/// The GPUs of one vendor.
pub fn devices(kind: DeviceKind) -> std::result::Result<Vec<Device>, Unavailable> {
    let driver = if kind == DeviceKind::Cuda { vendor::cuda() } else { vendor::hip() }?;
    let device = |ordinal| {
        let properties = driver.properties(ordinal)?;
        let (name, pool, kernels) = (properties.name.clone(), Pool::default(), Kernels::default());
        let gpu = Gpu { driver, kind, properties, pool, kernels, ordinal, context: OnceLock::new() };
        Ok(Device::new(kind, ordinal, name, Arc::new(gpu)))
    };
    driver.count().and_then(|count| (0..count).map(device).collect()).map_err(Unavailable::Unusable)
}

impl Gpu {
    #[inline]
    pub fn make_current(&self) -> Result<()> {
        let context = match self.context.get() {
            Some(context) => *context,
            None => self.driver.open(self.ordinal).map(|context| *self.context.get_or_init(|| context))?,
        };
        self.driver.make_current(context)
    }
}

impl Backend for Arc<Gpu> {
    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Allocation> {
        Gpu::allocate(self, memory, bytes)
    }

    fn make_current(&self) -> Result<()> {
        Gpu::make_current(self)
    }

    fn copier(&self) -> Result<Box<dyn Copier>> {
        Ok(Box::new(Stream::new(self)?))
    }

    fn engine(&self) -> Result<Box<dyn Engine>> {
        Ok(Box::new(GpuEngine::new(Stream::new(self)?)))
    }
}
