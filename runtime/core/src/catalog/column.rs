//! A table's column.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};

use crate::Statistics;

/// One column of a [`Table`](super::Table). An Arrow field converts to one.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Column {
    /// Its name, its type, and whether it may be NULL.
    pub field: FieldRef,
    /// What it is, or nothing.
    pub comment: String,
    /// The SQL expression that the source fills in. It is only shown.
    pub default: Option<String>,
    /// The SQL expression by which the client computes it.
    pub generated: Option<String>,
    /// Whether DuckDB hides it from `*`, and reads it as `rowid`.
    pub is_row_id: bool,
    /// Its bounds.
    pub statistics: Option<Statistics>,
}

impl Column {
    /// One that may be NULL.
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Field::new(name, data_type, true).into()
    }

    /// Says that it is never NULL. A scan that reads a NULL there fails.
    pub fn not_null(self) -> Self {
        Self { field: Arc::new(Arc::unwrap_or_clone(self.field).with_nullable(false)), ..self }
    }

    /// Says what it is.
    pub fn with_comment(self, comment: impl Into<String>) -> Self {
        Self { comment: comment.into(), ..self }
    }

    /// Shows a default, as SQL: `'unknown'` with its quotes.
    pub fn with_default(self, sql: impl Into<String>) -> Self {
        Self { default: Some(sql.into()), ..self }
    }

    /// Has the client compute it from the other columns, so that the function leaves it out. Such columns come last.
    pub fn generated_as(self, sql: impl Into<String>) -> Self {
        Self { generated: Some(sql.into()), ..self }
    }

    /// Makes it the table's row id.
    pub fn row_id(self) -> Self {
        Self { is_row_id: true, ..self }
    }

    /// States its bounds, in a table with [unchanging rows](super::Table::with_unchanging_rows).
    pub fn with_statistics(self, statistics: Statistics) -> Self {
        Self { statistics: Some(statistics), ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.field.name()
    }
}

impl From<FieldRef> for Column {
    fn from(field: FieldRef) -> Self {
        let (comment, default, generated, is_row_id, statistics) = Default::default();
        Self { field, comment, default, generated, is_row_id, statistics }
    }
}

impl From<Field> for Column {
    fn from(field: Field) -> Self {
        Arc::new(field).into()
    }
}
