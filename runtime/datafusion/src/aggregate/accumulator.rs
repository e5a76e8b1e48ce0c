//! DataFusion's two kinds of accumulator, over one table of groups.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::compute::filter;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use parking_lot::Mutex;

/// Groups that DataFusion numbers from 0. `values` are those of all arguments, and `count` is from the first group.
pub(super) trait Groups: Send {
    fn update(&mut self, values: &[ArrayRef], groups: Arc<[usize]>, total: usize) -> Result<()>;
    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()>;
    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>>;
    fn values(&mut self, count: usize) -> Result<ArrayRef>;
    /// The numbers of the other groups fall by `count`.
    fn forget(&mut self, count: usize) -> Result<()>;
    /// A state for each row, which is empty unless the row is `wanted`.
    fn rows_as_states(&self, values: &[ArrayRef], wanted: &BooleanArray) -> Result<Vec<ArrayRef>>;
    fn memory_bytes(&self) -> usize;
}

pub(super) struct Adapter {
    /// An `Accumulator` must be `Sync`, though it is never shared.
    groups: Mutex<Box<dyn Groups>>,
    total: usize,
    /// The groups of a batch without GROUP BY.
    zeros: Arc<[usize]>,
}

impl Adapter {
    pub(super) fn new(groups: Box<dyn Groups>) -> Self {
        Self { groups: Mutex::new(groups), total: 0, zeros: Arc::default() }
    }

    fn emit<T>(&mut self, to: EmitTo, read: impl FnOnce(&mut dyn Groups, usize) -> Result<T>) -> Result<T> {
        let count = if let EmitTo::First(count) = to { count } else { self.total };
        let emitted = read(&mut **self.groups.get_mut(), count)?;
        self.groups.get_mut().forget(count)?;
        self.total = self.total.saturating_sub(count);
        Ok(emitted)
    }

    fn zeros(&mut self, columns: &[ArrayRef]) -> Arc<[usize]> {
        let rows = columns.first().map_or(0, |column| column.len());
        if self.zeros.len() != rows {
            self.zeros = vec![0; rows].into();
        }
        self.zeros.clone()
    }
}

impl GroupsAccumulator for Adapter {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        wanted: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.total = total;
        let Some(wanted) = wanted else { return self.groups.get_mut().update(values, groups.into(), total) };
        let (values, groups) = select(values, groups, wanted)?;
        self.groups.get_mut().update(&values, groups, total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.total = total;
        self.groups.get_mut().merge(states, groups, total)
    }

    fn evaluate(&mut self, to: EmitTo) -> Result<ArrayRef> {
        self.emit(to, |groups, count| groups.values(count))
    }

    fn state(&mut self, to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.emit(to, |groups, count| groups.states(count))
    }

    fn convert_to_state(&self, values: &[ArrayRef], wanted: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let all = || BooleanArray::from(vec![true; values.first().map_or(0, |column| column.len())]);
        self.groups.lock().rows_as_states(values, &wanted.map_or_else(all, Clone::clone))
    }

    fn size(&self) -> usize {
        self.groups.lock().memory_bytes()
    }
}

impl Accumulator for Adapter {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let zeros = self.zeros(values);
        self.groups.get_mut().update(values, zeros, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let zeros = self.zeros(states);
        self.groups.get_mut().merge(states, &zeros, 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.groups.get_mut().values(1)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.groups.get_mut().states(1)?.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.zeros) + self.groups.lock().memory_bytes()
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adapter").field("total", &self.total).finish_non_exhaustive()
    }
}

/// The rows for which `wanted` is true, and their groups.
pub(super) fn select(
    columns: &[ArrayRef],
    groups: &[usize],
    wanted: &BooleanArray,
) -> Result<(Vec<ArrayRef>, Arc<[usize]>)> {
    let columns = columns.iter().map(|column| filter(column, wanted)).collect::<Result<_, _>>()?;
    let groups = groups.iter().zip(wanted).filter(|(_, wanted)| *wanted == Some(true));
    Ok((columns, groups.map(|(group, _)| *group).collect()))
}
