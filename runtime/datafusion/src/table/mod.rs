//! A call as a table of DataFusion: a scan, or a function over the rows of a `DataFrame`.

mod exec;
mod filters;
mod input;
mod lateral;
mod run;

use std::sync::Arc;

use anabranch_core::front_end::request;
use anabranch_core::{Call, Kind};
use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::OptionFuture;

use self::exec::CallExec;
pub(crate) use self::input::Frame;
use self::run::Work;
use crate::arguments::Arguments;
use crate::batches::nullable;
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
                "`{name}` is a {kind} function, which SQL cannot give rows to. Use a DataFrame's `call`"
            );
        }
        let constant = |argument: &Expr| {
            let value = argument.clone().unalias().as_literal().cloned();
            value.ok_or_else(|| plan_datafusion_err!("the argument {argument} of `{name}` is not a constant"))
        };
        let values = args.exprs().iter().map(constant).collect::<Result<Vec<_>>>()?;
        let fields = Vec::from_iter(values.iter().map(|it| Arc::new(Field::new("", it.data_type(), true))));
        let readings = Arguments::readings(&self.0, &fields, &Vec::from_iter(values.iter().map(Some)))?;
        Ok(Arc::new(wait(CallTable::describe(self.0.clone(), readings[0].call(&self.0)?, None))?))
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
}

impl CallTable {
    pub(crate) async fn describe(
        callee: Callee,
        call: Call,
        input: Option<Frame>,
    ) -> anabranch_core::Result<Self> {
        let described =
            callee.caller().output_schema(call.clone(), input.as_ref().map(Frame::schema)).await?;
        let kept = input.as_ref().map_or(&[][..], Frame::kept_fields);
        let schema = nullable(kept.iter().chain(described.fields()));
        Ok(Self { callee, call, input, output: nullable(described.fields()), schema })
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
            // By name, so that a source whose columns have moved is still read right.
            call = call.columns(schema.fields().iter().map(|field| field.name()));
            (output, picked) = (schema.clone(), (0..picked.len()).collect());
        }
        let input = OptionFuture::from(self.input.as_ref().map(|it| it.plan(session))).await.transpose()?;
        let work = Work { callee: self.callee.clone(), call, input, output, picked, schema, limit };
        Ok(Arc::new(CallExec::new(work, session.config().target_partitions()).await?))
    }
}
