//! A catalog and its schemas as DataFusion holds them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::TableType;

use super::listing::Listing;
use super::relation::Relation;

#[derive(Debug)]
pub(super) struct AttachedCatalog(pub(super) Arc<Listing>);

impl CatalogProvider for AttachedCatalog {
    fn schema_names(&self) -> Vec<String> {
        sorted(self.0.schemas.values().map(|schema| &*schema.name))
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let name = self.0.schema(name)?.name.clone();
        Some(Arc::new(AttachedSchema { listing: self.0.clone(), name, is_being_listed: false.into() }))
    }

    fn register_schema(
        &self,
        _: &str,
        _: Arc<dyn SchemaProvider>,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        Err(self.0.read_only())
    }

    fn deregister_schema(&self, _: &str, _: bool) -> Result<Option<Arc<dyn SchemaProvider>>> {
        Err(self.0.read_only())
    }

    /// That only detaches it.
    fn prepare_deregister_catalog(&self, _: bool) -> Result<()> {
        Ok(())
    }
}

/// Each look-up and each listing gets one of its own.
#[derive(Debug)]
struct AttachedSchema {
    listing: Arc<Listing>,
    name: String,
    /// A view that cannot be planned must fail a query, and no listing. Both ask for it in the same way, but only a
    /// listing has asked for the names first.
    is_being_listed: AtomicBool,
}

impl AttachedSchema {
    fn relation(&self, name: &str) -> Option<Relation> {
        self.listing.find(&self.name, name).map(Relation::new)
    }
}

#[async_trait]
impl SchemaProvider for AttachedSchema {
    fn table_names(&self) -> Vec<String> {
        self.is_being_listed.store(true, Ordering::Relaxed);
        let entries = self.listing.schema(&self.name).into_iter().flat_map(|schema| schema.entries.values());
        sorted(entries.map(|entry| entry.name()))
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(relation) = self.relation(name) else { return Ok(None) };
        if !self.is_being_listed.load(Ordering::Relaxed) {
            relation.planned()?;
        }
        Ok(Some(Arc::new(relation)))
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        Ok(self.relation(name).map(|relation| relation.table_type()))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.relation(name).is_some()
    }

    fn register_table(&self, _: String, _: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        Err(self.listing.read_only())
    }

    fn deregister_table(&self, _: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        Err(self.listing.read_only())
    }
}

fn sorted<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut names = Vec::from_iter(names.map(str::to_owned));
    names.sort();
    names
}
