//! Sharing memory and streams with other code, and several devices in one program.

mod devices;
mod handles;
mod memory;
#[path = "../support/mod.rs"]
mod support;
#[cfg(any(feature = "cuda", feature = "hip"))]
mod vendor;

use syclet::Result;
use syclet::prelude::*;

/// Submits `x = 2 x + 1` over all of `buffer`.
#[track_caller]
fn bump(queue: &Queue, buffer: &Buffer<u64>) -> Result<Event> {
    queue.submit(|h| {
        let mut x = h.read_write(buffer);
        h.parallel_for(buffer.len(), kernel!(move |i| x[i] = x[i].wrapping_mul(2).wrapping_add(1))).named("bump")
    })
}

/// The kinds of the transfers that the queue's commands needed.
fn transfers(queue: &Queue) -> Vec<&'static str> {
    let dag = queue.dag();
    let kinds = dag.graph().node_weights().map(|node| node.kind);
    kinds.filter(|kind| ["upload", "download", "peer copy"].contains(kind)).collect()
}
