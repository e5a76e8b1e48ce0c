//! A catalog as one caller sees it, and the calls that are made through it.

use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::call::{Request, TableName, TableTerms, schema_changed};
use crate::catalog::{Attaching, Catalog, Freshness, MAIN, Schema, Table};
use crate::error::suggestion;
use crate::invocation::{Invocation, Services};
use crate::supervisor::bind;
use crate::{At, Attach, AttachOptions, Call, Error, ErrorKind, Function, Result};

/// How many tables are asked for their columns side by side.
const BINDS_AT_ONCE: usize = 16;

/// A catalog, with one caller's options. It shows only what that caller may call.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "it holds a whole runtime")]
pub struct Attached {
    services: Arc<Services>,
    declared: Arc<Catalog>,
    /// The same, or that with what is computed for it.
    catalog: Arc<Catalog>,
    is_home: bool,
    principal: String,
    options: AttachOptions,
}

impl Attached {
    /// With only what was declared, which has all its functions.
    pub(crate) fn declared(
        services: &Arc<Services>,
        home: &str,
        attach: &Attach,
        principal: &str,
    ) -> Result<Self> {
        let (catalog, options) = services.catalogs.find(home, attach)?;
        let is_home = catalog.name.eq_ignore_ascii_case(home);
        let (services, principal) = (services.clone(), principal.into());
        Ok(Self { services, declared: catalog.clone(), catalog, is_home, principal, options })
    }

    /// With all its contents, computed anew, as for a client that attaches.
    pub async fn fresh(&self) -> Result<Self> {
        self.computed(Freshness::Now).await
    }

    /// With all its contents, as they were found of late.
    pub async fn recent(&self) -> Result<Self> {
        self.computed(Freshness::Recent).await
    }

    async fn computed(&self, freshness: Freshness) -> Result<Self> {
        let Services { catalogs, registry, limits, .. } = &*self.services;
        let attaching = Attaching { principal: self.principal.clone(), options: self.options.clone() };
        let (declared, within) = ((&self.declared, self.is_home), (registry, limits.call_deadline));
        Ok(Self { catalog: catalogs.contents(declared, attaching, freshness, within).await?, ..self.clone() })
    }

    /// Its name, its comments, and its schemas, whose tables and functions are to be read with the methods below.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Whether it is the one that has every function.
    pub fn is_home(&self) -> bool {
        self.is_home
    }

    /// The schema of this name, or an error that suggests one.
    pub fn schema(&self, name: &str) -> Result<&Schema> {
        find_schema(&self.catalog, name)
    }

    /// The functions in a schema: each name there, with its overloads.
    pub fn functions(&self, schema: &str) -> Vec<(&str, &[Function])> {
        let (registry, listed) = (&self.services.registry, self.listed(schema));
        let permitted = |function| registry.get_for(&self.principal, function).ok();
        let named = listed.iter().filter_map(|(name, function)| Some((&**name, permitted(function)?)));
        let all = self.has_all(schema).then(|| registry.entries_for(&self.principal)).into_iter().flatten();
        let others = all.map(|entry| (entry.function().name(), entry));
        let others = others.filter(|(name, _)| listed.iter().all(|(taken, _)| taken != name));
        others.chain(named).map(|(name, entry)| (name, &entry.overloads[..])).collect()
    }

    /// The runtime's name for a function in a schema.
    pub fn function<'a>(&'a self, schema: &str, name: &'a str) -> Result<&'a str> {
        match self.listed(schema).iter().find(|(listed, _)| listed == name) {
            Some((_, function)) => Ok(function),
            None if self.has_all(schema) => Ok(name),
            None => self.schema(schema).and_then(|_| Err(self.lacks(name))),
        }
    }

    fn listed(&self, schema: &str) -> &[(String, String)] {
        self.catalog.schema(schema).map_or(&[], |schema| &schema.functions)
    }

    fn has_all(&self, schema: &str) -> bool {
        self.is_home && schema.eq_ignore_ascii_case(MAIN)
    }

    fn lacks(&self, function: &str) -> Error {
        let message = format!("the catalog {:?} does not list `{function}` there", self.catalog.name);
        Error::new(ErrorKind::NotFound, "unknown_function", message)
    }

