//! The one GPU back end, over a table of driver calls for each vendor.

mod cache;
mod context;
mod driver;
mod engine;
mod kernels;
mod pool;
mod stream;
mod vendor;

use context::Gpu;
pub use context::devices;
pub use vendor::Unavailable;
