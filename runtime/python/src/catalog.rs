//! A Python catalog as a [`Catalog`], whose `on_attach` runs in a worker.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::catalog::{Attaching, Catalog, Schema};
use arrow::array::RecordBatch;
use serde::Deserialize;

use crate::contents::{Pairs, SchemaInfo};
use crate::description::Parameter;
use crate::row::{encode_row, options, text};
use crate::wire::{Op, Request, invalid_output};
use crate::workers::Workers;

#[derive(Deserialize)]
pub(crate) struct CatalogInfo {
    name: String,
    comment: String,
    tags: Pairs,
    options: Vec<Parameter>,
    schemas: Vec<SchemaInfo>,
    has_on_attach: bool,
}

impl CatalogInfo {
    /// `number` is its place among the catalogs that every worker has.
    pub(crate) fn catalog(self, row: &RecordBatch, workers: &Arc<Workers>, number: usize) -> Result<Catalog> {
        let mut catalog = Catalog::new(self.name).with_comment(self.comment);
        catalog.tags = self.tags;
        for option in self.options {
            catalog = catalog.with_option(option.param(row)?);
        }
        for schema in self.schemas {
            catalog = catalog.with_schema(schema.schema(row)?);
        }
        let workers = workers.clone();
        Ok(match self.has_on_attach {
            true => catalog.on_attach(move |attaching| attach(workers.clone(), number, attaching)),
            false => catalog,
        })
    }
}

async fn attach(workers: Arc<Workers>, catalog: usize, attaching: Attaching) -> Result<Vec<Schema>> {
    let blob = encode_row(vec![
        ("options", options(&attaching.options)?),
        ("principal", text(&attaching.principal)),
    ])?;
    let ask = || async {
        let request = Request { blob: blob.clone(), ..Request::new(Op::Attach { catalog }) };
        workers.lease_any().await?.ask(request, None, None).await.map(|(_, reply)| reply)
    };
    // No supervisor restarts this, and the worker may have died of another call's fault.
    let reply = match ask().await {
        Err(error) if error.reason() == "worker_died" => ask().await?,
        outcome => outcome?,
    };
    let row = reply.batch()?;
    let schemas = Vec::<SchemaInfo>::deserialize(&reply.described).map_err(invalid_output)?;
    schemas.into_iter().map(|schema| schema.schema(&row)).collect()
}
