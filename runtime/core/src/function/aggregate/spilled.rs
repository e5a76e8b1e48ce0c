//! Groups as rows, in which form they go to the spool and through a sort: the key's columns, and then the state.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryBuilder, RecordBatch};
use arrow::compute::SortColumn;

use super::GROUPS_PER_BATCH;
use super::groups::Table;
use crate::batch::CHUNK_BYTES;
use crate::function::{keys, state};
use crate::{Error, Result, State};

impl<S: State> Table<S> {
    /// Each state is freed as its row is made.
    pub(super) fn into_rows(self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let (Self { keys, states }, mut first) = (self, 0);
        let mut states = states.into_iter();
        let mut next = move || {
            let (mut column, mut buffer, start) = (LargeBinaryBuilder::new(), Vec::new(), first);
            while first - start < GROUPS_PER_BATCH && column.values_slice().len() < CHUNK_BYTES / 2 {
                match states.next() {
                    Some(Some(state)) => {
                        buffer = state::encode(&state, buffer)?;
                        column.append_value(&buffer);
                    }
                    Some(None) => column.append_null(),
                    None if first == start => return Ok(None),
                    None => break,
                }
                first += 1;
            }
            let columns =
                keys.columns(start..first)?.into_iter().chain([Arc::new(column.finish()) as ArrayRef]);
            Ok(Some(RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true)))?))
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// The groups are numbered in the order of the rows.
    pub(super) fn from_rows(rows: &RecordBatch, merge: impl Fn(&mut S, &S) -> Result<()>) -> Result<Self> {
        let (mut table, (states, keys)) = (Self::default(), split(rows)?);
        let states = states.as_binary_opt::<i64>().ok_or_else(damaged)?;
        for (group, state) in table.intern(keys, rows.num_rows())?.into_iter().zip(states) {
            table.add(group, state.map(state::decode).transpose()?, &merge)?;
        }
        Ok(table)
    }
}

pub(super) fn by_key(rows: &RecordBatch) -> Result<Vec<SortColumn>> {
    keys::order(split(rows)?.1)
}

fn split(rows: &RecordBatch) -> Result<(&ArrayRef, &[ArrayRef])> {
    rows.columns().split_last().ok_or_else(damaged)
}

fn damaged() -> Error {
    Error::unreadable("spilled groups", "they have no states")
}
