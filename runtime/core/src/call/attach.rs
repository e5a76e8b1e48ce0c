//! What a call says of a catalog: the one that it is made through, and the table that it reads.

use std::sync::Arc;

use anabranch_filter::Predicates;
use anabranch_values::same_columns;
use arrow::datatypes::{Schema, SchemaRef};

use crate::batch::spell;
use crate::error::list;
use crate::{Constant, Error, ErrorKind, Result, Value};

/// A [catalog](crate::catalog) by name, with a caller's values for its options.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Attach {
    /// The catalog's name.
    pub catalog: String,
    /// The options that are given.
    pub options: Vec<(String, Value)>,
}

impl Attach {
    /// With every option at its default.
    pub fn new(catalog: impl Into<String>) -> Self {
        Self { catalog: catalog.into(), options: Vec::new() }
    }

    /// Gives an option. It is converted to the declared type exactly, or refused.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.options.push((name.into(), value.into()));
        self
    }
}

/// Every option of a catalog, converted and checked, with the defaults filled in. A call through no catalog has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AttachOptions(pub(crate) Vec<(String, Value)>);

impl AttachOptions {
    /// One option's value, or an error for the caller if the call has no such option.
    pub fn get<T: Constant>(&self, name: &str) -> Result<T> {
        let missing =
            || Error::invalid(format!("it must be called through a catalog with the option `{name}`"));
        self.iter().find(|(known, _)| *known == name).ok_or_else(missing)?.1.get()
    }

    /// Each name and value, in the order of their declaration.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

/// The table that a call reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    /// Its schema.
    pub schema: String,
    /// Its name there.
    pub name: String,
    /// The [fingerprint](crate::catalog::Table::fingerprint) that the caller was told of.
    pub fingerprint: Option<String>,
}

/// What a table's scan is held to, once the call names its function.
#[derive(Clone, Debug)]
pub(crate) struct TableTerms {
    /// Such as `shop.sales.orders`.
    pub(crate) title: String,
    pub(crate) columns: SchemaRef,
    pub(crate) required_filters: Vec<Vec<String>>,
}

impl TableTerms {
    /// The function's columns, which may be NULL only where the table's may.
    pub(crate) fn admit(&self, bound: &Schema) -> Result<SchemaRef> {
        if !same_columns(self.columns.fields(), bound.fields()) {
            let (title, expected, bound) = (&self.title, spell(&self.columns), spell(bound));
            return Err(schema_changed(format!(
                "the table {title} has the columns ({expected}), but its function now gives ({bound})"
            )));
        }
        let pairs = bound.fields().iter().zip(self.columns.fields());
        let fields = pairs.map(|(bound, ours)| bound.as_ref().clone().with_nullable(ours.is_nullable()));
        Ok(Arc::new(Schema::new_with_metadata(Vec::from_iter(fields), bound.metadata().clone())))
    }

    /// An engine may accept a query whose condition never reaches the scan.
    pub(crate) fn check_filters(&self, filters: &Predicates) -> Result<()> {
        let Some(unmet) = self.required_filters.iter().find(|any| !filters.restricts(any)) else {
            return Ok(());
        };
        let one_of = if unmet.len() > 1 { "one of " } else { "" };
        let (title, columns) = (&self.title, list(unmet.iter().map(|path| format!("`{path}`"))));
        let message = format!(
            "the table {title} needs a filter that compares {one_of}{columns} itself with constants, as =, IN and < do"
        );
        Err(Error::new(ErrorKind::InvalidArgument, "missing_filter", message))
    }
}

pub(crate) fn schema_changed(message: String) -> Error {
    Error::new(ErrorKind::FailedPrecondition, "schema_changed", message)
}