    /// The tables of a schema as they were declared, each with its function's overloads.
    pub fn declared_tables<'a>(
        &'a self,
        schema: &'a Schema,
    ) -> impl Iterator<Item = (&'a Table, &'a [Function])> {
        schema.tables.iter().filter_map(|table| Some((table, self.function_of(table).ok()?)))
    }

    /// The overloads of a table's function.
    pub fn function_of(&self, table: &Table) -> Result<&[Function]> {
        Ok(&self.services.registry.get_for(&self.principal, &table.function)?.overloads)
    }

    /// The tables of a schema, with their columns. One that cannot tell them is left out, and fails when it is named.
    pub async fn tables(&self, schema: &Schema) -> Vec<Table> {
        let caller = self.caller();
        let each = self.declared_tables(schema).map(|(table, _)| self.described(schema, table, &caller));
        let tables: Vec<_> = stream::iter(Vec::from_iter(each)).buffered(BINDS_AT_ONCE).collect().await;
        let warn = |error: &Error| tracing::warn!(%error, "a table is left out of the catalog");
        tables.into_iter().filter_map(|table| table.inspect_err(warn).ok()).collect()
    }

    /// One table, with the columns that it has now or had then.
    pub async fn table(&self, schema: &Schema, name: &str, at: Option<At>) -> Result<Option<Table>> {
        let Some(table) = schema.table(name).filter(|table| self.function_of(table).is_ok()) else {
            return Ok(None);
        };
        self.described(schema, table, &at.into_iter().fold(self.caller(), Call::at)).await.map(Some)
    }

    /// All that it holds for this caller.
    pub async fn listing(&self) -> Catalog {
        let mut listing = self.catalog.head();
        for schema in &self.catalog.schemas {
            let functions = self.functions(&schema.name).into_iter();
            let functions =
                functions.map(|(name, overloads)| (name.into(), overloads[0].name().into())).collect();
            listing.schemas.push(Schema { tables: self.tables(schema).await, functions, ..schema.clone() });
        }
        listing
    }

    fn caller(&self) -> Call {
        Call::new("").principal(&self.principal)
    }

    fn title(&self, schema: &Schema, table: &Table) -> String {
        format!("{}.{}.{}", self.catalog.name, schema.name, table.name)
    }

    /// `caller` brings a point in time, and the settings and secrets that a bind may need.
    async fn described(&self, schema: &Schema, table: &Table, caller: &Call) -> Result<Table> {
        let (at, settings) = (&caller.request.at, &caller.request.settings);
        if at.is_none() && !table.columns.is_empty() {
            return Ok(table.clone().fingerprinted());
        }
        let title = self.title(schema, table);
        if at.is_some() && !self.function_of(table)?.iter().any(|function| function.metadata().time_travel) {
            return Err(Error::invalid(format!("the table {title} does not support time travel")));
        }
        let request = Request { at: at.clone(), settings: settings.clone(), ..Request::default() };
        let call = self.scan(table, Call { request: request.into(), ..caller.clone() });
        let (invocation, secrets) = Invocation::ephemeral(&self.services, call)?;
        let described = match bind(&invocation, None, &secrets, None).await {
            Ok(binding) if at.is_some() && !table.columns.is_empty() => {
                Ok(table.giving(binding.shape.schema()))
            }
            Ok(binding) => table.giving(binding.shape.schema()).checked(&title),
            // DuckDB sends no secrets until it scans, and the scan is then held to these columns.
            Err(error) if error.reason() == "missing_secret" && !table.columns.is_empty() => {
                Ok(table.giving(&table.scan_schema()))
            }
            Err(error) => Err(error.reworded(|why| format!("the table {title}: {why}"))),
        };
        described.map(Table::fingerprinted)
    }

    fn scan(&self, table: &Table, call: Call) -> Call {
        self.with_options(call).edit(|request| {
            (request.function, request.arguments) = (table.function.clone(), table.arguments.clone());
            request.table = None;
        })
    }

    fn with_options(&self, call: Call) -> Call {
        call.edit(|request| (request.attach, request.attach_options) = (None, self.options.clone()))
    }

    /// The same call in the runtime's own terms: a function with its arguments, the options, and what a table holds it to.
    pub(crate) async fn resolve(&self, call: Call) -> Result<Call> {
        let Some(name) = call.request.table.clone() else { return self.resolve_function(call).await };
        if !call.request.arguments.is_empty() || call.request.copy.is_some() {
            return Err(Error::invalid(format!("the table {} takes no arguments", call.function())));
        }
        let mut attached = self.recent().await?;
        if attached.find(&name).is_err() {
            attached = self.fresh().await?;
        }
        let (schema, table) = attached.find(&name)?;
        let (table, title) = (self.described(schema, table, &call).await?, self.title(schema, table));
        if name.fingerprint.is_some_and(|listed| listed != table.fingerprint) {
            return Err(schema_changed(match call.request.at {
                Some(_) => format!("the table {title} had other columns then than it was listed with"),
                None => {
                    format!("the columns of the table {title} have changed since it was listed; attach again")
                }
            }));
        }
        let (columns, required_filters) = (Arc::new(table.scan_schema()), table.required_filters.clone());
        let terms = TableTerms { title, columns, required_filters };
        Ok(self.scan(&table, call).edit(|request| request.terms = Some(terms)))
    }

    /// A function gets no options that its catalog would have refused at an attach.
    async fn resolve_function(&self, call: Call) -> Result<Call> {
        let mut listed = self.catalog.schemas.iter().flat_map(|schema| &schema.functions);
        if !self.is_home && !listed.any(|(_, function)| function == call.function()) {
            return Err(self.lacks(call.function()));
        }
        if !self.is_home || !self.catalog.options.is_empty() {
            self.recent().await?;
        }
        Ok(self.with_options(call))
    }

    fn find(&self, TableName { schema, name, .. }: &TableName) -> Result<(&Schema, &Table)> {
        let schema = self.schema(schema)?;
        if let Some(table) = schema.table(name) {
            return self.function_of(table).map(|_| (schema, table));
        }
        let hint = match schema.view(name) {
            Some(_) => "; that is a view, which only a SQL engine can run".to_owned(),
            None => suggestion(name, self.declared_tables(schema).map(|(table, _)| &*table.name)),
        };
        let message = format!("the schema {}.{} has no table {name:?}{hint}", self.catalog.name, schema.name);
        Err(Error::new(ErrorKind::NotFound, "unknown_table", message))
    }
}

/// A catalog's schema of this name, or an error that suggests one.
pub fn find_schema<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Schema> {
    catalog.schema(name).ok_or_else(|| {
        let hint = suggestion(name, catalog.schemas.iter().map(|schema| &*schema.name));
        let message = format!("the catalog {:?} has no schema {name:?}{hint}", catalog.name);
        Error::new(ErrorKind::NotFound, "unknown_schema", message)
    })
}
