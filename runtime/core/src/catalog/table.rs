//! A table: a table function with its arguments, and what is declared of its rows.

use anabranch_values::same_columns;
use arrow::datatypes::{FieldRef, Fields, Schema};
use sha2::{Digest, Sha256};

use super::Column;
use crate::Value;
use crate::cells::spell_type;

/// A name for a call of a [`TableFunction`](crate::TableFunction). It travels in time if that does.
///
/// Keys and checks are shown, and not enforced.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct Table {
    /// Its name.
    pub name: String,
    /// What it holds, or nothing.
    pub comment: String,
    /// Keys and values of the author's choice.
    pub tags: Vec<(String, String)>,
    /// Its columns. Without any, the function is asked for them.
    pub columns: Vec<Column>,
    /// The columns of its primary key, if it has one.
    pub primary_key: Vec<String>,
    /// The columns of each other key.
    pub unique: Vec<Vec<String>>,
    /// Conditions in SQL that each row meets.
    pub checks: Vec<String>,
    /// What it refers to.
    pub foreign_keys: Vec<ForeignKey>,
    /// A scan needs a filter on one path of each list.
    pub required_filters: Vec<Vec<String>>,
    /// About how many rows it has.
    pub estimated_rows: Option<u64>,
    /// In a listing, a digest of all that an engine then takes for granted: its columns and their statistics.
    pub fingerprint: String,
    pub(crate) has_unchanging_rows: bool,
    pub(crate) function: String,
    pub(crate) arguments: Vec<(Option<String>, Value)>,
}

/// Columns that refer to a key of a table in the same catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ForeignKey {
    /// The schema of that table.
    pub schema: String,
    /// Its name.
    pub table: String,
    /// Each column here, with the one there.
    pub columns: Vec<(String, String)>,
}

impl ForeignKey {
    /// `columns` pairs each column here with the one there.
    pub fn new<'a>(schema: &str, table: &str, columns: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let columns = columns.into_iter().map(|(here, there)| (here.into(), there.into())).collect();
        Self { schema: schema.into(), table: table.into(), columns }
    }
}

impl Table {
    /// The rows of the runtime's table function of this name.
    pub fn new(name: impl Into<String>, function: impl Into<String>) -> Self {
        Self { name: name.into(), function: function.into(), ..Self::default() }
    }

    /// Passes the function a constant, by its declared name.
    pub fn with_arg(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.arguments.push((Some(name.into()), value.into()));
        self
    }

    /// Declares columns, so that a listing need not bind the function. A scan is refused unless that gives the same
    /// names and types, in the same order.
    pub fn with_columns(mut self, columns: impl IntoIterator<Item = impl Into<Column>>) -> Self {
        self.columns.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Says what it holds.
    pub fn with_comment(self, comment: impl Into<String>) -> Self {
        Self { comment: comment.into(), ..self }
    }

    /// Adds a key and value for clients to show.
    pub fn with_tag(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.push((key.into(), value.into()));
        self
    }

    /// Shows its primary key.
    pub fn with_primary_key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { primary_key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Shows another key.
    pub fn with_unique(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.unique.push(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Shows a condition in SQL that each row meets.
    pub fn with_check(mut self, sql: impl Into<String>) -> Self {
        self.checks.push(sql.into());
        self
    }

    /// Shows what some columns refer to.
    pub fn with_foreign_key(mut self, key: ForeignKey) -> Self {
        self.foreign_keys.push(key);
        self
    }

    /// Refuses a scan with `missing_filter`, unless a filter that reaches it compares one of these columns with
    /// constants. `s.a` is a field of a struct. Of several such requirements, each must be met.
    pub fn with_required_filter(mut self, any_of: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.required_filters.push(any_of.into_iter().map(Into::into).collect());
        self
    }

    /// Tells planners about how many rows it has, so that they need not ask the function.
    pub fn with_estimated_rows(self, rows: u64) -> Self {
        Self { estimated_rows: Some(rows), ..self }
    }

    /// Promises that its rows never change, so that its columns may have [statistics](Column::with_statistics).
    pub fn with_unchanging_rows(self) -> Self {
        Self { has_unchanging_rows: true, ..self }
    }

    /// The columns that a scan gives: all but the generated ones.
    pub fn scan_schema(&self) -> Schema {
        let read = self.columns.iter().filter(|column| column.generated.is_none());
        Schema::new(Fields::from_iter(read.map(|column| column.field.clone())))
    }

    pub(crate) fn fingerprinted(self) -> Self {
        let mut digest = Sha256::new();
        for Column { field, generated, is_row_id, statistics, .. } in &self.columns {
            let types = (field.data_type().to_string(), spell_type(field), field.is_nullable());
            digest.update(format!("{:?}", (field.name(), types, generated, is_row_id, statistics)));
        }
        let fingerprint =
            digest.finalize().iter().take(16).fold(0_u128, |all, byte| all << 8 | u128::from(*byte));
        Self { fingerprint: format!("{fingerprint:032x}"), ..self }
    }

    /// The table as it is when its function gives these columns, at some point in its history or for want of any others.
    pub(crate) fn giving(&self, bound: &Schema) -> Self {
        let timeless = |column: &Column| Column { statistics: None, ..column.clone() };
        let mut table = self.clone();
        if self.columns.is_empty() {
            table.columns = bound.fields().iter().cloned().map(Column::from).collect();
        } else if same_columns(self.scan_schema().fields(), bound.fields()) {
            (table.columns, table.estimated_rows) = (self.columns.iter().map(timeless).collect(), None);
        } else {
            let column = |field: &FieldRef| {
                let declared =
                    self.columns.iter().find(|it| it.name() == field.name() && it.generated.is_none());
                Column { field: field.clone(), ..declared.map_or_else(|| field.clone().into(), timeless) }
            };
            (table.columns, table.estimated_rows) = (bound.fields().iter().map(column).collect(), None);
            (table.primary_key, table.unique, table.checks, table.foreign_keys) = Default::default();
        }
        table
    }
}
