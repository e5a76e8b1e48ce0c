//! The operator that gives scalars and aggregates a [scope](Scope), and the rule that puts it in a plan.
//!
//! They wait on the thread that polls them, so whoever polls them cannot also drop their stream. A guard polls on a
//! task of its own, one batch for each that is asked for, and stays free to be dropped.

use std::fmt;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Statistics, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::PlainAggregateWindowExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::{EvaluationType, replace_children_if_necessary};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, StatisticsArgs,
};
use futures::{TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use crate::aggregate::Aggregate;
use crate::error::external;
use crate::scalar::Scalar;
use crate::scope::Scope;

type Plan = Arc<dyn ExecutionPlan>;

/// Guards each run of operators that one task polls, if it calls one of our functions.
#[derive(Debug)]
pub(crate) struct AddGuards;

impl PhysicalOptimizerRule for AddGuards {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        guard_below(plan).map(guard_if_needed)
    }

    fn name(&self) -> &str {
        "anabranch_guards"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Also says whether the plan needs a guard above it.
fn guard_below(plan: Plan) -> Result<(Plan, bool)> {
    let children = plan.children().into_iter().cloned().map(guard_below).collect::<Result<Vec<_>>>()?;
    let is_guard = plan.is::<GuardExec>();
    // All partitions of a join take turns to poll the side that they share, so it cannot be in the scope of one.
    let ends_a_run = children.len() > 1 || plan.properties().evaluation_type == EvaluationType::Eager;
    let needs_guard =
        calls_ours(&*plan)? || (!ends_a_run && !is_guard && children.iter().any(|child| child.1));
    let children =
        children.into_iter().map(|child| if ends_a_run { guard_if_needed(child) } else { child.0 });
    Ok((replace_children_if_necessary(plan, children.collect())?, needs_guard))
}

fn guard_if_needed((plan, needs_guard): (Plan, bool)) -> Plan {
    if needs_guard { Arc::new(GuardExec(plan)) } else { plan }
}

fn calls_ours(plan: &dyn ExecutionPlan) -> Result<bool> {
    let is_scalar =
        |it: &Arc<dyn PhysicalExpr>| Ok(ScalarFunctionExpr::try_downcast_func::<Scalar>(&**it).is_some());
    let mut has_scalar = false;
    plan.apply_expressions(&mut |expression| {
        has_scalar |= expression.exists(is_scalar)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    let grouped = plan.downcast_ref().map_or(&[][..], AggregateExec::aggr_expr).iter().map(Arc::as_ref);
    let windows = (plan.downcast_ref().map(WindowAggExec::window_expr))
        .or(plan.downcast_ref().map(BoundedWindowAggExec::window_expr));
    let windowed = windows.into_iter().flatten().filter_map(|window| window.as_any().downcast_ref());
    let is_aggregate = |it: &AggregateFunctionExpr| it.fun().inner().is::<Aggregate>();
    Ok(has_scalar
        || grouped.chain(windowed.map(PlainAggregateWindowExpr::get_aggregate_expr)).any(is_aggregate))
}

#[derive(Debug)]
struct GuardExec(Plan);

impl ExecutionPlan for GuardExec {
    fn name(&self) -> &str {
        "AnabranchGuardExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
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
        Ok(Arc::new(Self(children.pop().ok_or_else(|| exec_datafusion_err!("a guard needs an input"))?)))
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
        let start = (self.0.execute(partition, context)?, scope, failure, gone.drop_guard());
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
