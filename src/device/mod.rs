//! Devices: the CPU, GPUs and a simulated one. They allocate, and carry out what was planned.

mod backend;
mod choice;
mod cpu;
mod engine;
mod gpu;
mod handle;
mod host_memory;
mod sim;

pub use backend::{Allocation, Backend, Copier, DeviceKind};
pub use engine::{Engine, Role, Step, Tray};
pub use gpu::Mark;
pub use handle::Device;
pub use sim::{Sim, SimFault};
