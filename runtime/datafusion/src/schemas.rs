//! Schemas as both sides want them.

use std::sync::Arc;

use anabranch_core::{Error, ErrorKind};
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::error::Result;

use crate::error::external;

/// DataFusion drops the NULL tests of a column that is declared to have none, and changes its own declarations
/// as it optimises. So none crosses in either direction.
pub(crate) fn nullable<'a>(fields: impl IntoIterator<Item = &'a FieldRef>) -> SchemaRef {
    let fields = fields.into_iter().map(|field| field.as_ref().clone().with_nullable(true));
    Arc::new(Schema::new(Fields::from_iter(fields)))
}

/// DataFusion reads columns by position, so a function that binds to others than it was planned with is refused.
pub(crate) fn expect_columns(function: &str, planned: &[FieldRef], bound: &[FieldRef]) -> Result<()> {
    let is_same = |(a, b): (&FieldRef, &FieldRef)| a.name() == b.name() && a.data_type() == b.data_type();
    if planned.len() == bound.len() && planned.iter().zip(bound).all(is_same) {
        return Ok(());
    }
    let spell = |fields: &[FieldRef]| {
        Vec::from_iter(fields.iter().map(|it| format!("{}: {}", it.name(), it.data_type()))).join(", ")
    };
    let message =
        format!("`{function}` was planned to give ({}), but gives ({})", spell(planned), spell(bound));
    Err(external(Error::new(ErrorKind::FailedPrecondition, "schema_changed", message)))
}
