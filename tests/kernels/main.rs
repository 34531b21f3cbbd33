//! Kernels give what plain Rust gives, on every device. `tests/emulator/run` supplies a GPU where
//! there is none, and runs the emitted C++ under g++.

#[path = "../support/mod.rs"]
mod support;

/// Asserts that `$body`, as a kernel on each device, gives what it gives as a plain closure.
macro_rules! agree {
    ($inputs:expr, |$input:ident: $ty:ty| $body:expr) => {
        agree!($inputs, PartialEq::eq, |$input: $ty| $body)
    };
    ($inputs:expr, $same:expr, |$input:ident: $ty:ty| $body:expr) => {{
        let inputs: Vec<$ty> = $inputs;
        let expected: Vec<_> = inputs.iter().copied().map(|$input: $ty| $body).collect();
        let (from, to) = (Buffer::from(inputs.clone()), crate::like(&expected));
        crate::support::on_each_device(|queue| {
            let to = to();
            queue.submit(|h| {
                let (x, mut y) = (h.read(&from), h.write(&to));
                h.parallel_for(
                    from.len(),
                    kernel!(move |i| {
                        let $input: $ty = x[i];
                        y[i] = $body
                    }),
                )
            })?;
            crate::compare(&inputs, &to.to_vec()?, &expected, $same);
            Ok(())
        });
    }};
}

mod accessors;
mod control;
mod faults;
mod groups;
mod language;
mod operations;
mod reductions;
mod scans;
mod source;

use std::fmt::Debug;

use syclet::{Buffer, Element};

fn like<T: Element>(values: &[T]) -> impl Fn() -> Buffer<T> + use<T> {
    let len = values.len();
    move || Buffer::new(len)
}

#[track_caller]
fn compare<I: Debug, T: Debug>(inputs: &[I], actual: &[T], expected: &[T], same: impl Fn(&T, &T) -> bool) {
    assert_eq!(actual.len(), expected.len());
    for ((input, actual), expected) in inputs.iter().zip(actual).zip(expected) {
        assert!(same(actual, expected), "for {input:?}\n the kernel gave {actual:?}\n and Rust gives  {expected:?}");
    }
}

/// Seeded values in `-0.5..0.5`, whose sums round differently in different orders.
fn noise(len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.f32() - 0.5).collect()
}
