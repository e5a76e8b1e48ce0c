//! Plans a frame whose order or partitions are its author's choice.
//!
//! DataFusion keeps neither unless one of its own operators needs it, but they decide what each substream sees.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{self, Expr, Filter, LogicalPlan, Projection, Repartition};
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use crate::guard::{Plan, add_guards};

pub(super) async fn plan(session: &dyn Session, frame: &LogicalPlan) -> Result<Plan> {
    let (mut steps, mut arranged) = (Vec::new(), frame);
    while let LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) = arranged {
        steps.push(arranged);
        arranged = arranged.inputs()[0];
    }
    let start = match arranged {
        LogicalPlan::Sort(_) => session.create_physical_plan(arranged).await?,
        LogicalPlan::Limit(limit) if is_sorted(&limit.input) => {
            session.create_physical_plan(arranged).await?
        }
        LogicalPlan::Repartition(how) => repartition(session, how).await?,
        _ => return session.create_physical_plan(frame).await,
    };
    add_guards(steps.into_iter().rev().try_fold(start, |input, step| row_by_row(session, step, input))?)
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(Projection { input, .. }) => is_sorted(input),
        plan => matches!(plan, LogicalPlan::Sort(_)),
    }
}

async fn repartition(session: &dyn Session, how: &Repartition) -> Result<Plan> {
    let partitioning = match &how.partitioning_scheme {
        logical_expr::Partitioning::RoundRobinBatch(count) => Partitioning::RoundRobinBatch(*count),
        logical_expr::Partitioning::Hash(keys, count) => {
            let keys = keys.iter().map(|key| session.create_physical_expr(key.clone(), how.input.schema()));
            Partitioning::Hash(keys.collect::<Result<_>>()?, *count)
        }
        _ => return plan_err!("a function's input can be repartitioned only by hash or round robin"),
    };
    Ok(Arc::new(RepartitionExec::try_new(session.create_physical_plan(&how.input).await?, partitioning)?))
}

fn row_by_row(session: &dyn Session, step: &LogicalPlan, input: Plan) -> Result<Plan> {
    let physical =
        |expression: &Expr| session.create_physical_expr(expression.clone(), step.inputs()[0].schema());
    Ok(match step {
        LogicalPlan::Filter(Filter { predicate, .. }) => {
            Arc::new(FilterExec::try_new(physical(predicate)?, input)?)
        }
        LogicalPlan::Projection(Projection { expr, schema, .. }) => {
            let columns =
                expr.iter().zip(schema.fields()).map(|(it, field)| Ok((physical(it)?, field.name().clone())));
            Arc::new(ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, input)?)
        }
        _ => input,
    })
}
