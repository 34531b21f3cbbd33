//! Each rank picks a device, by its number on its node, and adds two vectors in managed memory.
//!
//! ```text
//! host writes x and y -> add -> host reads y
//! ```
//!
//! `vector_add [N]`

mod common;

use syclet::prelude::*;

fn main() -> syclet::Result<()> {
    let [n] = common::arguments([("N", 1 << 20)])?;
    World::run(2, |world| {
        let queue = Queue::for_rank(world)?;
        let [x, y] = ["x", "y"].map(|name| Buffer::<f32>::new_in(n, Memory::Managed).named(name));
        x.host_write()?.fill(1.0);
        y.host_write()?.fill(2.0);

        queue.submit(|h| {
            let (x, mut y) = (h.read(&x), h.read_write(&y));
            h.parallel_for(n, kernel!(move |i| y[i] += x[i]))
        })?;

        let error = y.host_read()?.iter().map(|value| (value - 3.0).abs()).max_by(f32::total_cmp).unwrap_or(0.0);
        println!("rank {} on {}: Max error: {error}", world.rank(), queue.device());
        common::check(error == 0.0, "the sum")
    })
}
