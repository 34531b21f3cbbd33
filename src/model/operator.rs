//! The operators that kernels and collectives both reduce with.

use super::Number;

/// A built-in operator, as data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Operator {
    Sum,
    Product,
    Min,
    Max,
    BitAnd,
    BitOr,
    BitXor,
}

/// A built-in operator that is defined on `T`.
pub trait Builtin<T: Number>: Copy + Send + Sync + 'static + sealed::Sealed {
    /// Which one.
    #[doc(hidden)]
    const OPERATOR: Operator;

    /// The value that changes nothing.
    const IDENTITY: T;

    /// Combines two values.
    fn apply(a: T, b: T) -> T;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! markers {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;
        impl sealed::Sealed for $name {}
    )*};
}
markers! {
    /// Adds. Integers wrap.
    Sum
    /// Multiplies. Integers wrap.
    Product
    /// Keeps the least value. A NaN is passed over.
    Min
    /// Keeps the greatest value. A NaN is passed over.
    Max
    /// Keeps the bits that are set in every value.
    BitAnd
    /// Keeps the bits that are set in any value.
    BitOr
    /// Keeps the bits that are set in an odd number of values.
    BitXor
}

macro_rules! builtin {
    ($types:tt $($name:ident: $identity:expr, $apply:expr;)*) => {
        $(builtin!(@each $types $name, $identity, $apply);)*
    };
    (@each [$($rust:ty)*] $name:ident, $identity:expr, $apply:expr) => {$(
        const _: () = {
            type T = $rust;
            impl Builtin<T> for $name {
                const OPERATOR: Operator = Operator::$name;
                const IDENTITY: T = $identity;

                #[inline(always)]
                fn apply(a: T, b: T) -> T {
                    ($apply)(a, b)
                }
            }
        };
    )*};
}
builtin! {
    [i8 i16 i32 i64 isize u8 u16 u32 u64 usize]
    Sum: 0, T::wrapping_add;
    Product: 1, T::wrapping_mul;
    Min: T::MAX, T::min;
    Max: T::MIN, T::max;
    BitAnd: !0, std::ops::BitAnd::bitand;
    BitOr: 0, std::ops::BitOr::bitor;
    BitXor: 0, std::ops::BitXor::bitxor;
}
// A comparison, unlike `f64::min`, settles which zero wins, so every device gives the same bits.
builtin! {
    [f32 f64]
    Sum: 0.0, std::ops::Add::add;
    Product: 1.0, std::ops::Mul::mul;
    Min: T::INFINITY, |a: T, b: T| if b < a { b } else { a };
    Max: T::NEG_INFINITY, |a: T, b: T| if b > a { b } else { a };
}
