//! What the table of groups needs of an aggregate, whether its code is here or elsewhere.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Field;
use futures::future::BoxFuture;

use super::Groups;
use crate::{Args, Bind, Context, Error, Result, State};

/// It borrows no state, since states need not be `Sync`.
pub(in crate::function) type Values = BoxFuture<'static, Result<ArrayRef>>;

/// As [`Aggregate`](crate::Aggregate), but it may await.
pub(in crate::function) trait Fold: Send + Sync + 'static {
    type Args: Args;
    type State: State;

    fn bind(&self, bind: &mut Bind<Self::Args>) -> impl Future<Output = Result<Field>> + Send;

    fn update(
        &self,
        cx: &Context<Self::Args>,
        groups: Groups<'_, Self::State>,
        input: RecordBatch,
    ) -> impl Future<Output = Result<()>> + Send;

    fn merge(&self, cx: &Context<Self::Args>, state: &mut Self::State, other: &Self::State) -> Result<()>;

    fn finish(self: &Arc<Self>, cx: &Context<Self::Args>, states: &[Option<&Self::State>]) -> Values;

    fn state_size(&self, state: &Self::State) -> usize;
}

/// A row of output for each group: its keys, and its value.
pub(super) fn rows<F: Fold>(
    handler: &Arc<F>,
    cx: &Context<F::Args>,
    keys: Vec<ArrayRef>,
    states: &[Option<&F::State>],
) -> impl Future<Output = Result<RecordBatch>> + Send + use<F> {
    let (values, groups, cx) = (handler.finish(cx, states), states.len(), cx.clone());
    async move {
        let values = values.await?;
        if values.len() != groups {
            return Err(Error::invalid_output(format!(
                "it returned {} values for {groups} groups",
                values.len()
            )));
        }
        cx.batch(keys.into_iter().chain([values]))
    }
}
