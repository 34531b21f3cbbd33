//! Devices: the CPU, GPUs and a simulated one.

mod backend;
mod gpu;
mod host_memory;

pub use backend::{Allocation, Copier};
