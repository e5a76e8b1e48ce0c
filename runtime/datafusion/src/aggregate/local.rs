//! Groups whose states are in a substream of this process.
//!
//! Between partitions, a state is its bytes. When groups are too many for a first stage to pay, DataFusion wants a
//! state for each row. That is NULL, with the row's values in the columns beside it, or no bytes for no row.

use std::sync::Arc;

use anabranch_core::Runtime;
use anabranch_core::front_end::Direct;
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, LargeBinaryArray, new_null_array};
use datafusion::arrow::compute::is_null;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;

use super::accumulator::{Groups, select};
use super::site::Site;
use crate::scope::{Scope, wait};

pub(super) fn state_types(arguments: &[FieldRef]) -> Vec<DataType> {
    [DataType::LargeBinary].into_iter().chain(arguments.iter().map(|it| it.data_type().clone())).collect()
}

pub(super) struct Local {
    runtime: Runtime,
    site: Site,
    /// It is bound at its first use, because DataFusion makes accumulators before their partition has a scope.
    substream: Option<Direct>,
}

impl Local {
    pub(super) fn new(runtime: Runtime, site: Site) -> Self {
        Self { runtime, site, substream: None }
    }

    fn substream(&mut self) -> Result<&mut Direct> {
        let Site { planner, call, input, result, .. } = &self.site;
        let substream = match self.substream.take() {
            Some(substream) => substream,
            None => wait(Direct::bind(&self.runtime, call.clone(), input, Scope::reader()))
                .and_then(|substream| planner.expect(result, substream.schema()).map(|()| substream))?,
        };
        Ok(self.substream.insert(substream))
    }
}

impl Groups for Local {
    fn update(&mut self, values: &[ArrayRef], groups: Arc<[usize]>, total: usize) -> Result<()> {
        if groups.is_empty() {
            return Ok(());
        }
        let input = self.site.input(values, groups.len())?;
        wait(self.substream()?.update(input, groups, total))
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        let (bytes, values) = states.split_at(1);
        let (rows, their_groups) = select(values, groups, &is_null(&bytes[0])?)?;
        self.update(&rows, their_groups, total)?;
        let is_state = bytes[0].as_binary::<i64>().iter().map(|it| it.is_some_and(|bytes| !bytes.is_empty()));
        let (bytes, groups) = select(bytes, groups, &is_state.collect::<Vec<_>>().into())?;
        if groups.is_empty() {
            return Ok(());
        }
        wait(self.substream()?.merge(bytes[0].as_binary().clone(), groups, total))
    }

    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        let bytes = wait(self.substream()?.states(count))?;
        let no_rows = self.site.fields.iter().map(|field| new_null_array(field.data_type(), count));
        Ok([bytes].into_iter().chain(no_rows).collect())
    }

    fn values(&mut self, count: usize) -> Result<ArrayRef> {
        wait(self.substream()?.values(count))
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        wait(self.substream()?.forget(count))
    }

    fn rows_as_states(&self, values: &[ArrayRef], wanted: &BooleanArray) -> Result<Vec<ArrayRef>> {
        let bytes = LargeBinaryArray::from_iter(wanted.iter().map(|it| (it != Some(true)).then_some([])));
        Ok([Arc::new(bytes) as _].into_iter().chain(values.iter().cloned()).collect())
    }

    fn memory_bytes(&self) -> usize {
        self.substream.as_ref().map_or(0, Direct::memory_bytes)
    }
}
