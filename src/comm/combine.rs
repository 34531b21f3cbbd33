//! Reduces host bytes element by element, given an operator and a type as data.

use std::slice;

use super::data::Data;
use crate::model::{BitAnd, BitOr, BitXor, Builtin, Max, Min, Number, Operator, Product, Scalar, Sum};

/// An operator on one type.
#[derive(Clone, Copy)]
pub struct Combiner(unsafe fn(*mut u8, *const u8, usize, bool));

impl Combiner {
    /// The combiner, if the operator is defined on the type.
    pub fn new(operator: Operator, scalar: Scalar) -> Option<Self> {
        macro_rules! table {
            ($([$($rust:ty)*] $operators:tt)*) => {$($(table!(@row $rust, $operators);)*)*};
            (@row $rust:ty, [$($name:ident)*]) => {$(
                if (scalar, operator) == (<$rust>::SCALAR, Operator::$name) {
                    return Some(Self(combine::<$rust, $name>));
                }
            )*};
        }
        table! {
            [f64 f32] [Sum Product Min Max]
            [i8 i16 i32 i64 u8 u16 u32 u64] [Sum Product Min Max BitAnd BitOr BitXor]
        }
        None
    }

    /// Folds `from`, which is one run, into `into`. `reversed` makes `from` the left operand.
    ///
    /// # Safety
    /// Both are aligned host memory of one length. They do not overlap, and nothing else uses them.
    pub unsafe fn apply(self, into: &Data, from: &Data, reversed: bool) {
        let mut from = from.run().expect("the operand is one run");
        for (row, bytes) in into.rows() {
            // SAFETY: the caller's promise; the rows add up to the length of `from`.
            unsafe { self.0(row, from, bytes, reversed) };
            from = from.wrapping_add(bytes);
        }
    }
}

unsafe fn combine<T: Number, O: Builtin<T>>(into: *mut u8, from: *const u8, bytes: usize, reversed: bool) {
    let len = bytes / size_of::<T>();
    // SAFETY: the promise made to `Combiner::apply`.
    let (into, from) =
        unsafe { (slice::from_raw_parts_mut(into.cast(), len), slice::from_raw_parts(from.cast(), len)) };
    // `Min` and `Max` pass over a NaN only on the right, so the left starts from the identity.
    let apply = |a, b| match O::OPERATOR {
        Operator::Min | Operator::Max => O::apply(O::apply(O::IDENTITY, a), b),
        _ => O::apply(a, b),
    };
    for (into, &from) in into.iter_mut().zip(from) {
        *into = if reversed { apply(from, *into) } else { apply(*into, from) };
    }
}
