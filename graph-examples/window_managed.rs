//! A window over managed GPU memory on rank 0 and host memory on rank 1, which edits the former.
//!
//! ```text
//! rank 0:  count up -> fence -------------> fence
//!                        | get                ^ put
//! rank 1:              fence -> subtract -> fence
//! ```
//!
//! `window_managed [N]`. One rank plays both parts; ranks past the second only join the fences.

mod common;

use syclet::prelude::*;

fn main() -> syclet::Result<()> {
    let [n] = common::arguments([("N", 1 << 20)])?;
    World::run(2, |world| {
        let (rank, editor) = (world.rank(), 1 % world.size());
        let queue = if rank == 0 { Queue::for_rank(world)? } else { Queue::on(&Device::cpu())? };
        let table = match rank {
            0 => Buffer::<i32>::new_in(n, Memory::Managed),
            _ => Buffer::new_in(if rank == editor { n } else { 0 }, Memory::Host),
        };
        let window = Window::over(world, &table)?;
        let show = |sign: i32| {
            let values = table.host_read()?;
            println!("rank {rank} on {}: {}", queue.device(), common::spaced(values.iter().take(10)));
            common::check(
                values.iter().enumerate().all(|(i, &value)| value == sign.wrapping_mul(i as i32)),
                "the table",
            )
        };

        if rank == 0 {
            queue.submit(|h| {
                let mut t = h.write(&table);
                h.parallel_for(n, kernel!(move |i| t[i] = i as i32))
            })?;
        }
        let theirs = window.remote(0)?;
        if rank == editor {
            queue.submit(|h| h.get(&window, theirs, h.write(&table)))?;
        }
        queue.submit(|h| h.fence(&window))?;

        if rank == editor {
            show(1)?;
            queue.submit(|h| {
                let mut t = h.read_write(&table);
                h.parallel_for(n, kernel!(move |i| t[i] -= 2 * i as i32))
            })?;
            queue.submit(|h| h.put(&window, h.read(&table), theirs))?;
        }
        queue.submit(|h| h.fence(&window))?;
        if rank == 0 { show(-1) } else { queue.wait() }
    })
}
