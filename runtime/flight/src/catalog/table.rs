//! A table on the wire. Its function and its statistics stay with the server.

use anabranch_core::Result;
use anabranch_core::catalog::{Column, ForeignKey, Table};
use anabranch_proto::v1;
use arrow::datatypes::{FieldRef, Fields, Schema};

use super::tags_from_wire;
use crate::call::read_stream;
use crate::functions::tags_to_wire;
use crate::wire::schema_bytes;

pub(crate) fn table_to_wire(schema: &str, table: Table) -> Result<v1::TableInfo> {
    let fields = Fields::from_iter(table.columns.iter().map(|column| column.field.clone()));
    let column = |Column { field, comment, default, generated, is_row_id, .. }| v1::ColumnInfo {
        name: field.name().clone(),
        r#type: field.data_type().to_string(),
        comment,
        default,
        generated,
        row_id: is_row_id,
    };
    let foreign_key = |ForeignKey { schema, table, columns, .. }| v1::ForeignKey {
        schema,
        table,
        columns: tags_to_wire(columns),
    };
    let lists = |lists: Vec<Vec<String>>| lists.into_iter().map(|names| v1::Names { names }).collect();
    Ok(v1::TableInfo {
        schema: schema.into(),
        name: table.name,
        comment: table.comment,
        tags: tags_to_wire(table.tags),
        columns: table.columns.into_iter().map(column).collect(),
        arrow_schema: schema_bytes(&Schema::new(fields))?,
        primary_key: table.primary_key,
        unique: lists(table.unique),
        checks: table.checks,
        foreign_keys: table.foreign_keys.into_iter().map(foreign_key).collect(),
        required_filters: lists(table.required_filters),
        estimated_rows: table.estimated_rows,
        fingerprint: table.fingerprint,
    })
}

pub(super) fn table_from_wire(wire: v1::TableInfo) -> Result<Table> {
    let column = |(field, wire): (&FieldRef, v1::ColumnInfo)| {
        let mut column = Column::from(field.clone()).with_comment(wire.comment);
        (column.default, column.generated, column.is_row_id) = (wire.default, wire.generated, wire.row_id);
        column
    };
    let foreign_key = |v1::ForeignKey { schema, table, columns }| {
        ForeignKey::new(&schema, &table, columns.iter().map(|pair| (&*pair.key, &*pair.value)))
    };
    let lists = |lists: Vec<v1::Names>| lists.into_iter().map(|list| list.names).collect();
    let (schema, _) = read_stream("arrow_schema", &wire.arrow_schema, usize::MAX)?;
    let mut table = Table::new(wire.name, "")
        .with_comment(wire.comment)
        .with_columns(schema.fields().iter().zip(wire.columns).map(column))
        .with_primary_key(wire.primary_key);
    (table.tags, table.unique, table.checks) = (tags_from_wire(wire.tags), lists(wire.unique), wire.checks);
    table.foreign_keys = wire.foreign_keys.into_iter().map(foreign_key).collect();
    table.required_filters = lists(wire.required_filters);
    (table.estimated_rows, table.fingerprint) = (wire.estimated_rows, wire.fingerprint);
    Ok(table)
}
