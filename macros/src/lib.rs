//! The macros of syclet. Use them through that crate.
