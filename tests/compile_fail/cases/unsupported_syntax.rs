use syclet::prelude::*;

fn syntax() {
    let _ = kernel!(move |i, j| {});
    let _ = kernel!(move |mut i| i = 0);
    let _ = kernel!(move |i| println!("{i}"));
    let _ = kernel!(move |i| { let twice = |n| 2 * n; });
    let _ = kernel!(move |i| { let sum = [1, 2].iter().sum(); });
    let _ = kernel!(move |i| { let n = i.isqrt(); });
    let _ = kernel!(move |i| { let n = std::cmp::min(i, 3); });
    let _ = kernel!(move |i| unsafe {});
    let _ = kernel!(move |i| if let 3 = i {});
    let _ = kernel!(move |i| { use std::cmp as __k; });
    let scale = 2;
    let _ = reducer!(0, |a, b| a + scale * b);
}

fn main() {}
