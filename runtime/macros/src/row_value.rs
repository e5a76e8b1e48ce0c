//! `#[derive(RowValue)]`.

use std::collections::HashSet;

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{DeriveInput, Field, Ident, Index, LitStr, parse_quote};

use crate::{crate_root, named_fields};

pub(crate) fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let needs_fields = "`RowValue` needs a struct with named fields; for an enum, take or return a `String`";
    let fields = &named_fields(input, needs_fields)?.named;
    if fields.is_empty() {
        return Err(syn::Error::new_spanned(&input.ident, "`RowValue` needs at least one field"));
    }
    if let Some(lifetime) = input.generics.lifetimes().next() {
        return Err(syn::Error::new_spanned(
            lifetime,
            "a `RowValue` owns its fields; for `&str` write `String`",
        ));
    }
    // Its Arrow type would have no end, and the stack would overflow at registration.
    if let Some(field) = fields.iter().find(|field| mentions(field.ty.to_token_stream(), &input.ident)) {
        let advice =
            "a `RowValue` cannot contain itself; give a tree as rows that name their parent, or as JSON";
        return Err(syn::Error::new_spanned(&field.ty, advice));
    }
    let (root, mut names) = (crate_root(), HashSet::new());
    let declared =
        fields.iter().map(|field| declare(field, &root, &mut names)).collect::<syn::Result<Vec<_>>>()?;
    let idents = Vec::from_iter(fields.iter().map(|field| &field.ident));
    let types = Vec::from_iter(fields.iter().map(|field| &field.ty));
    let places = Vec::from_iter((0..fields.len()).map(Index::from));

    let (name, mut generics) = (&input.ident, input.generics.clone());
    if generics.type_params().next().is_some() {
        let bounds = types.iter().map::<syn::WherePredicate, _>(|ty| parse_quote!(#ty: #root::derive::Slot));
        generics.make_where_clause().predicates.extend(bounds.chain([parse_quote!(Self: Send + 'static)]));
    }
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    let (array, option) = (quote!(#root::arrow::array), quote!(::core::option::Option));
    Ok(quote! {
        impl #impl_generics #root::ColumnType for #name #type_generics #where_clause {
            type Array = #array::StructArray;

            fn data_type() -> #option<#root::arrow::datatypes::DataType> {
                #option::Some(#root::arrow::datatypes::DataType::Struct(::std::vec![#(#declared),*].into()))
            }

            fn downcast(array: &#array::ArrayRef) -> &#array::StructArray {
                #array::AsArray::as_struct(array)
            }
        }

        impl #impl_generics #root::RowValue for #name #type_generics #where_clause {
            fn array(
                values: impl ::core::iter::IntoIterator<Item = #option<Self>>,
            ) -> #root::Result<#array::ArrayRef> {
                let mut columns = (#(::std::vec::Vec::<#option<<#types as #root::derive::Slot>::Value>>::new(),)*);
                let mut is_valid = ::std::vec::Vec::new();
                for value in values {
                    is_valid.push(value.is_some());
                    match value {
                        #option::Some(value) => { #(columns.#places.push(#root::derive::Slot::empty(value.#idents));)* }
                        #option::None => { #(columns.#places.push(#option::None);)* }
                    }
                }
                #root::derive::structs::<Self>(::std::vec![#(#root::RowValue::array(columns.#places)?),*], is_valid)
            }

            fn read_valid(array: &#array::StructArray, row: usize) -> #root::Result<Self> {
                ::core::result::Result::Ok(Self { #(#idents: #root::derive::read_field(array, #places, row)?),* })
            }
        }

        impl #impl_generics #root::derive::NotVec for #name #type_generics #where_clause {}
    })
}

/// After `::`, the same name is another type's.
fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    let mut is_qualified = false;
    tokens.into_iter().any(|token| {
        let is_own = match &token {
            TokenTree::Group(group) => mentions(group.stream(), name),
            TokenTree::Ident(ident) => !is_qualified && (ident == name || ident == "Self"),
            _ => false,
        };
        is_qualified = matches!(token, TokenTree::Punct(punct) if punct.as_char() == ':');
        is_own
    })
}

/// An expression that makes the Arrow field.
fn declare(field: &Field, root: &TokenStream, names: &mut HashSet<String>) -> syn::Result<TokenStream> {
    let mut name = field.ident.as_ref().map(|ident| ident.unraw().to_string()).unwrap_or_default();
    let mut extension = quote!(::core::option::Option::None);
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("field")) {
        attribute.parse_nested_meta(|meta| {
            let text = || meta.value()?.parse::<LitStr>();
            match meta.path.require_ident()?.to_string().as_str() {
                "rename" => name = text()?.value(),
                "extension" => extension = text().map(|text| quote!(::core::option::Option::Some(#text)))?,
                _ => return Err(meta.error("expected `rename = \"...\"` or `extension = \"...\"`")),
            }
            Ok(())
        })?;
    }
    if !names.insert(name.clone()) {
        return Err(syn::Error::new_spanned(field, format!("two fields are named `{name}`")));
    }
    let ty = &field.ty;
    Ok(quote!(#root::derive::field::<#ty>(#name, #extension)))
}
