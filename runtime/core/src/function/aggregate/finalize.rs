//! An aggregate's result: its substreams' groups are merged in memory while they fit, and otherwise through a sort.

use std::convert::identity;
use std::future::ready;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::GROUPS_PER_BATCH;
use super::fold::{Fold, rows};
use super::groups::Table;
use super::spilled::by_key;
use crate::function::state;
use crate::{Batches, Context, Result, States};

pub(super) async fn finalize<F: Fold>(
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
        let is_too_large = !table.states.is_empty() && cx.scope.account.should_spill(both);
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
        Ok(rows(&handler, &cx, table.keys(&groups)?, &table.states(&groups)))
    });
    Ok(Batches::new(batches.and_then(identity)))
}

fn finish_sorted<F: Fold>(handler: Arc<F>, whole_groups: Batches, cx: Context<F::Args>) -> Batches {
    let batches = whole_groups.map(move |sorted| {
        let table = Table::from_rows(&sorted?, |state, other| handler.merge(&cx, state, other))?;
        let groups = Vec::from_iter(0..table.states.len());
        Ok(match groups.is_empty() {
            true => ready(Ok(RecordBatch::new_empty(cx.output_schema().clone()))).left_future(),
            false => rows(&handler, &cx, table.keys(&groups)?, &table.states(&groups)).right_future(),
        })
    });
    Batches::new(batches.and_then(identity))
}
