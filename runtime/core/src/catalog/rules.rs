//! What a catalog must satisfy. One fault in a listing would keep an engine from loading all the rest.

use std::collections::HashSet;
use std::sync::LazyLock;

use anabranch_filter::find_path;
use regex::Regex;

use super::{Catalog, Column, Macro, Schema, Table};
use crate::error::suggestion;
use crate::registry::Registry;
use crate::{Error, ErrorKind, Kind, Param, Result};

/// What DuckDB's `ATTACH` keeps for itself.
const RESERVED_OPTIONS: [&str; 2] = ["type", "location"];

/// The name after `FROM` or `JOIN`, without its qualifiers, and then the parenthesis of a function.
static SOURCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)\b(?:from|join)\s+(?:(?:\w+|"[^"]+")\.)*(\w+|"[^"]+")\s*(\()?"#).expect("it is valid")
});

/// Says what is wrong.
type Verdict = Result<(), String>;

impl Catalog {
    /// Also converts its statistics to the types of their columns.
    pub(super) fn checked(mut self, registry: &Registry) -> Result<Self> {
        let check_schema = |schema: &mut Schema| {
            schema.check(registry).map_err(|fault| format!("schema {:?}: {fault}", schema.name))
        };
        let verdict = self.check_head().and_then(|()| self.schemas.iter_mut().try_for_each(check_schema));
        let mut macros = self.schemas.iter().flat_map(|schema| &schema.macros);
        let verdict = verdict.and_then(|()| macros.try_for_each(|it| self.check_sources(it)));
        verdict.map_err(|fault| refusal(format!("the catalog {:?}", self.name), fault)).map(|()| self)
    }

    fn check_head(&self) -> Verdict {
        check_names("catalog", [&*self.name])?;
        check_names("schema", self.schemas.iter().map(|schema| &*schema.name))?;
        check_names("option", self.options.iter().map(Param::name))?;
        for option in &self.options {
            let name = option.name();
            option.validate()?;
            if option.data_type().is_none() || name != name.to_lowercase() || RESERVED_OPTIONS.contains(&name)
            {
                return Err(format!(
                    "the option '{name}' needs a type, and a name in lower case that is not `type` or `location`"
                ));
            }
        }
        Ok(())
    }

    /// DuckDB looks up a macro's names where its caller is, and would read a table of theirs that has such a name.
    fn check_sources(&self, definition: &Macro) -> Verdict {
        let tables = SOURCE.captures_iter(&definition.sql).filter(|found| found.get(2).is_none());
        for name in tables.filter_map(|found| Some(found.get(1)?.as_str().trim_matches('"'))) {
            let is_param = definition.params.iter().any(|(param, _)| param.eq_ignore_ascii_case(name));
            if !is_param && self.schemas.iter().any(|it| it.table(name).is_some() || it.view(name).is_some())
            {
                return Err(format!(
                    "the macro {:?} reads {name:?}, which DuckDB would look for among its caller's own tables; \
                     make it a view",
                    definition.name
                ));
            }
        }
        Ok(())
    }
}

impl Schema {
    fn check(&mut self, registry: &Registry) -> Verdict {
        let (tables, views) = (self.tables.iter().map(|it| &*it.name), self.views.iter().map(|it| &*it.name));
        check_names("table or view", tables.chain(views))?;
        let functions = self.functions.iter().map(|(name, _)| &**name);
        check_names("function or macro", functions.chain(self.macros.iter().map(|it| &*it.name)))?;
        for definition in &self.macros {
            check_names("parameter", definition.params.iter().map(|(name, _)| &**name))?;
        }
        for (_, function) in &self.functions {
            registry.get(function).map_err(|error| error.message().to_owned())?;
        }
        let check_table = |table: &mut Table| {
            table.check(registry).map_err(|fault| format!("table {:?}: {fault}", table.name))
        };
        self.tables.iter_mut().try_for_each(check_table)
    }
}

