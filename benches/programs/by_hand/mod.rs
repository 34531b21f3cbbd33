//! The hand-written versions for the CPU: slice loops, shared out by rayon and compiled for the widest
//! vectors that the processor has. Small work stays on one thread.

/// Evaluates an expression in code that is compiled for each instruction set.
macro_rules! simd {
    ($body:expr) => {
        $crate::by_hand::dispatch(
            #[inline(always)]
            || $body,
        )
    };
}

pub mod cholesky;
pub mod features;
pub mod multigrid;
pub mod programs;

use rayon::prelude::*;
use syclet::Element;

/// The fewest elements that are worth a task.
const GRAIN: usize = 1 << 14;
/// How many partial results a reduction keeps, so that it can use vectors.
const LANES: usize = 32;

/// The bound makes the closure one that is called directly, and so inlined where the instruction set is known.
#[inline(always)]
fn dispatch<R>(body: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(body)
}

/// Memory on the device, as `programs.cu` also takes it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Array {
    pub first: *mut u8,
    pub bytes: usize,
}

/// A case's arrays, each of which can be taken once.
pub struct Arrays<'a>(std::slice::Iter<'a, Array>);

impl<'a> Arrays<'a> {
    /// # Safety
    /// The arrays are initialised host memory that nothing else uses, and do not overlap.
    pub unsafe fn new(arrays: &'a [Array]) -> Self {
        Self(arrays.iter())
    }

    fn take<T: Element>(&mut self) -> &'a mut [T] {
        let Array { first, bytes } = *self.0.next().expect("the case has another array");
        // SAFETY: the promise made to `new`.
        bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(first, bytes) })
    }

    /// An input and an output.
    fn pair<T: Element, U: Element>(&mut self) -> (&'a [T], &'a mut [U]) {
        (self.take(), self.take())
    }
}

/// Each run of `len` elements, with its number.
fn rows_of<T: Send>(all: &mut [T], len: usize) -> impl IndexedParallelIterator<Item = (usize, &mut [T])> {
    all.par_chunks_mut(len).enumerate().with_min_len(GRAIN.div_ceil(len))
}

/// y = f(x), element by element.
fn map<T: Copy + Sync, U: Send>(x: &[T], y: &mut [U], f: impl Fn(T) -> U + Sync) {
    let parts = y.par_chunks_mut(GRAIN).zip(x.par_chunks(GRAIN));
    parts.for_each(|(y, x)| {
        simd!(for (y, &x) in y.iter_mut().zip(x) {
            *y = f(x);
        })
    });
}

#[inline(always)]
fn dot(x: &[f64], y: &[f64]) -> f64 {
    let ((x, x_rest), (y, y_rest), mut sums) = (x.as_chunks::<LANES>(), y.as_chunks::<LANES>(), [0.0; LANES]);
    for (x, y) in x.iter().zip(y) {
        for lane in 0..LANES {
            sums[lane] += x[lane] * y[lane];
        }
    }
    sums.iter().sum::<f64>() + x_rest.iter().zip(y_rest).map(|(x, y)| x * y).sum::<f64>()
}
