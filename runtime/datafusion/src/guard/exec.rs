//! The operator that gives scalars and aggregates a [scope](Scope).
//!
//! They wait on the thread that polls them, so whoever polls them cannot also drop their stream. A guard polls on a
//! task of its own, one batch for each that is asked for, and stays free to be dropped.

use std::fmt;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, StatisticsArgs,
};
use futures::{TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use crate::error::external;
use crate::scope::Scope;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct GuardExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl GuardExec {
    pub(super) fn over(input: Plan) -> Plan {
        Self::standing_for(input.clone(), &*input)
    }

    /// The input gives the rows of `original`, in its partitions, but cannot say so.
    pub(super) fn standing_for(input: Plan, original: &dyn ExecutionPlan) -> Plan {
        Arc::new(Self { input, properties: original.properties().clone() })
    }
}

impl ExecutionPlan for GuardExec {
    fn name(&self) -> &str {
        "AnabranchGuardExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let input = children.pop().ok_or_else(|| exec_datafusion_err!("a guard needs an input"))?;
        Ok(Self::standing_for(input, &*self))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let gone = CancellationToken::new();
        let (scope, failure) = Scope::new(gone.clone());
        let start = (self.input.execute(partition, context)?, scope, failure, gone.drop_guard());
        let batches = stream::try_unfold(start, async |(mut input, scope, mut failure, on_drop)| {
            let poll =
                SpawnedTask::spawn(scope.clone().enter(async move { (input.try_next().await, input) }));
            let (next, input) = tokio::select! {
                polled = poll.join_unwind() => polled.map_err(|error| exec_datafusion_err!("{error}"))?,
                Some(error) = failure.recv() => return Err(external(error)),
            };
            let Some(batch) = next? else { return scope.end().await.map(|()| None).map_err(external) };
            Ok(Some((batch, (input, scope, failure, on_drop))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for GuardExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
