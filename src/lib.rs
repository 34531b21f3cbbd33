//! A SYCL-style task-graph runtime.

// The macros name this crate by its public path.
extern crate self as syclet;

mod model;

#[doc(hidden)]
pub mod kernel;

mod device;

mod comm;

pub use model::{Error, ErrorKind, Result};
pub use syclet_macros::{Element, function, kernel, reducer};
