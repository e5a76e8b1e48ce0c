//! A table or a view as DataFusion holds it.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::ViewTable;
use datafusion::error::{Result, SharedResult};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::listing::{Entry, Found};

/// It is planned at its first use. One that cannot be has no columns, and its scan says why.
#[derive(Debug)]
pub(super) struct Relation {
    pub(super) found: Found,
    planned: OnceLock<SharedResult<ViewTable>>,
}

impl Relation {
    pub(super) fn new(found: Found) -> Self {
        Self { found, planned: OnceLock::new() }
    }

    pub(super) fn planned(&self) -> Result<&ViewTable> {
        let plan = || Ok(ViewTable::new(self.found.plan(&[])?, None));
        Ok(self.planned.get_or_init(plan).as_ref()?)
    }
}

#[async_trait]
impl TableProvider for Relation {
    fn schema(&self) -> SchemaRef {
        self.planned().map_or_else(|_| Arc::new(Schema::empty()), ViewTable::schema)
    }

    fn table_type(&self) -> TableType {
        match *self.found.entry {
            Entry::Table(_) => TableType::Base,
            Entry::View(_) => TableType::View,
        }
    }

    fn get_table_definition(&self) -> Option<&str> {
        match &*self.found.entry {
            Entry::Table(_) => None,
            Entry::View(view) => Some(&view.sql),
        }
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.planned().ok()?.get_logical_plan()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        conditions: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.planned()?.scan(session, projection, conditions, limit).await
    }
}
