use syclet::prelude::*;

fn captures_a_vector<'g>(h: &Handler<'g>, data: &Buffer<f64>, weights: Vec<f64>) {
    let mut x = h.write(data);
    let _ = h.parallel_for(4, kernel!(move |i| x[i] = weights[i]));
}

fn has_too_few_indices<'g>(h: &Handler<'g>) {
    let _ = h.parallel_for([4, 4], kernel!(move |_| {}));
}

fn wants_a_small_atomic<'g>(h: &Handler<'g>, data: &Buffer<u8>) {
    let _ = h.atomic(data);
}

fn main() {}
