//! A call as a table of DataFusion: a scan, or a function over the rows of a `DataFrame`.

mod arranged;
mod exec;
mod filters;
mod input;
mod lateral;
mod run;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::front_end::request;
use anabranch_core::{Call, Kind};
use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Column, TableReference, plan_datafusion_err, plan_err};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Projection, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::OptionFuture;

use self::exec::CallExec;
pub(crate) use self::input::Frame;
use self::run::Work;
use crate::arguments::Arguments;
use crate::schemas::nullable;
use crate::scope::wait;
use crate::source::Callee;

/// A function in the FROM clause of SQL.
#[derive(Debug)]
pub(crate) struct TableFunction(pub(crate) Callee);

impl TableFunctionImpl for TableFunction {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let (name, kind) = (self.0.name(), self.0.kind());
        if kind != Kind::Table {
            return plan_err!(
                "`{name}` is a {kind} function, which SQL cannot give rows to. Use a DataFrame's `call` or `lateral`"
            );
        }
        let constant = |argument: &Expr| {
            let value = argument.clone().unalias().as_literal().cloned();
            value.ok_or_else(|| plan_datafusion_err!("the argument {argument} of `{name}` is not a constant"))
        };
        let values = args.exprs().iter().map(constant).collect::<Result<Vec<_>>>()?;
        let fields = Vec::from_iter(values.iter().map(|it| Arc::new(Field::new("", it.data_type(), true))));
        let readings = Arguments::readings(&self.0, &fields, &Vec::from_iter(values.iter().map(Some)))?;
        let table = wait(CallTable::describe(self.0.clone(), readings[0].call(&self.0)?, None))?;
        Ok(Arc::new(ViewTable::new(table.into_plan()?, None)))
    }
}

#[derive(Debug)]
pub(crate) struct CallTable {
    callee: Callee,
    call: Call,
    input: Option<Frame>,
    /// The columns that the call gives.
    output: SchemaRef,
    /// The same, after those of the input that stay.
    schema: SchemaRef,
    pub(crate) estimated_rows: Option<u64>,
}

impl CallTable {
    pub(crate) async fn describe(
        callee: Callee,
        call: Call,
        input: Option<Frame>,
    ) -> anabranch_core::Result<Self> {
        let described =
            callee.caller().output_schema(call.clone(), input.as_ref().map(Frame::schema)).await?;
        Ok(Self::new(callee, call, input, &described))
    }

    pub(crate) fn new(callee: Callee, call: Call, input: Option<Frame>, described: &Schema) -> Self {
        let kept = input.iter().flat_map(Frame::kept).map(|(_, field)| field);
        // Beside an input's, names may repeat. `into_plan` gives them back, each under its table.
        let own_name = |(at, field): (usize, &FieldRef)| match input.as_ref().is_some_and(Frame::is_lateral) {
            true => Arc::new(field.as_ref().clone().with_name(format!("{}@{at}", field.name()))),
            false => field.clone(),
        };
        let schema = nullable(&Vec::from_iter(kept.chain(described.fields()).enumerate().map(own_name)));
        Self { callee, call, input, output: nullable(described.fields()), schema, estimated_rows: None }
    }

    pub(crate) fn into_plan(self) -> Result<LogicalPlan> {
        // DataFusion takes two scans for one if they have the same name and columns, whatever their arguments were.
        static SCANS: AtomicU64 = AtomicU64::new(0);
        let unique =
            TableReference::bare(format!("{}#{}", self.callee.name(), SCANS.fetch_add(1, Ordering::Relaxed)));
        let function = TableReference::bare(self.callee.name());
        let answers = self.output.fields().iter().map(|field| (Some(&function), field));
        let columns = self.input.iter().flat_map(Frame::kept).chain(answers).zip(self.schema.fields());
        let columns = Vec::from_iter(columns.map(|((table, shown), own)| {
            Expr::from(Column::new(Some(unique.clone()), own.name()))
                .alias_qualified(table.cloned(), shown.name())
        }));
        let scan = LogicalPlanBuilder::scan(unique, provider_as_source(Arc::new(self)), None)?.build()?;
        let named = Projection::try_new(columns, Arc::new(scan));
        Ok(LogicalPlan::Projection(named.map_err(|error| error.context("Rename the input's column first"))?))
    }

    /// A call's own columns or filter would have to be merged with the query's, so it gets no others.
    fn takes_pushdown(&self) -> bool {
        let request = request(&self.call);
        self.input.is_none() && request.columns.is_none() && request.filter.is_none()
    }
}

#[async_trait]
impl TableProvider for CallTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(&self, conditions: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |condition| match filters::translate(&self.schema, [condition]) {
            Some(_) if self.takes_pushdown() => TableProviderFilterPushDown::Inexact,
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(conditions.iter().copied().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        conditions: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut picked = projection.map_or_else(|| (0..self.schema.fields().len()).collect(), <[_]>::to_vec);
        let schema = Arc::new(self.schema.project(&picked)?);
        let (mut call, mut output) = (self.call.clone(), self.output.clone());
        if self.takes_pushdown() {
            call = filters::translate(&self.schema, conditions).into_iter().fold(call, Call::filter);
            // A call over Flight cannot ask for no column, as `count(*)` does.
            let asked = if picked.is_empty() && !output.fields().is_empty() { &[0][..] } else { &picked };
            output = Arc::new(self.schema.project(asked)?);
            // By name, so that a source whose columns have moved is still read right.
            call = call.columns(output.fields().iter().map(|field| field.name()));
            picked = (0..picked.len()).collect();
        }
        let input = OptionFuture::from(self.input.as_ref().map(|it| it.plan(session))).await.transpose()?;
        let (callee, estimated_rows) = (self.callee.clone(), self.estimated_rows);
        let work = Work { callee, call, input, output, picked, schema, limit, estimated_rows };
        Ok(Arc::new(CallExec::new(work, session.config().target_partitions()).await?))
    }
}
