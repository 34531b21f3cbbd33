//! `#[derive(Element)]`: checks that a struct is plain bytes, and describes them.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Result, parse_quote};

use crate::translator::member_name;

pub fn derive(item: &DeriveInput) -> Result<TokenStream> {
    let name = &item.ident;
    let fields = match &item.data {
        Data::Struct(data) if !data.fields.is_empty() => &data.fields,
        _ => {
            return Err(Error::new(
                name.span(),
                "only a struct with fields can be an `Element`: keep an enum as an integer",
            ));
        }
    };
    let reprs = item.attrs.iter().filter(|attribute| attribute.path().is_ident("repr"));
    let reprs: Vec<_> = reprs.map(|repr| Ok(repr.meta.require_list()?.tokens.to_string())).collect::<Result<_>>()?;
    if reprs != ["C"] && reprs != ["transparent"] {
        return Err(Error::new(
            name.span(),
            "an `Element` needs `#[repr(C)]` and no other `repr`, so that devices agree on its layout",
        ));
    }

    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    let names = fields.members().map(|member| member_name(&member));
    let mut generics = item.generics.clone();
    for parameter in generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(::syclet::kernel::stage::Element));
    }
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let message =
        format!("`{name}` has padding: reorder its fields from largest to smallest, or add a field to fill the gap");
    let check = if generics.params.is_empty() {
        quote!(::core::assert!(::core::mem::size_of::<#name>() == 0 #(+ ::core::mem::size_of::<#types>())*, #message);)
    } else {
        same_type(&types)?
    };
    let text = name.to_string();
    Ok(quote! {
        const _: () = {
            use ::syclet::kernel::stage as __k;
            #check
            // SAFETY: the fields are elements, in order and with no padding between them.
            unsafe impl #parameters __k::Zeroable for #name #arguments #bounds {}
            unsafe impl #parameters __k::Pod for #name #arguments #bounds {}
            unsafe impl #parameters __k::Element for #name #arguments #bounds {
                const TYPE: __k::ElementType = __k::ElementType::Struct(#text, &[#((#names, <#types as __k::Element>::TYPE)),*]);
            }
        };
    })
}

/// Fields that are all one type, or arrays of it, leave no padding whatever that type is.
fn same_type(types: &[&syn::Type]) -> Result<TokenStream> {
    fn innermost(ty: &syn::Type) -> String {
        if let syn::Type::Array(array) = ty { innermost(&array.elem) } else { quote!(#ty).to_string() }
    }
    match types.iter().find(|ty| innermost(ty) != innermost(types[0])) {
        Some(other) => {
            Err(Error::new_spanned(other, "the fields of a generic `Element` must all be one type, or arrays of it"))
        }
        None => Ok(TokenStream::new()),
    }
}
