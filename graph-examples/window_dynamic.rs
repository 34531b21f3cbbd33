//! Two dynamic windows, with attachments of mixed types, of which two overlap.
//!
//! ```text
//! rank 0:  attach -> broadcast where -----------> fence, fence -> detach
//! others:            broadcast where -> 4 gets -> fence, fence
//! ```
//!
//! `window_dynamic`. A lone rank gets from itself.

mod common;

use syclet::Result;
use syclet::prelude::*;

/// Attaches `buffer` on rank 0, and tells every rank where it is.
fn publish<T: Element>(queue: &Queue, world: &World, window: &Window, buffer: &Buffer<T>) -> Result<Remote<T>> {
    let place = if world.rank() == 0 { Buffer::from([window.attach(buffer)?]) } else { Buffer::new(1) };
    queue.submit(|h| h.broadcast(world, 0, h.read_write(&place)))?;
    Ok(place.to_vec()?[0])
}

/// A new buffer, which the window's next fence fills from `remote`.
fn fetch<T: Element>(queue: &Queue, window: &Window, remote: Remote<T>) -> Result<Buffer<T>> {
    let copy = Buffer::new(remote.len());
    queue.submit(|h| h.get(window, remote, h.write(&copy)))?;
    Ok(copy)
}

fn main() -> Result<()> {
    let [] = common::arguments([])?;
    World::run(2, |world| {
        let queue = Queue::for_rank(world)?;
        let (first, second) = (Window::dynamic(world)?, Window::dynamic(world)?);
        let units: Buffer<i32> = (0..10).collect();
        let hundreds: Buffer<i32> = (0..5).map(|i| 100 * i).collect();
        let reals: Buffer<f64> = (0..5).map(|i| 5.5 * f64::from(i)).collect();

        let a = publish(&queue, world, &first, &units)?;
        let b = publish(&queue, world, &second, &hundreds)?;
        let c = publish(&queue, world, &second, &reals)?;
        let d = publish(&queue, world, &first, &reals.slice(2..))?;

        let copies = match world.rank() > 0 || world.size() == 1 {
            true => Some((
                fetch(&queue, &first, a)?,
                fetch(&queue, &second, b)?,
                fetch(&queue, &second, c)?,
                fetch(&queue, &first, d)?,
            )),
            false => None,
        };
        queue.submit(|h| h.fence(&first))?;
        queue.submit(|h| h.fence(&second))?;

        if world.rank() == 0 {
            first.detach(a)?;
            second.detach(b)?;
            second.detach(c)?;
            first.detach(d)?;
        }
        if let Some((a, b, c, d)) = copies {
            use common::spaced;
            let got = [spaced(a.to_vec()?), spaced(b.to_vec()?), spaced(c.to_vec()?), spaced(d.to_vec()?)].join("; ");
            println!("rank {}: {got}", world.rank());
            common::check(got == "0 1 2 3 4 5 6 7 8 9; 0 100 200 300 400; 0 5.5 11 16.5 22; 11 16.5 22", "the gets")?;
        }
        Ok(())
    })
}
