//! The operators that kernels reduce and scan with: the built-in ones, and a user's.

use std::marker::PhantomData;

use super::closure::conjure;
use super::ir::{Expr, Fold};
use super::stage::recorder::{close, open, reserve};
use super::stage::{Raw, Val, array, branch, constant};
use crate::model::classes::Bits;
use crate::model::{BitAnd, BitOr, BitXor, Builtin, Element, Max, Min, Number, Product, Sum};

/// An operator that can reduce values of type `T`.
///
/// The built-in operators are defined on numbers, and element by element on arrays of them.
/// [`reducer!`](crate::reducer) makes others.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot reduce values of type `{T}`",
    note = "make an operator with `reducer!(identity, |a, b| ..)`"
)]
pub trait Reducer<T: Element>: Copy + sealed::Sealed {
    /// The value that changes nothing.
    fn identity() -> T;

    /// Combines two values.
    fn combine(a: T, b: T) -> T;

    /// The twin of `combine`.
    #[doc(hidden)]
    fn staged(a: Val<T>, b: Val<T>) -> Val<T>;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! builtin {
    ($($name:ident where $class:ident: |$a:ident, $b:ident| $staged:expr;)*) => {$(
        impl sealed::Sealed for $name {}

        impl<T: Number + $class> Reducer<T> for $name where Self: Builtin<T> {
            #[inline(always)]
            fn identity() -> T {
                Self::IDENTITY
            }

            #[inline(always)]
            fn combine(a: T, b: T) -> T {
                Self::apply(a, b)
            }

            fn staged($a: Val<T>, $b: Val<T>) -> Val<T> {
                $staged
            }
        }

        impl<T: Number + $class, const N: usize> Reducer<[T; N]> for $name where Self: Builtin<T> {
            #[inline(always)]
            fn identity() -> [T; N] {
                [Self::IDENTITY; N]
            }

            #[inline(always)]
            fn combine(a: [T; N], b: [T; N]) -> [T; N] {
                std::array::from_fn(|k| Self::apply(a[k], b[k]))
            }

            fn staged(a: Val<[T; N]>, b: Val<[T; N]>) -> Val<[T; N]> {
                let (a, b) = (a.split(), b.split());
                array(std::array::from_fn(|k| <Self as Reducer<T>>::staged(a[k], b[k])))
            }
        }
    )*};
}
builtin! {
    Sum where Number: |a, b| a.add(b);
    Product where Number: |a, b| a.mul(b);
    Min where Number: |a, b| branch(b.lt(a)).then(b).otherwise(a);
    Max where Number: |a, b| branch(b.gt(a)).then(b).otherwise(a);
    BitAnd where Bits: |a, b| a.bitand(b);
    BitOr where Bits: |a, b| a.bitor(b);
    BitXor where Bits: |a, b| a.bitxor(b);
}

/// The value of `reducer!`. Its closures capture nothing, so their types are all it needs.
pub struct Custom<Closures>(PhantomData<fn() -> Closures>);

impl<Closures> Clone for Custom<Closures> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<Closures> Copy for Custom<Closures> {}
impl<Closures> sealed::Sealed for Custom<Closures> {}

impl<T: Element, Identity, Body, Twin> Reducer<T> for Custom<(Identity, Body, Twin)>
where
    Identity: Fn() -> T + Copy,
    Body: Fn(T, T) -> T + Copy,
    Twin: Fn(Val<T>, Val<T>) -> Val<T> + Copy,
{
    #[inline(always)]
    fn identity() -> T {
        // SAFETY: `draft_reducer` was given a value of each of the three types.
        unsafe { conjure::<Identity>()() }
    }

    #[inline(always)]
    fn combine(a: T, b: T) -> T {
        // SAFETY: as above.
        unsafe { conjure::<Body>()(a, b) }
    }

    fn staged(a: Val<T>, b: Val<T>) -> Val<T> {
        // SAFETY: as above.
        unsafe { conjure::<Twin>()(a, b) }
    }
}

/// An operator that nobody has vouched for yet.
pub struct Draft<Closures>(Custom<Closures>);

/// Gives the closures of `reducer!` their signatures, outside any `unsafe` block.
pub fn draft_reducer<T: Element, Identity, Body, Twin>(_: Identity, _: Body, _: Twin) -> Draft<(Identity, Body, Twin)>
where
    Identity: Fn() -> T + Copy,
    Body: Fn(T, T) -> T + Copy,
    Twin: Fn(Val<T>, Val<T>) -> Val<T> + Copy,
{
    Draft(Custom(PhantomData))
}

impl<Closures> Draft<Closures> {
    /// # Safety
    /// The twin is the one that `reducer!` writes for the body.
    pub unsafe fn vouch(self) -> Custom<Closures> {
        self.0
    }
}

/// Records an operator.
pub(super) fn record<T: Element, Op: Reducer<T>>() -> Fold {
    open();
    let identity = constant(Op::identity()).raw().id();
    let identity = (close(), identity);
    let operands = [(); 2].map(|()| reserve(T::TYPE.into(), Expr::Operand));
    open();
    let result = Op::staged(Raw::of(operands[0]).typed(), Raw::of(operands[1]).typed()).raw().id();
    Fold { identity, operands, combined: (close(), result) }
}
