//! The macros of syclet. Use them through that crate.
//!
//! Each macro that takes code writes it twice: almost as it came, for the CPU, and as a staged twin
//! that records what it does. Invariant: the two mean the same, and whatever would make them differ
//! is a compile error.

mod calls;
mod control;
mod element;
mod expressions;
mod groups;
mod items;
mod patterns;
mod translator;

use proc_macro::TokenStream;
use syn::parse_macro_input;

fn finish(expansion: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    expansion.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes a closure into a kernel that any device can run.
///
/// `kernel!(move |i| ..)`, `|[i, j]|` and `|[i, j, k]|` are for `parallel_for`, and
/// `kernel!(move || ..)` is for `single_task`, and `kernel!(move |group, g| ..)` is for
/// `parallel_for_groups`. The closure captures accessors and plain values.
/// The manual's chapter on kernels says what its body may contain.
#[proc_macro]
pub fn kernel(input: TokenStream) -> TokenStream {
    finish(syn::parse(input).map_err(items::expected_closure).and_then(items::kernel))
}

/// Makes an operator for reductions and scans: `reducer!(identity, |a, b| ..)`.
///
/// The closure is written in the language of kernels, and captures nothing. It must be associative,
/// and for a reduction also commutative; `identity` must change nothing.
#[proc_macro]
pub fn reducer(input: TokenStream) -> TokenStream {
    finish(items::reducer(parse_macro_input!(input)))
}

/// Lets kernels call a function. Its body is written in the language of kernels.
///
/// The host can still call it too.
#[proc_macro_attribute]
pub fn function(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as syn::parse::Nothing);
    finish(items::function(parse_macro_input!(item)))
}

/// Lets buffers hold a struct. It must be `#[repr(C)]` and `Copy`, with elements as fields and no padding.
#[proc_macro_derive(Element)]
pub fn element(item: TokenStream) -> TokenStream {
    finish(element::derive(&parse_macro_input!(item)))
}
