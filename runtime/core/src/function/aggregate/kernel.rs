//! An aggregate as a handler. Its input is the author's columns and then the group's, and its state is all groups.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::finalize::finalize;
use super::fold::{Fold, rows};
use super::groups::Table;
use super::numbered;
use crate::batch::assemble;
use crate::function::kernel::{Action, Kernel};
use crate::function::keys;
use crate::{Batches, Bind, Context, Function, Kind, Output, Result, States};

impl Function {
    pub(in crate::function) fn fold(name: &str, handler: impl Fold) -> Self {
        let mut function = Self::new(name, Kind::Aggregate, AggregateKernel(Arc::new(handler)));
        function.has_finalize = true;
        function
    }
}

struct AggregateKernel<F>(Arc<F>);

impl<F: Fold> Kernel for AggregateKernel<F> {
    type Args = F::Args;
    type State = Table<F::State>;

    async fn bind(&self, bind: &mut Bind<F::Args>) -> Result<Schema> {
        let mut fields = keys::output_fields(bind.group_fields())?;
        fields.push(self.0.bind(bind).await?);
        Ok(Schema::new(fields))
    }

    async fn call(
        &self,
        cx: &Context<F::Args>,
        table: &mut Table<F::State>,
        action: Action,
    ) -> Result<Output> {
        match action {
            Action::Process(input) => {
                let (columns, keys) = input.columns().split_at(cx.input_schema().fields().len());
                let rows = table.intern(keys, input.num_rows())?;
                let input = assemble(cx.input_schema(), columns.to_vec(), input.num_rows())?;
                self.0.update(cx, table.groups(&rows), input).await?;
            }
            Action::Combine(sources, targets) => {
                table.combine(sources, targets, |state, other| self.0.merge(cx, state, other))?
            }
            Action::Forget(last) => table.forget_through(last)?,
            Action::Finish(ids) => {
                let rows = rows(&self.0, cx, vec![ids.clone()], &table.lookup(&ids)?);
                return rows.await.map(Output::new);
            }
            Action::Numbered(request) => return numbered::call(&self.0, cx, table, request).await,
            _ => return Err(action.unsupported()),
        }
        Ok(Output::empty())
    }

    async fn finalize(&self, cx: &Context<F::Args>, states: States<Self::State>) -> Result<Batches> {
        finalize(self.0.clone(), cx.clone(), states).await
    }

    fn state_size(&self, table: &Table<F::State>) -> usize {
        table.size(|state| self.0.state_size(state))
    }

    fn spill(&self, table: &mut Table<F::State>) -> Result<Vec<RecordBatch>> {
        let rows = std::mem::take(table).into_rows().collect();
        table.keys.is_partial = true;
        rows
    }
}
