//! Sends a kernel's output from one rank's device to another's.
//!
//! ```text
//! rank 0:  zero -> ramp -> send
//!                           |
//! rank 1:  zero -------> receive
//! ```
//!
//! `send_receive [N]`. One rank sends to itself; ranks past the second only zero their memory.

mod common;

use syclet::prelude::*;

const TAG: u32 = 123;

fn main() -> syclet::Result<()> {
    let [n] = common::arguments([("N", 1024)])?;
    World::run(2, |world| {
        let (queue, rank, receiver) = (Queue::for_rank(world)?, world.rank(), 1 % world.size());
        println!("rank {rank} of {} on {}", world.size(), queue.device());

        let values = Buffer::<f64>::new(n).named("values");
        queue.submit(|h| h.fill(h.write(&values), 0.0))?;
        if rank == 0 {
            queue.submit(|h| {
                let mut x = h.write(&values);
                h.parallel_for(n, kernel!(move |i| x[i] = 1.1 * i as f64))
            })?;
            queue.submit(|h| h.send(world, receiver, TAG, h.read(&values)))?;
        }
        if rank == receiver {
            queue.submit(|h| h.receive(world, 0, TAG, h.write(&values)))?;
        }

        if rank <= receiver {
            let x = values.host_read()?;
            println!("rank {rank}: {}", common::spaced(x.iter().take(8).map(|&value| value as f32)));
            common::check(x.iter().enumerate().all(|(i, &value)| value == 1.1 * i as f64), "the message")?;
        }
        Ok(())
    })
}
