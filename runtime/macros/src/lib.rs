//! The derive macros of Anabranch. Use them as `anabranch::Args` and `anabranch::RowValue`.

mod args;
mod row_value;

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Data, DataStruct, DeriveInput, Fields, FieldsNamed, Ident};

/// Implements `Args` for a struct with named fields. The trait's documentation lists the attributes.
#[proc_macro_derive(Args, attributes(arg))]
pub fn derive_args(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    args::expand(&input).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Implements `RowValue` for a struct with named fields. A field may have `#[field(rename = "name")]`, and an
/// extension type as `#[field(extension = "arrow.json")]`.
#[proc_macro_derive(RowValue, attributes(field))]
pub fn derive_row_value(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    row_value::expand(&input).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn named_fields<'a>(input: &'a DeriveInput, otherwise: &str) -> syn::Result<&'a FieldsNamed> {
    match &input.data {
        Data::Struct(DataStruct { fields: Fields::Named(fields), .. }) => Ok(fields),
        _ => Err(syn::Error::new_spanned(&input.ident, otherwise)),
    }
}

/// Authors depend on `anabranch` or on `anabranch-core`, perhaps under another name.
fn crate_root() -> TokenStream {
    let name = ["anabranch-core", "anabranch"].into_iter().find_map(|package| match crate_name(package) {
        Ok(FoundCrate::Name(name)) => Some(name),
        Ok(FoundCrate::Itself) => Some(package.replace('-', "_")),
        Err(_) => None,
    });
    let name = Ident::new(name.as_deref().unwrap_or("anabranch"), Span::call_site());
    quote!(::#name)
}
