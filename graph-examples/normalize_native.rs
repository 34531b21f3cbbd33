//! `normalize` with raw MPI calls: each collective is a task that hands native pointers to MPI.
//!
//! ```text
//! MPI_Scatter -> scale -> sum in groups of 256 -> sum -> MPI_Allreduce -> divide -> MPI_Gather
//! ```
//!
//! `mpirun -n 2 normalize_native [N]`, built with the `mpi` feature. The ranks must divide N.

mod common;

use std::time::Instant;

use mpi::collective::SystemOperation;
use mpi::datatype::{DynBuffer, DynBufferMut};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};
use syclet::prelude::*;
use syclet::{Command, DeviceKind, Error, Result, Task, Transport};

/// A blocking MPI call, from one array to another.
type Call = fn(&SimpleCommunicator, &DynBuffer<'_>, &mut DynBufferMut<'_>);

const SCATTER: Call = |comm, from, to| match comm.rank() {
    0 => comm.process_at_rank(0).scatter_into_root(from, to),
    _ => comm.process_at_rank(0).scatter_into(to),
};
const ALL_REDUCE: Call = |comm, from, to| comm.all_reduce_into(from, to, SystemOperation::sum());
const GATHER: Call = |comm, from, to| match comm.rank() {
    0 => comm.process_at_rank(0).gather_into_root(from, to),
    _ => comm.process_at_rank(0).gather_into(from),
};

/// The task that makes `call`: on the device's pointers if `native`, and otherwise on the host's.
fn raw<'g>(
    h: &Handler<'g>,
    world: &World,
    native: bool,
    call: Call,
    from: &Buffer<f64>,
    to: &Buffer<f64>,
) -> Command<'g> {
    let (sent, received) = (from.len() as i32, to.len() as i32);
    let (c, from, mut to) = (h.communicator(world), h.read(from), h.overwrite(to));
    let task = move |t: &Task<'g>| {
        // SAFETY: the pointers hold this many `f64` until the task returns.
        let (from, mut to) = unsafe {
            let from = DynBuffer::from_raw(t.ptr(&from), sent, f64::equivalent_datatype());
            (from, DynBufferMut::from_raw(t.ptr_mut(&mut to), received, f64::equivalent_datatype()))
        };
        call(t.mpi(&c), &from, &mut to);
        Ok(())
    };
    if native { h.native_task(task) } else { h.host_task(task) }
}

fn main() -> Result<()> {
    let [n] = common::arguments([("N", 1024)])?;
    i32::try_from(n).map_err(|_| Error::other(format!("N is {n}, which is more than MPI can count")))?;
    World::run(2, |world| {
        let (queue, rank, size) = (Queue::for_rank(world)?, world.rank(), world.size());
        if !n.is_multiple_of(size) {
            return Err(Error::other(format!("N is {n}, which {size} ranks do not divide")));
        }
        let gpu_aware = world.transport() == Transport::Mpi { gpu_aware: Some(true) };
        let native = queue.device().kind() == DeviceKind::Cpu || (queue.device().kind().is_gpu() && gpu_aware);
        let route = if native { "native pointers" } else { "MPI cannot address this device, so it gets host pointers" };
        println!("rank {rank} of {size} on {}, transport {}: {route}", queue.device(), world.transport());

        // MPI ignores this off the root, but the `mpi` crate takes no null pointer.
        let data = Buffer::<f64>::new(if rank == 0 { n } else { 1 }).named("data");
        let part = Buffer::<f64>::new(n / size).named("part");
        let partials = Buffer::<f64>::new(part.len().div_ceil(256));
        let (sum, total) = (Buffer::<f64>::new(1), Buffer::<f64>::new(1));
        let factor = (rank + 1) as f64;
        data.host_write()?.fill(1.0);

        let start = Instant::now();
        queue.submit(|h| raw(h, world, native, SCATTER, &data, &part))?;
        queue.submit(|h| {
            let mut x = h.read_write(&part);
            h.parallel_for(part.len(), kernel!(move |i| x[i] *= factor))
        })?;
        queue.submit(|h| {
            let (x, mut partial) = (h.read(&part), h.write(&partials));
            let sum_of_group = kernel!(move |group, g| {
                let mut tile = [0.0; 256];
                group.for_each_item(|i, l| tile[l] = x[i]);
                let mut half = 128;
                while half > 0 {
                    group.for_each(half, |l| tile[l] += tile[l + half]);
                    half /= 2;
                }
                partial[g] = tile[0];
            });
            h.parallel_for_groups(part.len(), 256, sum_of_group)
        })?;
        queue.submit(|h| {
            let (partial, mut s) = (h.read(&partials), h.reduction(&sum, Sum));
            h.parallel_for(partials.len(), kernel!(move |g| s.combine(partial[g])))
        })?;
        queue.submit(|h| raw(h, world, native, ALL_REDUCE, &sum, &total))?;
        queue.submit(|h| {
            let (mut x, t) = (h.read_write(&part), h.read(&total));
            h.parallel_for(part.len(), kernel!(move |i| x[i] /= t[0]))
        })?;
        queue.submit(|h| raw(h, world, native, GATHER, &part, &data))?;
        queue.wait()?;

        if rank == 0 {
            println!("elapsed {:.3?}", start.elapsed());
            common::report_normalized(&data.host_read()?, total.to_vec()?[0], &world.shares(n))?;
        }
        Ok(())
    })
}
