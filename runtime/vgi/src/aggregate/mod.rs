//! The calls of an aggregate, whose groups the client numbers.

mod groups;
mod lifetimes;

use std::sync::Arc;

use anabranch_core::{Error, Result};
use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Schema;

use self::groups::{Aggregate, Change};
use crate::bind::Bind;
use crate::service::Responder;
use crate::wire::record::{encode_batch, encode_schema};
use crate::wire::{Record, Request, Row, bad_request};

impl Responder {
    pub(crate) async fn bind_aggregate(&self, request: &Record) -> Result<Row> {
        let Bind { call, input_schema, .. } =
            Bind::parse(&self.service.runtime, request, &self.principal).await?;
        let input_schema = input_schema.ok_or_else(|| bad_request("the function is not an aggregate"))?;
        let table = self.sessions().group_table(call, input_schema).await?;
        let (id, output_schema) = (table.id(), Schema::new([table.result_field().clone()]));
        self.sessions().keep(&self.principal, id, Aggregate::new(table));
        self.uses(id);
        Ok(Row::new()
            .with("output_schema", encode_schema(&output_schema)?)
            .with("execution_id", &id.as_bytes()[..]))
    }

    pub(crate) async fn change_groups(&self, request: &Request) -> Result<Row> {
        let record = request.record()?;
        let change = read_change(&request.method, &record);
        self.aggregate(&record)?.change(change, request.fingerprint).await.map(|()| Row::new())
    }

    /// The reply to this change may not have arrived. On stdio, DuckDB then sends it again.
    pub(crate) async fn doubt_change(&self, request: &Request) -> Result<()> {
        let record = request.record()?;
        self.aggregate(&record)?.doubt(&read_change(&request.method, &record)?).await;
        Ok(())
    }

    pub(crate) async fn finish_groups(&self, request: &Request) -> Result<Row> {
        let record = request.record()?;
        let aggregate = self.aggregate(&record)?;
        let ids = take_ids(&mut record.required(Record::batch, "group_ids_batch")?, "group_id")?;
        let values = aggregate.finish(ids, request.fingerprint).await?;
        let result = RecordBatch::try_new(Arc::new(Schema::new([aggregate.result.clone()])), vec![values])?;
        Ok(Row::new().with("result_batch", encode_batch(&result)?))
    }

    pub(crate) async fn destruct_groups(&self, request: &Record) -> Result<Row> {
        self.aggregate(request)?.destruct().await.map(|()| Row::new())
    }

    fn aggregate(&self, request: &Record) -> Result<Arc<Aggregate>> {
        let message = "the aggregate is unknown or expired, or is held by another replica; \
                       a prepared statement must be prepared again";
        let id = request.execution()?;
        let found = self.sessions().find(&self.principal, id).inspect(|_| self.uses(id));
        found.map_err(|unknown| Error::new(unknown.kind(), unknown.reason(), message))
    }
}

pub(crate) fn is_change(method: &str) -> bool {
    matches!(method, "aggregate_update" | "aggregate_combine")
}

fn read_change(method: &str, request: &Record) -> Result<Change> {
    if method == "aggregate_update" {
        let mut input = request.required(Record::batch, "input_batch")?;
        Ok(Change::Update { groups: take_ids(&mut input, "__vgi_group_id")?, input })
    } else {
        let mut pairs = request.required(Record::batch, "merge_batch")?;
        let sources = take_ids(&mut pairs, "source_group_id")?;
        Ok(Change::Combine { sources, targets: take_ids(&mut pairs, "target_group_id")? })
    }
}

fn take_ids(batch: &mut RecordBatch, name: &str) -> Result<Int64Array> {
    let column = batch.schema_ref().index_of(name).ok().map(|index| batch.remove_column(index));
    let ids = column
        .filter(|column| column.null_count() == 0)
        .and_then(|column| column.as_primitive_opt().cloned());
    ids.ok_or_else(|| bad_request(format!("the batch needs a column `{name}` of int64, without NULLs")))
}