impl Table {
    fn check(&mut self, registry: &Registry) -> Verdict {
        let function = registry.get(&self.function).map_err(|error| error.message().to_owned())?.function();
        if function.kind() != Kind::Table {
            return Err(format!(
                "`{}` is a {} function, and not a table function",
                self.function,
                function.kind()
            ));
        }
        for Column { field, statistics, .. } in &mut self.columns {
            let fitted = statistics.as_ref().map(|statistics| statistics.fitted(field)).transpose();
            *statistics = fitted.map_err(|error| error.message().to_owned())?;
        }
        if self.columns.is_empty() { Ok(()) } else { self.check_columns() }
    }

    /// The same for the columns that its function has given.
    pub(crate) fn checked(self, title: &str) -> Result<Self> {
        self.check_columns().map_err(|fault| refusal(format!("the table {title}"), fault)).map(|()| self)
    }

    fn check_columns(&self) -> Verdict {
        check_names("column", self.columns.iter().map(Column::name))?;
        let count = |is: fn(&Column) -> bool| self.columns.iter().filter(|column| is(column)).count();
        let mut keys = self.unique.iter().chain(&self.required_filters).map(Vec::len);
        let expressions = self.columns.iter().flat_map(|it| it.default.iter().chain(&it.generated));
        let rules = [
            (
                expressions.chain(&self.checks).any(|sql| sql.trim().is_empty()),
                "a default, a generated column or a check has no SQL",
            ),
            (
                count(|it| it.generated.is_none() && !it.is_row_id) == 0,
                "it needs a column that is read, beside any row id",
            ),
            (count(|it| it.is_row_id) > 1, "it has two row ids"),
            (!self.columns.is_sorted_by_key(|it| it.generated.is_some()), "generated columns must come last"),
            (
                count(|it| {
                    it.generated.is_some()
                        && (it.is_row_id || it.default.is_some() || it.statistics.is_some())
                }) > 0,
                "a generated column cannot be a row id, or have a default or statistics",
            ),
            (
                count(|it| it.statistics.is_some()) > 0 && !self.has_unchanging_rows,
                "engines take statistics for facts, so they need `with_unchanging_rows`",
            ),
            (
                keys.any(|len| len == 0) || self.foreign_keys.iter().any(|key| key.columns.is_empty()),
                "a key or a required filter names no column",
            ),
        ];
        if let Some((_, rule)) = rules.iter().find(|(broken, _)| *broken) {
            return Err((*rule).to_owned());
        }
        let foreign = self.foreign_keys.iter().flat_map(|key| &key.columns).map(|(here, _)| here);
        for name in self.unique.iter().flatten().chain(&self.primary_key).chain(foreign) {
            if !self.columns.iter().any(|it| it.name() == name && !it.is_row_id && it.generated.is_none()) {
                return Err(format!("a key names `{name}`, which is no plain column of it"));
            }
        }
        let read = self.scan_schema();
        for path in self.required_filters.iter().flatten() {
            match find_path(read.fields(), path).map(|places| &self.columns[places[0]]) {
                None => {
                    let hint = suggestion(path, read.fields().iter().map(|field| &**field.name()));
                    return Err(format!("it requires a filter on `{path}`, which it does not read{hint}"));
                }
                Some(column) if column.statistics.is_some() => {
                    return Err(format!(
                        "`{path}` needs a filter, which an engine would drop for its statistics"
                    ));
                }
                Some(column) if column.is_row_id => {
                    return Err(format!("`{path}` is a row id, on which DuckDB counts no filter"));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}

fn check_names<'a>(what: &str, names: impl IntoIterator<Item = &'a str>) -> Verdict {
    let mut seen = HashSet::new();
    for name in names {
        if name.is_empty() || name.contains('\0') {
            return Err(format!("{name:?} cannot name a {what}"));
        }
        if !seen.insert(name.to_ascii_lowercase()) {
            return Err(format!("more than one {what} is named {name:?}, if case is ignored"));
        }
    }
    Ok(())
}

pub(super) fn refusal(subject: String, fault: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, "invalid_catalog", format!("{subject} cannot be offered: {fault}"))
}
