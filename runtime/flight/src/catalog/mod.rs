//! A catalog on the wire, and the core's [`Catalog`].

mod table;

use anabranch_core::catalog::{Catalog, Macro, Schema, View};
use anabranch_core::{Param, Result, Value};
use anabranch_proto::v1;
use anabranch_values::cast_strictly;
use arrow::datatypes::DataType;

use self::table::table_from_wire;
pub(crate) use self::table::table_to_wire;
use crate::call::value;
use crate::functions::{describe_param, tags_to_wire};

pub(crate) fn to_wire(catalog: Catalog) -> Result<v1::Catalog> {
    let typed_default = |option: &Param| {
        let default = option.default_value().cloned().unwrap_or_else(Value::null);
        Value::from_array(cast_strictly(default.array(), option.data_type().unwrap_or(&DataType::Null))?)
    };
    let defaults = catalog.options.iter().map(typed_default).collect::<Result<Vec<_>>>()?;
    Ok(v1::Catalog {
        arrow_defaults: value::to_row(catalog.options.iter().map(Param::name).zip(&defaults))?,
        options: catalog.options.iter().map(describe_param).collect(),
        name: catalog.name,
        comment: catalog.comment,
        tags: tags_to_wire(catalog.tags),
        schemas: catalog.schemas.into_iter().map(schema_to_wire).collect::<Result<_>>()?,
    })
}

pub(crate) fn from_wire(wire: v1::Catalog) -> Result<Catalog> {
    let option = |(wire, (_, default)): (v1::Parameter, (String, Value))| {
        let is_nullable = wire.default.is_some() && default.is_null();
        let option = Param::constant(&wire.name, Some(default.data_type().clone()), is_nullable);
        wire.default
            .map(|_| default)
            .into_iter()
            .fold(option, Param::with_default)
            .with_doc(&wire.description)
    };
    let defaults = value::from_row("arrow_defaults", &wire.arrow_defaults, usize::MAX)?;
    let options = wire.options.into_iter().zip(defaults).map(option);
    let mut catalog = options.fold(Catalog::new(wire.name).with_comment(wire.comment), Catalog::with_option);
    catalog.tags = tags_from_wire(wire.tags);
    catalog.schemas = wire.schemas.into_iter().map(schema_from_wire).collect::<Result<_>>()?;
    Ok(catalog)
}

fn schema_to_wire(schema: Schema) -> Result<v1::SchemaInfo> {
    let view = |View { name, comment, tags, sql, column_comments, .. }| v1::ViewInfo {
        name,
        comment,
        tags: tags_to_wire(tags),
        sql,
        column_comments: tags_to_wire(column_comments),
    };
    Ok(v1::SchemaInfo {
        tables: schema.tables.into_iter().map(|it| table_to_wire(&schema.name, it)).collect::<Result<_>>()?,
        views: schema.views.into_iter().map(view).collect(),
        macros: schema.macros.into_iter().map(macro_to_wire).collect::<Result<_>>()?,
        name: schema.name,
        comment: schema.comment,
        tags: tags_to_wire(schema.tags),
        functions: tags_to_wire(schema.functions),
    })
}

fn schema_from_wire(wire: v1::SchemaInfo) -> Result<Schema> {
    let view = |wire: v1::ViewInfo| {
        let mut view = View::new(wire.name, wire.sql).with_comment(wire.comment);
        (view.tags, view.column_comments) = (tags_from_wire(wire.tags), tags_from_wire(wire.column_comments));
        view
    };
    let mut schema = Schema::new(wire.name).with_comment(wire.comment);
    (schema.tags, schema.functions) = (tags_from_wire(wire.tags), tags_from_wire(wire.functions));
    schema.tables = wire.tables.into_iter().map(table_from_wire).collect::<Result<_>>()?;
    schema.views = wire.views.into_iter().map(view).collect();
    schema.macros = wire.macros.into_iter().map(macro_from_wire).collect::<Result<_>>()?;
    Ok(schema)
}

fn macro_to_wire(definition: Macro) -> Result<v1::MacroInfo> {
    let Macro { name, comment, tags, sql, is_table, params, param_comments, .. } = definition;
    let defaults = params.iter().filter_map(|(name, default)| Some((name.as_str(), default.as_ref()?)));
    Ok(v1::MacroInfo {
        arrow_defaults: value::to_row(defaults)?,
        name,
        comment,
        tags: tags_to_wire(tags),
        sql,
        table: is_table,
        parameters: params.into_iter().map(|(name, _)| name).collect(),
        parameter_comments: tags_to_wire(param_comments),
    })
}

fn macro_from_wire(wire: v1::MacroInfo) -> Result<Macro> {
    let params = wire.parameters.iter().map(String::as_str);
    let mut definition = Macro::scalar(&wire.name, params, wire.sql).with_comment(wire.comment);
    for (name, default) in value::from_row("arrow_defaults", &wire.arrow_defaults, usize::MAX)? {
        definition
            .params
            .iter_mut()
            .filter(|(it, _)| *it == name)
            .for_each(|it| it.1 = Some(default.clone()));
    }
    (definition.is_table, definition.tags) = (wire.table, tags_from_wire(wire.tags));
    definition.param_comments = tags_from_wire(wire.parameter_comments);
    Ok(definition)
}

fn tags_from_wire(tags: Vec<v1::Tag>) -> Vec<(String, String)> {
    tags.into_iter().map(|v1::Tag { key, value }| (key, value)).collect()
}
