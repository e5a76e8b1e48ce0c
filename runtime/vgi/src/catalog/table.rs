//! The `TableInfo` record.

use anabranch_core::catalog::{Column, ForeignKey, Schema, Table};
use anabranch_core::front_end::{Attached, check_duckdb_types};
use anabranch_core::{At, Error, ErrorKind, Result};
use arrow::datatypes::DataType::{Binary, Int32, Int64, Utf8};
use arrow::datatypes::{Field, Fields};

use super::{Listing, comment, scan, statistics};
use crate::wire::record::{Cell, encode_schema, list, list_type, records, text_map, texts};
use crate::wire::{Record, Row};

/// The keys by which a column's field says more. A source's own must not pass for them.
const KEYS: [&str; 4] = ["comment", "default", "generated_expression", "is_row_id"];

impl Listing<'_> {
    pub(super) async fn tables(&self, schema: &Schema) -> Vec<Result<Row>> {
        let tables = self.attached.tables(schema).await;
        let warn = |error: &Error| tracing::warn!(%error, "a table is left out of the catalog");
        tables.iter().map(|it| self.table_info(schema, it).inspect_err(warn)).filter(Result::is_ok).collect()
    }

    pub(super) async fn table(&self, schema: &Schema) -> Result<Option<Row>> {
        self.named_table(schema).await?.map(|table| self.table_info(schema, &table)).transpose()
    }

    pub(super) async fn of_named_table(
        &self,
        row: fn(&Attached, &Schema, &Table) -> Result<Row>,
    ) -> Result<Row> {
        let unknown = || Error::new(ErrorKind::NotFound, "unknown_table", "the catalog has no such table");
        let schema = self.schema()?.ok_or_else(unknown)?;
        row(self.attached, schema, &self.named_table(schema).await?.ok_or_else(unknown)?)
    }

    pub(super) fn table_statistics(&self) -> Result<Option<Vec<u8>>> {
        let name = self.params.required(Record::text, "name")?;
        let table = self.schema()?.and_then(|schema| schema.table(&name));
        table.filter(|table| self.attached.function_of(table).is_ok()).map_or(Ok(None), statistics_of)
    }

    async fn named_table(&self, schema: &Schema) -> Result<Option<Table>> {
        let at = read_at(self.params)?;
        self.attached.table(schema, &self.params.required(Record::text, "name")?, at).await
    }

    /// The scan and the statistics are in it, so that all three are of one moment.
    fn table_info(&self, schema: &Schema, table: &Table) -> Result<Row> {
        check_duckdb_types(table)?;
        let places = |is: &dyn Fn(&Column) -> bool| {
            list(
                Int32,
                (0_i32..).zip(&table.columns).filter(|(_, column)| is(column)).map(|(place, _)| place),
            )
        };
        let place = |name: &String| table.columns.iter().position(|it| it.name() == name).map(|it| it as i32);
        let keys = |keys: &[Vec<String>]| {
            let keys = keys
                .iter()
                .filter(|key| !key.is_empty())
                .map(|key| list(Int32, key.iter().filter_map(place)));
            list(list_type(Int32), keys.collect::<Result<Vec<Cell>>>()?)
        };
        let columns = arrow::datatypes::Schema::new(Fields::from_iter(table.columns.iter().map(field)));
        let required = table.required_filters.iter().map(texts).collect::<Result<Vec<_>>>()?;
        let (statistics, rows) =
            (statistics_of(table)?, table.estimated_rows.and_then(|it| i64::try_from(it).ok()));
        let is_not_null = |it: &Column| !it.field.is_nullable() && !it.is_row_id && it.generated.is_none();
        Ok(Row::new()
            .maybe("comment", Utf8, comment(&table.comment))
            .with("tags", text_map(&table.tags)?)
            .with("name", &*table.name)
            .with("schema_path", texts([&schema.name])?)
            .with("columns", encode_schema(&columns)?)
            .with("not_null_constraints", places(&is_not_null)?)
            .with("unique_constraints", keys(&table.unique)?)
            .with("check_constraints", texts(&table.checks)?)
            .with("primary_key_constraints", keys(std::slice::from_ref(&table.primary_key))?)
            .with("foreign_key_constraints", records(table.foreign_keys.iter().map(foreign_key))?)
            .with("write_result_modes", text_map(&[])?)
            .with("supports_column_statistics", statistics.is_some())
            .some("scan_function", scan::function(self.attached, schema, table)?.encode()?)
            .null("insert_function", Binary)
            .null("update_function", Binary)
            .null("delete_function", Binary)
            .maybe("cardinality_estimate", Int64, rows)
            .null("cardinality_max", Int64)
            .maybe("column_statistics", Binary, statistics)
            .null("bind_result", Binary)
            .with("required_filters", list(list_type(Utf8), required)?))
    }
}

fn field(column: &Column) -> Field {
    let (text, row_id) =
        (comment(&column.comment).map(str::to_owned), column.is_row_id.then(|| "true".to_owned()));
    let mut field = Field::clone(&column.field);
    for (key, value) in KEYS.into_iter().zip([text, column.default.clone(), column.generated.clone(), row_id])
    {
        field.metadata_mut().remove(key);
        field.metadata_mut().extend(value.map(|value| (key.to_owned(), value)));
    }
    field
}

fn foreign_key(key: &ForeignKey) -> Result<Row> {
    Ok(Row::new()
        .with("fk_columns", texts(key.columns.iter().map(|(here, _)| here))?)
        .with("pk_columns", texts(key.columns.iter().map(|(_, there)| there))?)
        .with("referenced_table", &*key.table)
        .with("referenced_schema_path", texts([&key.schema])?))
}

fn statistics_of(table: &Table) -> Result<Option<Vec<u8>>> {
    statistics(table.columns.iter().filter_map(|column| Some((&*column.field, column.statistics.as_ref()?))))
}

/// DuckDB sends an empty value as NULL, which must not pass for the present.
pub(crate) fn read_at(request: &Record) -> Result<Option<At>> {
    let value = request.text("at_value")?.unwrap_or_default();
    Ok(request.text("at_unit")?.filter(|unit| !unit.is_empty()).map(|unit| At::new(unit, value)))
}
