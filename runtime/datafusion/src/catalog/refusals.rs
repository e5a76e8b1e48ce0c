//! What SQL may not ask of a catalog's tables: a write, or a point in their history.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{LogicalPlan, TableSource};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::TableFactor;

use super::listing::Found;
use super::relation::Relation;

pub(super) fn add_refusals(state: &mut SessionState) -> Result<()> {
    if state.analyzer().rules.iter().any(|rule| rule.name() == NoWrites.name()) {
        return Ok(());
    }
    state.add_analyzer_rule(Arc::new(NoWrites));
    state.register_relation_planner(Arc::new(NoHistory))
}

/// DataFusion would open a write's scans before it asked the table, and not ask at all if no row could match.
#[derive(Debug)]
struct NoWrites;

impl AnalyzerRule for NoWrites {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.apply(|step| match step {
            LogicalPlan::Dml(write) if let Some(table) = ours(&write.target) => {
                Err(table.listing.read_only())
            }
            _ => Ok(TreeNodeRecursion::Continue),
        })?;
        Ok(plan)
    }

    fn name(&self) -> &str {
        "anabranch_no_writes"
    }
}

/// In the dialects that have `AT` or `AS OF`, DataFusion ignores it, and would give today's rows.
#[derive(Debug)]
struct NoHistory;

impl RelationPlanner for NoHistory {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table { name, version: Some(version), .. } = &relation
            && let name = context.object_name_to_table_reference(name.clone())?
            && let Ok(source) = context.context_provider().get_table_source(name)
            && let Some(table) = ours(&source)
        {
            return plan_err!("DataFusion cannot read {} `{version}`", table.title());
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

fn ours(source: &Arc<dyn TableSource>) -> Option<Found> {
    Some(source_as_provider(source).ok()?.downcast_ref::<Relation>()?.found.clone())
}
