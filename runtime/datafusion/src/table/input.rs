//! The `DataFrame` that a function reads.

use std::future::ready;
use std::sync::Arc;

use anabranch_values::assemble;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::arranged;
use super::lateral::Unanswered;
use crate::error::InputError;
use crate::schemas::nullable;

#[derive(Clone, Debug)]
pub(crate) struct Frame {
    plan: LogicalPlan,
    columns: SchemaRef,
    /// The columns that the function gets, if all stay in the output. Otherwise it gets them all, and none stays.
    arguments: Option<Vec<usize>>,
}

/// A frame that is ready to run.
#[derive(Clone, Debug)]
pub(super) struct Partitions {
    pub(super) plan: Arc<dyn ExecutionPlan>,
    pub(super) frame: Frame,
}

impl Frame {
    pub(crate) fn new(plan: LogicalPlan, arguments: Option<Vec<usize>>) -> Self {
        Self { columns: nullable(plan.schema().fields()), plan, arguments }
    }

    pub(super) fn is_lateral(&self) -> bool {
        self.arguments.is_some()
    }

    /// What the function gets.
    pub(super) fn schema(&self) -> SchemaRef {
        let picked = |places: &[usize]| nullable(places.iter().map(|&at| &self.columns.fields()[at]));
        self.arguments.as_deref().map_or_else(|| self.columns.clone(), picked)
    }

    /// The columns that stay, each with the name of its table.
    pub(super) fn kept(&self) -> impl Iterator<Item = (Option<&TableReference>, &FieldRef)> {
        self.plan.schema().iter().filter(|_| self.is_lateral())
    }

    pub(super) async fn plan(&self, session: &dyn Session) -> Result<Partitions> {
        Ok(Partitions { plan: arranged::plan(session, &self.plan).await?, frame: self.clone() })
    }
}

impl Partitions {
    pub(super) fn count(&self) -> usize {
        self.plan.output_partitioning().partition_count()
    }

    /// One of them, as the function gets it.
    pub(super) fn feed(
        &self,
        partition: usize,
        context: &Arc<TaskContext>,
        failure: &InputError,
        unanswered: &Unanswered,
    ) -> Result<BoxStream<'static, anabranch_core::Result<RecordBatch>>> {
        let (frame, failure, unanswered) = (self.frame.clone(), failure.clone(), unanswered.clone());
        let prepare = move |given: Result<RecordBatch>| {
            let (_, columns, rows) = given?.into_parts();
            let whole = assemble(&frame.columns, columns, rows)?;
            let Some(arguments) = &frame.arguments else { return Ok(whole) };
            let arguments = whole.project(arguments)?;
            unanswered.push(whole);
            Ok(arguments)
        };
        let batches =
            self.plan.execute(partition, context.clone())?.try_filter(|it| ready(it.num_rows() > 0));
        Ok(batches.map(prepare).map_err(move |error| failure.hold(error)).boxed())
    }
}
