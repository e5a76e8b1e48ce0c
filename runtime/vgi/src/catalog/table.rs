//! Tables, each of which is a name for a table function.

use anabranch_core::{At, Call, Error, ErrorKind, Function, Result};
use arrow::datatypes::DataType::{Binary, Int32, Int64, Utf8};

use super::{Catalog, check_schema_path, main_path};
use crate::wire::record::{empty_list, encode_schema, list_type, records, text_map};
use crate::wire::{Record, Row};

impl Catalog<'_> {
    /// A table that cannot be bound without a query's secrets or settings is left out, and fails when it is read.
    pub(super) async fn tables(&self) -> Vec<Result<Row>> {
        let mut tables = Vec::new();
        for function in self.functions().filter(|function| function.metadata().table.is_some()) {
            match self.table_info(function, None).await {
                Ok(table) => tables.push(Ok(table)),
                Err(error) => tracing::warn!(%error, "a table is left out of the catalog"),
            }
        }
        tables
    }

    pub(super) async fn table(&self, params: &Record) -> Result<Option<Row>> {
        let at =
            params.text("at_unit")?.zip(params.text("at_value")?).map(|(unit, value)| At::new(unit, value));
        match self.function_behind(params)? {
            Some(function) => self.table_info(function, at).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) fn scan_function(&self, params: &Record) -> Result<Row> {
        Ok(self
            .scan_call(params)?
            .with("required_extensions", empty_list(Utf8)?)
            .some("schema_path", main_path()?))
    }

    pub(super) fn scan_branches(&self, params: &Record) -> Result<Row> {
        let branch = self
            .scan_call(params)?
            .null("branch_filter", Utf8)
            .with("writable", false)
            .null("source_catalog", Utf8)
            .null("source_schema_path", list_type(Utf8))
            .null("source_table", Utf8)
            .null("format_name", Utf8)
            .null("format_locations", list_type(Utf8))
            .null("format_options", Binary)
            .some("schema_path", main_path()?);
        Ok(Row::new().with("branches", records([Ok(branch)])?).with("required_extensions", empty_list(Utf8)?))
    }

    fn scan_call(&self, params: &Record) -> Result<Row> {
        check_schema_path(params)?;
        let unknown = || Error::new(ErrorKind::NotFound, "unknown_table", "the catalog has no such table");
        let function = self.function_behind(params)?.ok_or_else(unknown)?;
        Ok(Row::new().with("function_name", function.name()).with("arguments", Row::new().encode()?))
    }

    fn function_behind(&self, params: &Record) -> Result<Option<&Function>> {
        let name = params.required(Record::text, "name")?;
        Ok(self.functions().find(|function| {
            function.metadata().table.as_ref().is_some_and(|table| table.eq_ignore_ascii_case(&name))
        }))
    }

    async fn table_info(&self, function: &Function, at: Option<At>) -> Result<Row> {
        let call = at.into_iter().fold(Call::new(function.name()).principal(self.principal), Call::at);
        let schema = self.runtime.describe(call, None).await?.schema;
        Ok(Row::new()
            .some("comment", function.description())
            .with("tags", text_map(&function.metadata().tags)?)
            .with("name", function.metadata().table.as_deref().unwrap_or(function.name()))
            .with("schema_path", main_path()?)
            .with("columns", encode_schema(&schema)?)
            .with("not_null_constraints", empty_list(Int32)?)
            .with("unique_constraints", empty_list(list_type(Int32))?)
            .with("check_constraints", empty_list(Utf8)?)
            .with("primary_key_constraints", empty_list(list_type(Int32))?)
            .with("foreign_key_constraints", empty_list(Binary)?)
            .with("write_result_modes", text_map(&[])?)
            .with("supports_column_statistics", false)
            .null("scan_function", Binary)
            .null("insert_function", Binary)
            .null("update_function", Binary)
            .null("delete_function", Binary)
            .null("cardinality_estimate", Int64)
            .null("cardinality_max", Int64)
            .null("column_statistics", Binary)
            .null("bind_result", Binary)
            .with("required_filters", empty_list(list_type(Utf8))?))
    }
}
