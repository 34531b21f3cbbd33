#![doc = include_str!("../README.md")]

// The macros name this crate by its public path.
extern crate self as syclet;

mod model;

#[doc(hidden)]
pub mod kernel;

mod plan;

mod device;

mod comm;

mod exec;

mod inspect;

mod runtime;

mod api;

/// The manual's pages, so that their code is compiled and run.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/buffers.md")]
    mod buffers {}
    #[doc = include_str!("../docs/errors.md")]
    mod errors {}
    #[doc = include_str!("../docs/first-pipeline.md")]
    mod first_pipeline {}
    #[doc = include_str!("../docs/inspecting.md")]
    mod inspecting {}
    #[doc = include_str!("../docs/interop.md")]
    mod interop {}
    #[doc = include_str!("../docs/kernels.md")]
    mod kernels {}
    #[doc = include_str!("../docs/performance.md")]
    mod performance {}
    #[doc = include_str!("../docs/ranks.md")]
    mod ranks {}
    #[doc = include_str!("../docs/settings.md")]
    mod settings {}
}

pub use api::{Accessor, Buffer, Buffer2, Buffer3, Command, Event, Graph, Handler, HostRead, HostWrite, Queue, Task};
pub use api::{Communicator, Counts, Remote, Transport, Window, World};
pub use api::{Released, View, ViewMut};
pub use device::{Device, DeviceKind, Sim, SimFault};
pub use inspect::{Dag, DagEdge, DagNode};
pub use kernel::{Arguments, AtomicView, ForGroups, Grid, Param, ReadView, SourceKernel};
pub use kernel::{Atomic, AtomicNumber, Chunks, ForEach, Read, Reducer, Reduction, Scattered, Single, Write};
pub use model::{BitAnd, BitOr, BitXor, Builtin, Max, Min, Product, Sum};
pub use model::{
    Counters, Element, Error, ErrorKind, Index, IntoRange, IntoRegion, Memory, Number, Optimisations, Real, Result,
};
pub use petgraph;
pub use plan::{Native, Reason};
pub use syclet_macros::{Element, function, kernel, reducer};

/// The names that most programs need.
pub mod prelude {
    pub use crate::{BitAnd, BitOr, BitXor, Max, Min, Product, Sum};
    pub use crate::{Buffer, Buffer2, Buffer3, Device, Element, Event, Graph, Handler, Memory, Native, Queue};
    pub use crate::{Param, ReadView, Real};
    pub use crate::{Remote, Window, World};
    pub use syclet_macros::{kernel, reducer};
}
