//! Groups that an engine numbers from 0, and whose states it moves between its partitions. They need no keys.

use std::sync::Arc;

use arrow::array::{LargeBinaryBuilder, RecordBatch};

use super::fold::{Fold, rows};
use super::groups::Table;
use crate::function::kernel::Numbered;
use crate::function::state;
use crate::{Context, Error, Output, Result};

pub(super) async fn call<F: Fold>(
    handler: &Arc<F>,
    cx: &Context<F::Args>,
    table: &mut Table<F::State>,
    request: Numbered,
) -> Result<Output> {
    match request {
        Numbered::Update { input, groups, total } => {
            table.grow_to(total);
            handler.update(cx, table.groups(&groups), input).await?;
        }
        Numbered::Merge { states, groups, total } => {
            table.grow_to(total);
            for (&group, theirs) in groups.iter().zip(states.iter()) {
                let theirs = state::decode(theirs.ok_or_else(|| Error::invalid_input("a state is NULL"))?)?;
                table.add(group, theirs, |state, other| handler.merge(cx, state, other))?;
            }
        }
        Numbered::Forget(count) => drop(table.states.drain(..count.min(table.states.len()))),
        Numbered::Values(groups) => {
            let values = rows(handler, cx, Vec::new(), &Vec::from_iter(groups.map(|it| table.state(it))));
            return values.await.map(Output::new);
        }
        Numbered::States(groups) => {
            let (mut states, mut buffer) = (LargeBinaryBuilder::new(), Vec::new());
            for group in groups {
                buffer = state::encode(&table.state(group), buffer)?;
                states.append_value(&buffer);
            }
            return Ok(RecordBatch::try_from_iter([("state", Arc::new(states.finish()) as _)])?.into());
        }
    }
    Ok(Output::empty())
}

impl<S> Table<S> {
    fn grow_to(&mut self, groups: usize) {
        self.states.resize_with(groups.max(self.states.len()), || None);
    }

    fn state(&self, group: usize) -> Option<&S> {
        self.states.get(group)?.as_ref()
    }
}
