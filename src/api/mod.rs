//! What users call. It is thin: each method says what is wanted, and the runtime does it.

mod buffer;
mod event;
mod guards;
mod handler;
mod kernels;
mod queue;
mod tasks;
mod view;

pub use buffer::{Buffer, Buffer2, Buffer3};
pub use event::Event;
pub use guards::{HostRead, HostWrite};
pub use handler::{Accessor, Command, Handler};
pub use queue::Queue;
pub use tasks::Task;
pub use view::{View, ViewMut};
