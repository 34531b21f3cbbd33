//! The C++ names and definitions of the IR's types.
//!
//! A name spells out the layout, so programs that share a source share their types.

use crate::kernel::ir::Type;
use crate::model::Scalar;

/// An array is a struct with the member `e`. The fields of a struct are `m0`, `m1` and so on.
pub fn name(ty: &Type) -> String {
    match ty {
        Type::Scalar(scalar) => scalar.to_string(),
        Type::Array(element, len) => format!("A{len}_{}", name(element)),
        Type::Struct(fields) => fields.iter().fold(format!("S{}", fields.len()), |all, (_, ty)| all + "_" + &name(ty)),
    }
}

/// Appends the definition of `ty` and of its parts, unless `source` has them.
pub fn define(ty: &Type, source: &mut String) {
    let own = name(ty);
    let guard = format!("#ifndef SY_{own}\n");
    if ty.scalar().is_some() || source.contains(&guard) {
        return;
    }
    let mut member = |part: &Type, declarator: String| {
        define(part, source);
        format!(" {} {declarator};", name(part))
    };
    let members: String = match ty {
        Type::Array(element, len) => member(element, format!("e[{}]", len.max(&1))),
        _ => (0..ty.parts()).map(|position| member(ty.part(position), format!("m{position}"))).collect(),
    };
    *source += &format!("{guard}#define SY_{own}\nstruct {own} {{{members} }};\n#endif\n");
}

/// The unsigned integer of so many bytes.
pub fn unsigned(bytes: usize) -> String {
    format!("u{}", 8 * bytes)
}

/// The primitive with these bits.
pub fn literal(bits: u64, scalar: Scalar) -> String {
    if scalar.is_float() {
        format!("sy_float(({}){bits:#x}ull)", unsigned(scalar.size()))
    } else {
        format!("({scalar}){bits}ull")
    }
}
