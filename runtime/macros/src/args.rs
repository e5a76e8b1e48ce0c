//! `#[derive(Args)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Attribute, DeriveInput, Expr, ExprLit, Field, Lit, Meta, Path};

use crate::{crate_root, named_fields};

pub(crate) fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let fields = named_fields(input, "`Args` needs a struct with named fields")?;
    let root = crate_root();
    let mut params = Vec::new();
    let mut initializers = Vec::new();
    // Settings go last, so that the parameters proper are one slice.
    let mut fields: Vec<_> =
        fields.named.iter().map(|field| Ok((field, declare(field, &root)?))).collect::<syn::Result<_>>()?;
    fields.sort_by_key(|(_, declared)| declared.as_ref().is_some_and(|declared| declared.is_setting));
    for (field, declared) in fields {
        let ident = &field.ident;
        let position = params.len();
        match declared {
            Some(Declared { param, .. }) => {
                params.push(param);
                initializers.push(quote!(#ident: #root::derive::read(&supplied[#position])?));
            }
            None => initializers.push(quote!(#ident: ::core::default::Default::default())),
        }
    }
    let name = &input.ident;
    let (impl_generics, type_generics, where_clause) = input.generics.split_for_impl();
    Ok(quote! {
        impl #impl_generics #root::Args for #name #type_generics #where_clause {
            fn params() -> ::std::vec::Vec<#root::Param> {
                ::std::vec![#(#params),*]
            }

            fn read(supplied: &[#root::derive::Supplied]) -> #root::Result<Self> {
                ::core::result::Result::Ok(Self { #(#initializers),* })
            }
        }
    })
}

struct Declared {
    /// An expression that makes the `Param`.
    param: TokenStream,
    is_setting: bool,
}

/// A field's parameter, or `None` for a skipped field.
fn declare(field: &Field, root: &TokenStream) -> syn::Result<Option<Declared>> {
    let name = field.ident.as_ref().map(|ident| ident.unraw().to_string());
    let (ty, doc) = (&field.ty, doc_text(&field.attrs));
    let mut param = quote!(<#ty as #root::derive::Arg>::declare(#name).with_doc(#doc));
    let (mut skipped, mut is_setting) = (false, false);
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("arg")) {
        attribute.parse_nested_meta(|meta| {
            let key = meta.path.require_ident()?;
            match key.to_string().as_str() {
                "skip" => skipped = true,
                "setting" => {
                    is_setting = true;
                    param.extend(quote!(.setting()));
                }
                "named" => param.extend(quote!(.named())),
                "default" | "ge" | "gt" | "le" | "lt" | "choices" | "pattern" => {
                    let method = quote::format_ident!("with_{key}");
                    let missing = |_| meta.error(format!("write a value, as in `#[arg({key} = ...)]`"));
                    let value: Expr = meta.value().map_err(missing)?.parse()?;
                    param.extend(quote!(.#method(#value)));
                }
                "accepts" => {
                    let test: Path = meta.value()?.parse()?;
                    let test_name = test.segments.last().map(|segment| segment.ident.to_string());
                    param.extend(quote!(.accepting(#test_name, #test)));
                }
                _ => {
                    let known = "named, default, ge, gt, le, lt, choices, pattern, accepts, setting or skip";
                    return Err(meta.error(format!("expected one of {known}")));
                }
            }
            Ok(())
        })?;
    }
    Ok((!skipped).then_some(Declared { param, is_setting }))
}

fn doc_text(attributes: &[Attribute]) -> String {
    let lines = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => match &pair.value {
            Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
            _ => None,
        },
        _ => None,
    });
    lines.collect::<Vec<_>>().join(" ")
}
