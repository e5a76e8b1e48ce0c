//! What a worker says that a catalog holds, and the core's [`Schema`]s for that.

use anabranch_core::catalog::{Column, ForeignKey, Macro, Schema, Table, View};
use anabranch_core::{Result, Statistics};
use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use serde::Deserialize;

use crate::row::{Place, value};
use crate::wire::invalid_output;

pub(crate) type Pairs = Vec<(String, String)>;

#[derive(Deserialize)]
pub(crate) struct SchemaInfo {
    name: String,
    comment: String,
    tags: Pairs,
    tables: Vec<TableInfo>,
    views: Vec<ViewInfo>,
    macros: Vec<MacroInfo>,
    functions: Pairs,
}

#[derive(Deserialize)]
struct TableInfo {
    name: String,
    comment: String,
    tags: Pairs,
    function: String,
    arguments: Vec<(String, Place)>,
    columns: Vec<ColumnInfo>,
    primary_key: Vec<String>,
    unique: Vec<Vec<String>>,
    checks: Vec<String>,
    /// A schema, a table and the columns.
    foreign_keys: Vec<(String, String, Pairs)>,
    requires: Vec<Vec<String>>,
    estimated_rows: Option<u64>,
    unchanging: bool,
}

#[derive(Deserialize)]
struct ColumnInfo {
    /// A struct of just its field, which keeps an extension type.
    field: Place,
    comment: String,
    default: Option<String>,
    generated: Option<String>,
    row_id: bool,
    statistics: Option<StatisticsInfo>,
}

#[derive(Deserialize)]
struct StatisticsInfo {
    min: Place,
    max: Place,
    has_nulls: bool,
    distinct: Option<u64>,
    ascii_length: Option<u32>,
}

#[derive(Deserialize)]
struct ViewInfo {
    name: String,
    comment: String,
    tags: Pairs,
    sql: String,
    column_comments: Pairs,
}

#[derive(Deserialize)]
struct MacroInfo {
    name: String,
    comment: String,
    tags: Pairs,
    sql: String,
    is_table: bool,
    parameters: Vec<(String, Option<Place>)>,
    parameter_comments: Pairs,
}

impl SchemaInfo {
    pub(crate) fn schema(self, row: &RecordBatch) -> Result<Schema> {
        let mut schema = Schema::new(self.name).with_comment(self.comment);
        (schema.tags, schema.functions) = (self.tags, self.functions);
        schema.tables = self.tables.into_iter().map(|it| it.table(row)).collect::<Result<_>>()?;
        schema.views = self.views.into_iter().map(ViewInfo::view).collect();
        schema.macros = self.macros.into_iter().map(|it| it.definition(row)).collect::<Result<_>>()?;
        Ok(schema)
    }
}

impl TableInfo {
    fn table(self, row: &RecordBatch) -> Result<Table> {
        let mut table = Table::new(self.name, self.function).with_comment(self.comment);
        for (name, place) in self.arguments {
            table = table.with_arg(name, value(row, place)?);
        }
        for (schema, other, columns) in &self.foreign_keys {
            let columns = columns.iter().map(|(here, there)| (&**here, &**there));
            table = table.with_foreign_key(ForeignKey::new(schema, other, columns));
        }
        table.columns = self.columns.into_iter().map(|it| it.column(row)).collect::<Result<_>>()?;
        (table.primary_key, table.unique, table.checks) = (self.primary_key, self.unique, self.checks);
        (table.tags, table.required_filters) = (self.tags, self.requires);
        table.estimated_rows = self.estimated_rows;
        Ok(if self.unchanging { table.with_unchanging_rows() } else { table })
    }
}

impl ColumnInfo {
    fn column(self, row: &RecordBatch) -> Result<Column> {
        let mut column = match value(row, self.field)?.data_type() {
            DataType::Struct(only) if only.len() == 1 => Column::from(only[0].clone()),
            _ => return Err(invalid_output("a Python worker sent no field for a column")),
        };
        (column.comment, column.is_row_id) = (self.comment, self.row_id);
        (column.default, column.generated) = (self.default, self.generated);
        column.statistics = self.statistics.map(|it| it.statistics(row)).transpose()?;
        Ok(column)
    }
}

impl StatisticsInfo {
    fn statistics(self, row: &RecordBatch) -> Result<Statistics> {
        let mut known = Statistics::between(value(row, self.min)?, value(row, self.max)?);
        (known.has_nulls, known.distinct) = (self.has_nulls, self.distinct);
        known.ascii_length = self.ascii_length;
        Ok(known)
    }
}

impl ViewInfo {
    fn view(self) -> View {
        let mut view = View::new(self.name, self.sql).with_comment(self.comment);
        (view.tags, view.column_comments) = (self.tags, self.column_comments);
        view
    }
}

impl MacroInfo {
    fn definition(self, row: &RecordBatch) -> Result<Macro> {
        let mut definition = Macro::scalar(&self.name, [], self.sql).with_comment(self.comment);
        for (name, default) in self.parameters {
            definition.params.push((name, default.map(|place| value(row, place)).transpose()?));
        }
        (definition.tags, definition.param_comments) = (self.tags, self.parameter_comments);
        definition.is_table = self.is_table;
        Ok(definition)
    }
}
