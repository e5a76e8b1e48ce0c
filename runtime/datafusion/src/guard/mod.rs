//! The rule that puts a [guard](GuardExec) above our scalars and aggregates.

mod exec;

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::PlainAggregateWindowExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::{EvaluationType, replace_children_if_necessary};
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PhysicalExpr};

use self::exec::GuardExec;
pub(crate) use self::exec::Plan;
use crate::aggregate::Aggregate;
use crate::scalar::Scalar;

type Expression = Arc<dyn PhysicalExpr>;

/// Guards each run of operators that one task polls, if it calls one of our functions.
#[derive(Debug)]
pub(crate) struct AddGuards;

impl PhysicalOptimizerRule for AddGuards {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        add_guards(plan)
    }

    fn name(&self) -> &str {
        "anabranch_guards"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

pub(crate) fn add_guards(plan: Plan) -> Result<Plan> {
    guard_below(plan).map(guard_if_needed)
}

/// Also says whether the plan needs a guard above it.
fn guard_below(plan: Plan) -> Result<(Plan, bool)> {
    if let Some(repartition) = plan.downcast_ref::<RepartitionExec>()
        && let Partitioning::Hash(keys, count) = repartition.partitioning()
        && keys.iter().any(has_our_scalar)
    {
        let rewritten = add_guards(with_keys_as_columns(repartition, keys, *count)?)?;
        return Ok((GuardExec::standing_for(rewritten, &*plan), false));
    }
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
    if needs_guard { GuardExec::over(plan) } else { plan }
}

/// A repartition works out its keys on tasks of its own, which no guard reaches. So a projection does it first.
fn with_keys_as_columns(original: &RepartitionExec, keys: &[Expression], count: usize) -> Result<Plan> {
    let column = |(at, name): (usize, String)| (Arc::new(Column::new(&name, at)) as Expression, name);
    let names = Vec::from_iter(original.schema().fields().iter().map(|field| field.name().clone()));
    let own = Vec::from_iter(names.into_iter().enumerate().map(column));
    let added =
        Vec::from_iter((own.len()..).map(|at| (at, format!("__key_{at}"))).take(keys.len()).map(column));
    let computed = keys.iter().zip(&added).map(|(key, (_, name))| (key.clone(), name.clone()));
    let input = ProjectionExec::try_new(own.iter().cloned().chain(computed), original.input().clone())?;
    let partitioning = Partitioning::Hash(added.into_iter().map(|(key, _)| key).collect(), count);
    let plan = RepartitionExec::try_new(Arc::new(input), partitioning)?;
    let plan = if original.preserve_order() { plan.with_preserve_order() } else { plan };
    Ok(Arc::new(ProjectionExec::try_new(own, Arc::new(plan))?))
}

fn has_our_scalar(expression: &Expression) -> bool {
    ScalarFunctionExpr::try_downcast_func::<Scalar>(&**expression).is_some()
        || expression.children().into_iter().any(has_our_scalar)
}

fn calls_ours(plan: &dyn ExecutionPlan) -> Result<bool> {
    let mut has_scalar = false;
    plan.apply_expressions(&mut |expression| {
        has_scalar |= has_our_scalar(expression);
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
