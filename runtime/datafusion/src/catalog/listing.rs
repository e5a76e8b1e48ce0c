//! What a catalog held when it was attached, and the way from a name to each table and view.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use anabranch_core::catalog::{Schema, Table, View};
use anabranch_core::{Attach, Result};
use datafusion::catalog::EmptyCatalogProviderList;
use datafusion::common::{TableReference, plan_datafusion_err};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;

use crate::source::{Callee, Source};

pub(super) struct Listing {
    pub(super) alias: String,
    /// The session as it was then, without its tables.
    pub(super) state: SessionState,
    /// Each is under its name in lower case.
    pub(super) schemas: HashMap<String, Arc<ListedSchema>>,
}

pub(super) struct ListedSchema {
    pub(super) name: String,
    /// It calls through the catalog.
    pub(super) source: Source,
    pub(super) functions: Vec<Callee>,
    /// Each is under its name in lower case.
    pub(super) entries: HashMap<String, Arc<Entry>>,
}

pub(super) enum Entry {
    Table(Box<Table>),
    View(View),
}

/// A table or a view, with all that it takes to plan it.
#[derive(Clone)]
pub(super) struct Found {
    pub(super) listing: Arc<Listing>,
    pub(super) schema: Arc<ListedSchema>,
    pub(super) entry: Arc<Entry>,
}

impl Listing {
    pub(super) async fn fetch(
        source: Source,
        attach: Attach,
        alias: &str,
        mut state: SessionState,
    ) -> Result<Self> {
        let (catalog, functions) = futures::try_join!(source.catalog(&attach), source.functions())?;
        let listed = |schema: Schema| {
            let source = source.clone().with_schema(attach.clone(), &schema.name);
            let callee = |(name, function)| Some(source.callee(name, functions.get(&function)?.clone()));
            let functions = schema.functions.into_iter().filter_map(callee).collect();
            let tables = schema.tables.into_iter().map(|table| Entry::Table(table.into()));
            let entries = tables.chain(schema.views.into_iter().map(Entry::View));
            let entries = entries.map(|entry| (entry.name().to_ascii_lowercase(), Arc::new(entry))).collect();
            let key = schema.name.to_ascii_lowercase();
            (key, Arc::new(ListedSchema { name: schema.name, source, functions, entries }))
        };
        // The session's catalogs will hold this one, so neither would ever be freed.
        state.register_catalog_list(Arc::new(EmptyCatalogProviderList));
        Ok(Self {
            alias: alias.to_owned(),
            state,
            schemas: catalog.schemas.into_iter().map(listed).collect(),
        })
    }

    pub(super) fn schema(&self, name: &str) -> Option<&Arc<ListedSchema>> {
        self.schemas.get(&name.to_ascii_lowercase())
    }

    pub(super) fn find(self: &Arc<Self>, schema: &str, name: &str) -> Option<Found> {
        let schema = self.schema(schema)?.clone();
        let entry = schema.entries.get(&name.to_ascii_lowercase())?.clone();
        Some(Found { listing: self.clone(), schema, entry })
    }

    pub(super) fn read_only(&self) -> DataFusionError {
        plan_datafusion_err!("the catalog `{}` is read-only", self.alias)
    }
}

impl Entry {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Table(table) => &table.name,
            Self::View(view) => &view.name,
        }
    }
}

impl Found {
    pub(super) fn title(&self) -> TableReference {
        TableReference::full(&*self.listing.alias, &*self.schema.name, self.entry.name())
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.alias)
    }
}

impl fmt::Debug for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.title())
    }
}
