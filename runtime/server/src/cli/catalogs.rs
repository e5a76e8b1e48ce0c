//! What `functions` says of catalogs: their list, what one holds, and one table or view.

use anabranch_core::catalog::{Catalog, Column, Macro, Schema, Table, View};
use anabranch_core::front_end::{Attached, attached};
use anabranch_core::{Attach, Runtime};
use anyhow::Context;

use super::parameters::parameters;
use super::terminal::{columns, printable, printable_lines, sections};
use super::values::Assignment;

pub(super) fn list(runtime: &Runtime) -> String {
    let rows = runtime.catalogs().into_iter().map(|catalog| {
        let options = Vec::from_iter(catalog.options.iter().map(ToString::to_string)).join(", ");
        [catalog.name, options, first_line(&catalog.comment)]
    });
    let header = ["CATALOG", "OPTIONS", "DESCRIPTION"].map(String::from);
    columns("", [header].into_iter().chain(rows).collect())
}

/// A catalog, and what follows its name.
pub(super) struct Named<'a> {
    catalog: Catalog,
    within: Option<&'a str>,
}

impl<'a> Named<'a> {
    pub(super) fn find(runtime: &Runtime, name: &'a str) -> Option<Self> {
        runtime.catalogs().into_iter().find_map(|catalog| match name.strip_prefix(&catalog.name)? {
            "" => Some(Self { catalog, within: None }),
            rest => Some(Self { within: Some(rest.strip_prefix('.')?), catalog }),
        })
    }

    pub(super) async fn explain(&self, runtime: &Runtime, options: &[Assignment]) -> anyhow::Result<String> {
        let attach = Attach::new(&self.catalog.name);
        let attach = options.iter().fold(attach, |attach, it| attach.option(&it.name, &*it.text));
        let attached = attached(runtime, &attach, "")?.fresh().await?;
        let Some(within) = self.within else {
            let listing = attached.listing().await;
            return Ok(explain_catalog(&listing, left_out(&attached, &listing).await));
        };
        let (schema, name) = within.split_once('.').context("name a table as CATALOG.SCHEMA.TABLE")?;
        let (schema, heading) =
            (attached.schema(schema)?, printable(&format!("{}.{within}", self.catalog.name)) + "\n");
        if let Some(view) = schema.view(name) {
            return Ok(explain_view(heading, view));
        }
        let table = attached.table(schema, name, None).await?;
        Ok(explain_table(
            heading,
            &table.with_context(|| format!("there is no table or view {name:?} there"))?,
        ))
    }
}

/// Why each table that the listing lacks is not there.
async fn left_out(attached: &Attached, listing: &Catalog) -> String {
    let mut reasons = Vec::new();
    for (schema, listed) in attached.catalog().schemas.iter().zip(&listing.schemas) {
        for table in schema.tables.iter().filter(|table| listed.table(&table.name).is_none()) {
            reasons.extend(attached.table(schema, &table.name, None).await.err());
        }
    }
    columns("  ", reasons.iter().map(|error| [first_line(error.message())]).collect())
}

fn explain_catalog(catalog: &Catalog, left_out: String) -> String {
    let in_schemas = |rows: fn(&Schema) -> Vec<[String; 2]>| {
        let qualified = |schema: &Schema| {
            Vec::from_iter(
                rows(schema)
                    .into_iter()
                    .map(|[name, text]| [format!("{}.{name}", schema.name), first_line(&text)]),
            )
        };
        columns("  ", catalog.schemas.iter().flat_map(qualified).collect())
    };
    let schemas = catalog.schemas.iter().map(|schema| [schema.name.clone(), first_line(&schema.comment)]);
    let lists = [
        ("Options", parameters(&catalog.options, true)),
        ("Schemas", columns("  ", schemas.collect())),
        (
            "Tables",
            in_schemas(|it| it.tables.iter().map(|it| [it.name.clone(), it.comment.clone()]).collect()),
        ),
        ("Left out", left_out),
        ("Views", in_schemas(|it| it.views.iter().map(|it| [it.name.clone(), it.comment.clone()]).collect())),
        ("Macros", in_schemas(|it| it.macros.iter().map(|it| [signature(it), it.comment.clone()]).collect())),
        (
            "Functions",
            in_schemas(|it| it.functions.iter().map(|(name, _)| [name.clone(), String::new()]).collect()),
        ),
        ("Tags", pairs(&catalog.tags)),
    ];
    sections(printable(&catalog.name) + "\n", &catalog.comment, lists)
}

fn explain_table(heading: String, table: &Table) -> String {
    let listed = |names: &[String]| names.join(", ");
    let primary_key = (!table.primary_key.is_empty()).then(|| ("primary key", listed(&table.primary_key)));
    let foreign_keys = table.foreign_keys.iter().map(|key| {
        let (here, there): (Vec<_>, Vec<_>) = key.columns.iter().cloned().unzip();
        ("foreign key", format!("{} to {}.{} ({})", listed(&here), key.schema, key.table, listed(&there)))
    });
    let properties = (table.required_filters.iter().map(|any| ("needs a filter on", any.join(" or "))))
        .chain(primary_key)
        .chain(table.unique.iter().map(|key| ("unique", listed(key))))
        .chain(foreign_keys)
        .chain(table.checks.iter().map(|check| ("check", check.clone())))
        .chain(table.estimated_rows.map(|rows| ("rows", format!("about {rows}"))));
    let lists = [
        ("Columns", columns("  ", table.columns.iter().map(column).collect())),
        ("Properties", columns("  ", properties.map(|(name, text)| [name.to_owned(), text]).collect())),
        ("Tags", pairs(&table.tags)),
    ];
    sections(heading, &table.comment, lists)
}

fn column(column: &Column) -> [String; 3] {
    let facts = [
        Some(column.field.data_type().to_string()),
        (!column.field.is_nullable()).then(|| "not null".to_owned()),
        column.is_row_id.then(|| "row id".to_owned()),
        column.default.as_ref().map(|sql| format!("default {sql}")),
        column.generated.as_ref().map(|sql| format!("generated as {sql}")),
    ];
    [
        column.name().to_owned(),
        Vec::from_iter(facts.into_iter().flatten()).join(", "),
        first_line(&column.comment),
    ]
}

fn explain_view(heading: String, view: &View) -> String {
    let query = printable_lines(&view.sql).lines().map(|line| ["  ", line, "\n"].concat()).collect();
    let lists = [("Query", query), ("Columns", pairs(&view.column_comments)), ("Tags", pairs(&view.tags))];
    sections(heading, &view.comment, lists)
}

fn signature(definition: &Macro) -> String {
    let params = definition.params.iter().map(|(name, default)| match default {
        Some(default) => format!("{name} := {default}"),
        None => name.clone(),
    });
    format!("{}({})", definition.name, Vec::from_iter(params).join(", "))
}

fn pairs(pairs: &[(String, String)]) -> String {
    columns("  ", pairs.iter().cloned().map(Into::into).collect())
}

fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().to_owned()
}
