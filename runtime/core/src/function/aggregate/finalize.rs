//! An aggregate's result: its substreams' groups are merged in memory while they fit, and otherwise through a sort.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};

use super::groups::Table;
use super::spilled::by_key;
use super::{Aggregate, GROUPS_PER_BATCH, finish};
use crate::function::state;
use crate::{Batches, Context, Result, States};

/// With memory to spare, the merged groups may have one in this many parts of it. They double as they grow.
const PARTS: usize = 8;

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
    while let Some(other) = states.try_next().await? {
        let is_partial = other.keys.is_partial;
        if table.states.is_empty() {
            table = other;
        } else {
            table.absorb(other, |state, other| handler.merge(&cx, state, other))?;
        }
        let size = table.size(heap);
        memory.resize(size)?;
        if has_keys && (is_partial || cx.scope.account.should_spill(size, PARTS)) {
            let first = stream::iter(table.into_rows()).inspect(move |_| _ = &memory);
            let (spool, others) = (states.spool(), states.map_ok(|table| stream::iter(table.into_rows())));
            // Flattened, each is dropped as soon as it has ended.
            let parts = [Batches::new(first), Batches::new(others.try_flatten()), spool];
            return Ok(finish_sorted(
                handler,
                cx.group(Batches::new(stream::iter(parts).flatten()), by_key),
                cx,
            ));
        }
    }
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
