//! The `ViewInfo` and `MacroInfo` records.

use anabranch_core::catalog::{Macro, Schema, View};
use anabranch_core::{Result, Value};
use arrow::datatypes::{DataType, Fields};

use super::{comment, params};
use crate::wire::Row;
use crate::wire::record::{encode_schema, member, text_map, texts};

pub(super) fn view(schema: &Schema, view: &View) -> Result<Row> {
    Ok(Row::new()
        .maybe("comment", DataType::Utf8, comment(&view.comment))
        .with("tags", text_map(&view.tags)?)
        .with("name", &*view.name)
        .with("schema_path", texts([&schema.name])?)
        .with("definition", &*view.sql)
        .with("column_comments", text_map(&view.column_comments)?))
}

pub(super) fn definition(schema: &Schema, definition: &Macro) -> Result<Row> {
    let Macro { name, is_table, params, sql, tags, param_comments, .. } = definition;
    let defaults = Vec::from_iter(params.iter().filter_map(|(name, default)| Some((name, default.clone()?))));
    let defaults = (!defaults.is_empty()).then(|| {
        defaults.into_iter().fold(Row::new(), |row, (name, default)| row.some(name, default)).encode()
    });
    let argument = |(name, default): &(String, Option<Value>)| {
        let doc = param_comments.iter().find(|(param, _)| param == name).map(|(_, doc)| doc.clone());
        let data_type = default.as_ref().map_or(DataType::Null, |default| default.data_type().clone());
        params::described(name, data_type, [("vgi_doc", doc)])
    };
    let arguments = arrow::datatypes::Schema::new(Fields::from_iter(params.iter().map(argument)));
    Ok(Row::new()
        .maybe("comment", DataType::Utf8, comment(&definition.comment))
        .with("tags", text_map(tags)?)
        .with("name", &**name)
        .with("schema_path", texts([&schema.name])?)
        .with("macro_type", member(if *is_table { "TABLE" } else { "SCALAR" }))
        .with("parameters", texts(params.iter().map(|(name, _)| name))?)
        .maybe("parameter_default_values", DataType::Binary, defaults.transpose()?)
        .with("definition", &**sql)
        .some("arguments_schema", encode_schema(&arguments)?))
}
