//! Accessors: a command's declared uses of buffers.
//!
//! Invariant: an accessor is a slot in the bindings of one command. The lifetime `'g` is invariant
//! and names that command, and accessors cannot be cloned, so each slot has one user.

use std::marker::PhantomData;

/// Makes `'g` invariant, and leaves the accessor `Send`.
pub(super) type Brand<'g, X> = PhantomData<fn(&'g ()) -> (&'g (), X)>;

/// Nothing has this. It lets the compiler explain why an accessor cannot be indexed where it was declared.
#[diagnostic::on_unimplemented(
    message = "an accessor can be indexed only inside `kernel!`",
    note = "for a kernel, write `kernel!(move |i| ..)`",
    note = "in a task, use `t.slice(&x)` or `t.slice_mut(&mut x)`"
)]
pub trait InsideKernel {
    fn never(self) -> !;
}

macro_rules! indexed_in_kernels {
    ($($name:ident)*) => {$(
        #[doc(hidden)]
        impl<T, I, At: InsideKernel> std::ops::Index<At> for $name<'_, T, I> {
            type Output = T;

            fn index(&self, index: At) -> &T {
                index.never()
            }
        }
    )*};
}
indexed_in_kernels!(Read Write Atomic Scattered);

macro_rules! accessors {
    ($($(#[$doc:meta])* $name:ident<$second:ident $(= $default:ty)?>;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name<'g, T, $second $(= $default)?> {
            slot: usize,
            brand: Brand<'g, (T, $second)>,
        }

        impl<T, $second> $name<'_, T, $second> {
            #[inline(always)]
            pub(crate) fn new(slot: usize) -> Self {
                Self { slot, brand: PhantomData }
            }

            #[inline(always)]
            pub(crate) fn slot(&self) -> usize {
                self.slot
            }
        }
    )*};
}
accessors! {
    /// Lets a command read a buffer. A kernel may index it anywhere.
    Read<I = usize>;
    /// Lets a command read and assign a buffer.
    ///
    /// In a `parallel_for` the index is the item's own. If the buffer has more dimensions than the
    /// range, the further indices are free: each item has its own row or plane.
    Write<I = usize>;
    /// Lets a kernel fold values into a buffer of one element, with `combine(value)`.
    Reduction<Op>;
    /// Lets every item of a kernel update any element, as in `counts[bin].fetch_add(1)`.
    Atomic<I = usize>;
    /// Lets every item of a kernel read and assign any element, on the promise that they never collide.
    Scattered<I = usize>;
}

/// Gives each item of a kernel its own run of elements: `x[[i, k]]` is element `i * len + k`.
#[derive(Debug)]
pub struct Chunks<'g, T> {
    pub(super) whole: Write<'g, T>,
    pub(super) len: usize,
}

impl<'g, T> Write<'g, T> {
    /// Divides the buffer into chunks of `len` elements, one for each item. The last may be shorter.
    pub fn chunks(self, len: usize) -> Chunks<'g, T> {
        Chunks { whole: self, len }
    }
}
