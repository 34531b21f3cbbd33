//! The types that buffers hold, and their descriptions at run time.

use std::fmt;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Rem, RemAssign, Sub, SubAssign};

use super::classes::Primitive;

/// A primitive type. `usize` and `isize` are the 64-bit integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Scalar {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
}

impl Scalar {
    /// Bytes in one value.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether this is `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether this is a signed integer.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The layout of an element. It is the same on every rank of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElementType {
    /// A primitive.
    Scalar(Scalar),
    /// So many elements in a row.
    Array(&'static ElementType, usize),
    /// A `#[repr(C)]` struct with no padding: its name and its fields in order.
    Struct(&'static str, &'static [Field]),
}

/// A field of a struct element: its name and its type.
pub type Field = (&'static str, ElementType);

impl ElementType {
    /// Bytes in one element.
    pub fn size(&self) -> usize {
        match self {
            Self::Scalar(scalar) => scalar.size(),
            Self::Array(element, len) => element.size() * len,
            Self::Struct(_, fields) => fields.iter().map(|(_, field)| field.size()).sum(),
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => scalar.fmt(f),
            Self::Array(element, len) => write!(f, "[{element}; {len}]"),
            Self::Struct(name, _) => f.write_str(name),
        }
    }
}

/// A type that a buffer can hold: a number, an array of elements, or a struct that derives this.
///
/// # Safety
/// `TYPE` describes the type's layout exactly.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an `Element`",
    note = "elements are numbers of at most 64 bits, arrays of elements, and structs with `#[derive(Element)]`"
)]
pub unsafe trait Element: bytemuck::Pod + Send + Sync {
    /// The layout.
    #[doc(hidden)]
    const TYPE: ElementType;
}

/// An element that is a primitive number.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a primitive number of at most 64 bits",
    note = "for arithmetic on a struct in a kernel, write a `#[syclet::function]` over its fields"
)]
pub trait Number:
    Element
    + Primitive
    + PartialOrd
    + Default
    + fmt::Debug
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
    + RemAssign
{
    /// Which one.
    #[doc(hidden)]
    const SCALAR: Scalar;
}

const _: () = assert!(size_of::<usize>() == 8, "syclet needs a 64-bit target");

macro_rules! numbers {
    ($($rust:ty => $scalar:ident),*) => {$(
        // SAFETY: the scalar is this very type, or the integer of its size and sign.
        unsafe impl Element for $rust {
            const TYPE: ElementType = ElementType::Scalar(Scalar::$scalar);
        }
        impl Primitive for $rust {
            const PRIMITIVE: Scalar = Scalar::$scalar;
        }
        impl Number for $rust {
            const SCALAR: Scalar = Scalar::$scalar;
        }
    )*};
}
numbers!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, isize => I64, f32 => F32, f64 => F64);
numbers!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, usize => U64);

// SAFETY: an array is its elements in a row.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    const TYPE: ElementType = ElementType::Array(&T::TYPE, N);
}
