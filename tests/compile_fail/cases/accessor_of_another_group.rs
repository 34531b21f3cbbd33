use syclet::prelude::*;

fn borrows(queue: &Queue, data: &Buffer<f64>) {
    let _ = queue.submit(|outer| {
        let mut x = outer.write(data);
        let _ = queue.submit(|inner| inner.single_task(kernel!(move || x[0] = 1.0)));
        outer.single_task(kernel!(move || {}))
    });
}

fn main() {}
