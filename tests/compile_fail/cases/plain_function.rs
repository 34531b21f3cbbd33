use syclet::prelude::*;

fn twice(n: usize) -> usize {
    2 * n
}

fn calls() {
    let _ = kernel!(move |i| _ = twice(i));
}

fn main() {}
