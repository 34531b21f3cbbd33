use syclet::prelude::*;

fn writes_next<'g>(h: &Handler<'g>, data: &Buffer<f64>) {
    let mut x = h.write(data);
    let _ = h.parallel_for(4, kernel!(move |i| x[i + 1] = 1.0));
}

fn reads_while_others_write<'g>(h: &Handler<'g>, data: &Buffer<f64>) {
    let mut x = h.read_write(data);
    let _ = h.parallel_for(4, kernel!(move |i| x[i] /= x[0]));
}

fn shadows_the_index<'g>(h: &Handler<'g>, data: &Buffer<f64>) {
    let mut x = h.write(data);
    let _ = h.parallel_for(4, kernel!(move |i| for i in 0..i { x[i] = 1.0 }));
}

fn swaps_the_axes<'g>(h: &Handler<'g>, data: &Buffer2<f64>) {
    let mut x = h.write(data);
    let _ = h.parallel_for([4, 4], kernel!(move |[i, j]| x[[j, i]] = 1.0));
}

fn main() {}
