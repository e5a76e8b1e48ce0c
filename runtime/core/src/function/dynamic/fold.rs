//! A dynamic aggregate. Each group is a list of states as bytes, so groups merge and spill without the author's code.

use std::sync::Arc;

use ahash::RandomState;
use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use bytes::Bytes;
use hashbrown::HashMap;

use super::{Arguments, Dynamic};
use crate::function::aggregate::{Fold, Values};
use crate::{Bind, Context, Error, Groups, Result};

/// A group of this size goes along with each of its batches.
const SMALL_GROUP: usize = 1024;

pub(super) struct DynamicFold<F>(pub(super) Arc<F>);

impl<F: Dynamic> Fold for DynamicFold<F> {
    type Args = Arguments<F::Bound>;
    type State = Vec<Bytes>;

    async fn bind(&self, bind: &mut Bind<Self::Args>) -> Result<Field> {
        match &self.0.bind(bind).await?.fields()[..] {
            [result] => Ok(Field::clone(result)),
            _ => Err(Error::invalid_output("an aggregate must bind to one column")),
        }
    }

    async fn update(
        &self,
        cx: &Context<Self::Args>,
        mut groups: Groups<'_, Vec<Bytes>>,
        input: RecordBatch,
    ) -> Result<()> {
        let (mut first_rows, mut known) = (Vec::new(), HashMap::with_hasher(RandomState::new()));
        let place = |(row, &group)| {
            *known.entry(group).or_insert_with(|| {
                first_rows.push(row);
                first_rows.len() as u32 - 1
            })
        };
        let places = groups.numbers().iter().enumerate().map(place).collect();
        let due = first_rows.iter().map(|&row| take_if_due(groups.state(row))).collect();
        let states = self.0.update(cx, due, places, input).await?;
        if states.len() != first_rows.len() {
            return Err(Error::invalid_output("it must give one state for each group"));
        }
        // A copy, since a slice would keep the states of all the other groups alive.
        let own = |state: Option<Bytes>| state.map(|state| Bytes::copy_from_slice(&state));
        first_rows.into_iter().zip(states).for_each(|(row, state)| groups.state(row).extend(own(state)));
        Ok(())
    }

    fn merge(&self, _: &Context<Self::Args>, states: &mut Vec<Bytes>, other: &Vec<Bytes>) -> Result<()> {
        states.extend_from_slice(other);
        Ok(())
    }

    fn finish(self: &Arc<Self>, cx: &Context<Self::Args>, groups: &[Option<&Vec<Bytes>>]) -> Values {
        let groups = groups.iter().map(|states| states.cloned().unwrap_or_default()).collect();
        let (handler, cx) = (self.0.clone(), cx.clone());
        Box::pin(async move { handler.finish(&cx, groups).await })
    }

    fn state_size(&self, states: &Vec<Bytes>) -> usize {
        states.capacity() * size_of::<Bytes>() + states.iter().map(Bytes::len).sum::<usize>()
    }
}

/// A group's states are merged once the later ones weigh as much as the first, which keeps the total cost linear.
fn take_if_due(states: &mut Vec<Bytes>) -> Vec<Bytes> {
    let is_due = |(first, later): (&Bytes, &[Bytes])| {
        // The last stands for the others, so that this does not grow slower with their number.
        first.len() <= SMALL_GROUP + later.len() * later.last().map_or(0, Bytes::len)
    };
    if states.split_first().is_some_and(is_due) { std::mem::take(states) } else { Vec::new() }
}
