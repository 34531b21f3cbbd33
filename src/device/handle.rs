//! The handle by which users and the runtime name a device.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use super::cpu::Cpu;
use super::sim::SimDevice;
use super::{Allocation, Backend, Copier, DeviceKind, Engine, Sim, host_memory};
use crate::kernel::Launch;
use crate::model::{Binding, Memory, Result, Space};

struct Inner {
    kind: DeviceKind,
    ordinal: usize,
    name: String,
    space: Space,
    backend: Box<dyn Backend>,
}

/// Something that runs kernels. It is cheap to clone, and makes no GPU context until it has a queue.
///
/// It prints as `cuda:0 (NVIDIA H100)`, and parses from what `SYCLET_DEVICE` takes: `"cuda:0".parse()`.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

impl Device {
    /// The host's cores.
    pub fn cpu() -> Self {
        static CPU: LazyLock<Device> = LazyLock::new(|| {
            let name = format!("{} cores", std::thread::available_parallelism().map_or(1, usize::from));
            Device::new(DeviceKind::Cpu, 0, name, Cpu)
        });
        CPU.clone()
    }

    /// A new simulated device: a CPU device with a memory space of its own, for testing a program's
    /// transfers, memory use and handling of failures on any machine.
    pub fn sim(settings: Sim) -> Self {
        Self::numbered_sim(0, settings)
    }

    pub(super) fn numbered_sim(ordinal: usize, settings: Sim) -> Self {
        Self::new(DeviceKind::Sim, ordinal, "simulated".into(), SimDevice::new(settings))
    }

    pub(super) fn new(kind: DeviceKind, ordinal: usize, name: String, backend: impl Backend + 'static) -> Self {
        static SPACES: AtomicU32 = AtomicU32::new(1);
        let space = if kind == DeviceKind::Cpu { Space::HOST } else { Space(SPACES.fetch_add(1, Ordering::Relaxed)) };
        Self(Arc::new(Inner { kind, ordinal, name, space, backend: Box::new(backend) }))
    }

    /// What kind of device it is.
    #[inline]
    pub fn kind(&self) -> DeviceKind {
        self.0.kind
    }

    /// Its number among the devices of its kind.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// Its model, as its driver gives it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Waits for the fused and batch kernels that are being compiled in the background. A program never
    /// needs to, but a benchmark's warm-up may.
    pub fn finish_compiling(&self) {
        self.0.backend.finish_compiling();
    }

    #[inline]
    pub(crate) fn space(&self) -> Space {
        self.0.space
    }

    pub(crate) fn allocate(&self, memory: Memory, bytes: usize) -> Result<Allocation> {
        self.0.backend.allocate(memory, bytes).map_err(|error| error.context(format_args!("allocating on {self}")))
    }

    /// # Safety
    /// As for [`Backend::pin`].
    pub(crate) unsafe fn pin(&self, ptr: *mut u8, bytes: usize) -> Result<Allocation> {
        // SAFETY: the caller's promise.
        unsafe { self.0.backend.pin(ptr, bytes) }
    }

    /// Ordinary host memory that holds zeros.
    pub(crate) fn allocate_zeroed_on_host(bytes: usize) -> Result<Allocation> {
        host_memory::allocate(bytes)
    }

    pub(crate) fn is_ready_for(&self, launch: &Launch, bindings: &[Binding]) -> bool {
        self.0.backend.is_ready_for(launch, bindings)
    }

    pub(crate) fn make_current(&self) -> Result<()> {
        self.0.backend.make_current()
    }

    pub(crate) fn copier(&self) -> Result<Box<dyn Copier>> {
        self.0.backend.copier()
    }

    pub(crate) fn engine(&self) -> Result<Box<dyn Engine>> {
        self.0.backend.engine().map_err(|error| error.context(self))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.space() == other.space()
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            DeviceKind::Cpu => write!(f, "cpu ({})", self.name()),
            kind => write!(f, "{kind}:{} ({})", self.ordinal(), self.name()),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
