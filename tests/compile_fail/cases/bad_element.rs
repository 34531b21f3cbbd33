use syclet::prelude::*;

#[derive(Clone, Copy, Element)]
struct Unordered {
    x: f64,
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Padded {
    flag: u8,
    x: f64,
}

fn main() {}
