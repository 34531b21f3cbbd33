use syclet::prelude::*;

fn changes_a_number<'g>(h: &Handler<'g>, data: &Buffer<f64>) {
    let (x, mut sum) = (h.read(data), 0.0f64);
    let _ = h.parallel_for(4, kernel!(move |i| sum += x[i]));
}

fn writes_through_a_reader<'g>(h: &Handler<'g>, data: &Buffer<f64>) {
    let mut x = h.read(data);
    let _ = h.parallel_for(4, kernel!(move |i| x[i] = 1.0));
}

fn main() {}
