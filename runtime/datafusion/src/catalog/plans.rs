//! The logical plan of a table or a view. DataFusion puts it in place of the name, so filters pass through it.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::catalog::{Column, Table, View};
use anabranch_core::{Call, Kind};
use datafusion::common::{TableReference, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Volatility, cast};
use datafusion::optimizer::Analyzer;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::prelude::SQLOptions;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, TableFactor};

use super::listing::{Entry, Found};
use crate::overload::Overload;
use crate::register::add_function;
use crate::scope::wait;
use crate::table::CallTable;

/// How many views may stand on one another. DataFusion walks a plan by recursion, so more could overflow the stack.
const MAX_DEPTH: usize = 16;

impl Found {
    /// `outer` has the views that are being planned, and that led to this.
    pub(super) fn plan(&self, outer: &[&Self]) -> Result<LogicalPlan> {
        let (what, plan) = match &*self.entry {
            Entry::Table(table) => ("table", self.plan_table(table)),
            Entry::View(view) => ("view", self.plan_view(view, outer)),
        };
        plan.map_err(|error| error.context(format!("DataFusion cannot plan the {what} {}", self.title())))
    }

    fn plan_table(&self, table: &Table) -> Result<LogicalPlan> {
        let call = Call::table(&self.schema.name, &table.name).fingerprint(&table.fingerprint);
        let callee = self.schema.source.callee(self.title().to_string(), [as_function(&call)].into());
        let mut scan = CallTable::new(callee.clone(), callee.address(call), None, &table.scan_schema());
        scan.estimated_rows = table.estimated_rows;
        table.columns.iter().try_fold(scan.into_plan()?, |plan, column| match &column.generated {
            None => Ok(plan),
            Some(sql) => (self.with_generated(plan, column, sql))
                .map_err(|error| error.context(format!("its column `{}` is `{sql}`", column.name()))),
        })
    }

    fn with_generated(&self, plan: LogicalPlan, column: &Column, sql: &str) -> Result<LogicalPlan> {
        let value = self.state()?.create_logical_expr(sql, plan.schema())?;
        let value = cast(value, column.field.data_type().clone()).alias(column.name());
        let columns = plan.schema().columns().into_iter().map(Expr::from).chain([value]);
        coerced(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
    }

    fn plan_view(&self, view: &View, outer: &[&Self]) -> Result<LogicalPlan> {
        if outer.iter().any(|it| Arc::ptr_eq(&it.entry, &self.entry)) {
            return plan_err!("it refers to itself");
        }
        if outer.len() >= MAX_DEPTH {
            return plan_err!("views stand on one another more than {MAX_DEPTH} deep");
        }
        let mut state = self.state()?;
        let statement = state.sql_to_statement(&view.sql, &state.config_options().sql_parser.dialect)?;
        if !matches!(&statement, Statement::Statement(it) if matches!(**it, ast::Statement::Query(_))) {
            return plan_err!("its text is not a query");
        }
        let named = self.named_in(&statement, &state, &[outer, &[self]].concat())?;
        state.register_relation_planner(Arc::new(named))?;
        let plan = wait(async { Ok(state.statement_to_plan(statement).await) })??;
        // `SELECT INTO` is parsed as a query.
        let only_query =
            SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        only_query.verify_plan(&plan).map_err(|error| error.context("its text is not a query"))?;
        // The alias gives columns of one name each their own.
        LogicalPlanBuilder::from(coerced(plan)?).alias(self.title())?.build()
    }

    fn named_in(&self, statement: &Statement, state: &SessionState, outer: &[&Self]) -> Result<Named> {
        let (own_schema, mut plans) = (self.schema.name.to_ascii_lowercase(), HashMap::new());
        for name in state.resolve_table_references(statement)?.into_iter().filter(|it| it.catalog().is_none())
        {
            let schema = name.schema().unwrap_or(&own_schema);
            let Some(found) = self.listing.find(schema, name.table()) else { continue };
            let plan = match found.plan(outer) {
                // DataFusion counts a table function among the tables, and a view may be named after the one it calls.
                Err(_) if is_table_function(&name, state) => continue,
                plan => LogicalPlanBuilder::from(plan?),
            };
            // Without its schema, DataFusion would take the columns of `t` for those of `other.t`.
            let plan = plan.alias(TableReference::partial(schema, name.table()))?.build()?;
            plans.insert(name, plan);
        }
        Ok(Named(plans))
    }

    /// What the catalog's own SQL is planned in: DataFusion's own dialect, and its schema's functions before any other.
    fn state(&self) -> Result<SessionState> {
        let mut state = self.listing.state.clone();
        state.mark_start_execution();
        let options = state.config_mut().options_mut();
        options.sql_parser = Default::default();
        options.catalog.information_schema = false;
        // These only show in the error for a name that is not found.
        options.catalog.default_catalog.clone_from(&self.listing.alias);
        options.catalog.default_schema.clone_from(&self.schema.name);
        self.schema.functions.iter().try_for_each(|callee| add_function(&mut state, callee.clone()))?;
        Ok(state)
    }
}

/// The tables and views that a view names, by those names. It can reach no others.
///
/// They are planned before it, since DataFusion's planner takes too much stack to be nested.
#[derive(Debug)]
struct Named(HashMap<TableReference, LogicalPlan>);

impl RelationPlanner for Named {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table { name, alias, args: None, .. } = &relation
            && let name = context.object_name_to_table_reference(name.clone())?
            && let Some(plan) = self.0.get(&name).filter(|_| context.get_cte(&name).is_none())
        {
            return Ok(RelationPlanning::Planned(PlannedRelation::new(plan.clone(), alias.clone()).into()));
        }
        Ok(RelationPlanning::Original(relation.into()))
    }
}

fn is_table_function(name: &TableReference, state: &SessionState) -> bool {
    name.schema().is_none() && state.table_functions().keys().any(|it| it.eq_ignore_ascii_case(name.table()))
}

/// To a scan, a table is a table function without arguments.
fn as_function(table: &Call) -> Overload {
    Overload {
        name: table.function().to_owned(),
        kind: Kind::Table,
        has_finalize: false,
        volatility: Volatility::Volatile,
        signature: table.function().to_owned(),
        params: Vec::new(),
        return_type: None,
    }
}

/// Until then a plan may not have its final types, and may hide a mistake.
fn coerced(plan: LogicalPlan) -> Result<LogicalPlan> {
    Analyzer::with_rules(vec![Arc::new(TypeCoercion::new())]).execute_and_check(
        plan,
        &Default::default(),
        |_, _| (),
    )
}
