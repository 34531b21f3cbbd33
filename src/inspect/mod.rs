//! Shows users what their graph does. It reads instructions, and never affects them.

mod dag;
mod log;

pub use dag::{Dag, DagEdge, DagNode};
pub use log::Log;
