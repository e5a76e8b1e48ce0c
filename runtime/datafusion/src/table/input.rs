//! The `DataFrame` that a function reads.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{self, LogicalPlan, Repartition};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

use crate::batches::nullable;

#[derive(Clone, Debug)]
pub(crate) struct Frame {
    plan: LogicalPlan,
    columns: SchemaRef,
    /// The columns that the function gets, if all stay in the output. Otherwise it gets them all, and none stays.
    arguments: Option<Vec<usize>>,
}

/// A frame that is ready to run.
#[derive(Clone, Debug)]
pub(super) struct Input {
    pub(super) plan: Arc<dyn ExecutionPlan>,
    pub(super) frame: Frame,
}

impl Frame {
    pub(crate) fn new(plan: LogicalPlan, arguments: Option<Vec<usize>>) -> Self {
        Self { columns: nullable(plan.schema().fields()), plan, arguments }
    }

    pub(super) fn columns(&self) -> &SchemaRef {
        &self.columns
    }

    pub(super) fn arguments(&self) -> Option<&[usize]> {
        self.arguments.as_deref()
    }

    /// What the function gets.
    pub(super) fn schema(&self) -> SchemaRef {
        let picked = |places: &[usize]| nullable(places.iter().map(|&at| &self.columns.fields()[at]));
        self.arguments().map_or_else(|| self.columns.clone(), picked)
    }

    pub(super) fn kept_fields(&self) -> &[FieldRef] {
        if self.arguments.is_some() { self.columns.fields() } else { &[] }
    }

    /// DataFusion drops a repartition that no operator of its own needs. Here it decides the substreams, so it stays.
    pub(super) async fn plan(&self, session: &dyn Session) -> Result<Input> {
        let LogicalPlan::Repartition(Repartition { input, partitioning_scheme }) = &self.plan else {
            return Ok(Input { plan: session.create_physical_plan(&self.plan).await?, frame: self.clone() });
        };
        let partitioning = match partitioning_scheme {
            logical_expr::Partitioning::RoundRobinBatch(count) => Partitioning::RoundRobinBatch(*count),
            logical_expr::Partitioning::Hash(keys, count) => {
                let keys = keys.iter().map(|key| session.create_physical_expr(key.clone(), input.schema()));
                Partitioning::Hash(keys.collect::<Result<_>>()?, *count)
            }
            _ => {
                return plan_err!(
                    "a function's input can be repartitioned by hash or round robin, and no other way"
                );
            }
        };
        let plan = RepartitionExec::try_new(session.create_physical_plan(input).await?, partitioning)?;
        Ok(Input { plan: Arc::new(plan), frame: self.clone() })
    }
}
