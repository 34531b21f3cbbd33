use syclet::prelude::*;

fn escapes(queue: &Queue, data: &Buffer<f64>) {
    let mut kept = None;
    let _ = queue.submit(|h| {
        kept = Some(h.read(data));
        h.single_task(kernel!(move || {}))
    });
}

fn main() {}
