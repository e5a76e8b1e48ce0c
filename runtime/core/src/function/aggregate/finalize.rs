//! An aggregate's result: its substreams' groups are merged in memory while they fit, and otherwise through a sort.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};

use super::groups::Table;
use super::spilled::by_key;
use super::{Aggregate, GROUPS_PER_BATCH, finish};
use crate::function::state;
use crate::{Batches, Context, Result, States};

/// With memory to spare, the merged groups may have one in this many parts of it.
const PARTS: usize = 4;

pub(super) async fn finalize<F: Aggregate>(
    handler: Arc<F>,
    cx: Context<F::Args>,
    mut states: States<Table<F::State>>,
) -> Result<Batches> {
    let (mut table, mut memory) = (Table::default(), cx.scope.account.hold("the groups of a finalize", 0));
    let has_keys = cx.output_schema().fields().len() > 1;
    let heap = |state: &F::State| match handler.state_size(state) {
        0 => state::encode(state, Vec::new()).map_or(0, |bytes| bytes.len()),
        reported => reported,
    };
    let mut size = 0;
    while let Some(other) = states.try_next().await? {
        let both = size + other.size(heap);
        memory.resize(both)?;
        let is_too_large = !table.states.is_empty() && cx.scope.account.should_spill(both, PARTS);
        if has_keys && (is_too_large || other.keys.is_partial) {
            let in_hand =
                stream::iter(table.into_rows().chain(other.into_rows())).inspect(move |_| _ = &memory);
            let (spool, others) = (states.spool(), states.map_ok(|table| stream::iter(table.into_rows())));
            // Flattened, each is dropped as soon as it has ended.
            let parts = [Batches::new(in_hand), Batches::new(others.try_flatten()), spool];
            return Ok(finish_sorted(
                handler,
                cx.group(Batches::new(stream::iter(parts).flatten()), by_key),
                cx,
            ));
        }
        if table.states.is_empty() {
            table = other;
        } else {
            table.absorb(other, |state, other| handler.merge(&cx, state, other))?;
        }
        size = table.size(heap);
    }
    memory.resize(size)?;
    // Without GROUP BY there is one group, even for no rows.
    if !has_keys {
        table.intern(&[], 1)?;
    }
    let batches = stream::iter(table.sorted()).chunks(GROUPS_PER_BATCH).map(move |groups| {
        let _held = &memory;
        result(&*handler, &cx, &table, &groups)
    });
    Ok(Batches::new(batches))
}

fn finish_sorted<F: Aggregate>(handler: Arc<F>, whole_groups: Batches, cx: Context<F::Args>) -> Batches {
    Batches::new(whole_groups.map(move |rows| {
        let table = Table::from_rows(&rows?, |state, other| handler.merge(&cx, state, other))?;
        match table.states.len() {
            0 => Ok(RecordBatch::new_empty(cx.output_schema().clone())),
            groups => result(&*handler, &cx, &table, &Vec::from_iter(0..groups)),
        }
    }))
}

fn result<F: Aggregate>(
    handler: &F,
    cx: &Context<F::Args>,
    table: &Table<F::State>,
    groups: &[usize],
) -> Result<RecordBatch> {
    let values = finish(handler, cx, &table.states(groups))?;
    cx.batch(table.keys(groups)?.into_iter().chain([values]))
}
