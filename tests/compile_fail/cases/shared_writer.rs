use syclet::prelude::*;

fn clones<'g>(h: &Handler<'g>, data: &Buffer<f64>) {
    let _ = h.write(data).clone();
}

fn uses_twice<'g>(h: &Handler<'g>, data: &Buffer<f64>) {
    let mut x = h.write(data);
    let mut y = x;
    let _ = h.parallel_for(4, kernel!(move |i| x[i] = 1.0));
    let _ = h.parallel_for(4, kernel!(move |i| y[i] = 2.0));
}

fn main() {}
