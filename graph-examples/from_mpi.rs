//! Adds syclet to a program that uses the `mpi` crate, and keeps using it before and after.
//!
//! ```text
//! MPI_Bcast, then [ sum of squares -> all_reduce ], then MPI_Allreduce
//! ```
//!
//! `mpirun -n 2 from_mpi [N]`, built with the `mpi` feature.

mod common;

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use syclet::prelude::*;
use syclet::{Error, Result};

/// The new part: the sum of the squares below `n`, with each rank's share done on its device.
fn sum_of_squares(world: &World, n: usize) -> Result<u64> {
    let queue = Queue::for_rank(world)?;
    let shares = world.shares(n);
    let first: usize = shares[..world.rank()].iter().sum();
    let total = Buffer::<u64>::new(1);
    queue.submit(|h| {
        let mut sum = h.reduction(&total, Sum);
        h.parallel_for(first..first + shares[world.rank()], kernel!(move |i| sum.combine((i * i) as u64)))
    })?;
    queue.submit(|h| h.all_reduce_in_place(world, Sum, h.read_write(&total)))?;
    Ok(total.to_vec()?[0])
}

fn main() -> Result<()> {
    let [mut n] = common::arguments([("N", 1000)])?;
    // The one change to the existing program: syclet needs more than `mpi::initialize` asks for.
    let (universe, _) = mpi::initialize_with_threading(Threading::Serialized).ok_or_else(|| Error::other("no MPI"))?;
    let comm = universe.world();
    comm.process_at_rank(0).broadcast_into(&mut n);

    let total = World::from_mpi(&comm, |world| sum_of_squares(world, n))?;

    let mut least = 0;
    comm.all_reduce_into(&total, &mut least, SystemOperation::min());
    if comm.rank() == 0 {
        println!("the squares below {n} add up to {total}, on {} ranks", comm.size());
    }
    let expected = (0..n as u64).fold(0u64, |sum, i| sum.wrapping_add(i.wrapping_mul(i)));
    common::check(total == expected && least == expected, "the sum")
}
