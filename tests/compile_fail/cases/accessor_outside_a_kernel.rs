use syclet::prelude::*;

fn main() -> syclet::Result<()> {
    let buffer = Buffer::<f32>::new(4);
    Queue::new()?.submit(|h| {
        let x = h.read(&buffer);
        h.host_task(move |_| Ok(println!("{}", x[0usize])))
    })?;
    Ok(())
}
