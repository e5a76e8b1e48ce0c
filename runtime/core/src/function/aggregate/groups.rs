//! The states of an aggregate's groups.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};

use crate::function::keys::Keys;
use crate::{Error, Result};

const SAMPLES: usize = 32;

/// The groups of the rows of one batch.
#[derive(Debug)]
pub struct Groups<'a, S> {
    states: &'a mut [Option<S>],
    rows: &'a [usize],
}

impl<S: Default> Groups<'_, S> {
    /// The state of a row's group. It starts as its `Default` when it is first asked for.
    ///
    /// # Panics
    /// If the batch has no such row.
    pub fn state(&mut self, row: usize) -> &mut S {
        self.states[self.rows[row]].get_or_insert_default()
    }

    /// The state of all rows, if they are known to have one group, as without `GROUP BY`. A whole column can then
    /// be added at once. It starts as [`state`](Self::state) starts one, so ask only if there is something to add.
    pub fn only(&mut self) -> Option<&mut S> {
        match (&mut *self.states, self.rows) {
            ([only], [_, ..]) => Some(only.get_or_insert_default()),
            _ => None,
        }
    }

    /// For each row, a number that the rows of its group share.
    pub(in crate::function) fn numbers(&self) -> &[usize] {
        self.rows
    }
}

/// Every group that was seen: its key and its state, under the same number.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Table<S> {
    pub(super) keys: Keys,
    pub(super) states: Vec<Option<S>>,
}

impl<S: Default> Table<S> {
    pub(super) fn intern(&mut self, keys: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        let groups = self.keys.intern(keys, rows)?;
        self.states.resize_with(self.keys.len(), || None);
        Ok(groups)
    }

    /// About how much memory it takes, going by the `heap` of a few of its states.
    pub(super) fn size(&self, heap: impl Fn(&S) -> usize) -> usize {
        let stride = self.states.len().div_ceil(SAMPLES).max(1);
        let sampled: usize = self.states.iter().step_by(stride).flatten().map(heap).sum();
        self.keys.size() + self.states.capacity() * size_of::<Option<S>>() + sampled * stride
    }

    pub(super) fn groups<'a>(&'a mut self, rows: &'a [usize]) -> Groups<'a, S> {
        Groups { states: &mut self.states, rows }
    }

    /// Merges each source group into its target, and leaves the source as it is.
    pub(super) fn combine(
        &mut self,
        sources: ArrayRef,
        targets: ArrayRef,
        merge: impl Fn(&mut S, &S) -> Result<()>,
    ) -> Result<()> {
        let pairs = sources.len();
        for (source, target) in
            self.intern(&[sources], pairs)?.into_iter().zip(self.intern(&[targets], pairs)?)
        {
            match self.states.get_disjoint_mut([source, target]) {
                Ok([Some(source), target]) => merge(target.get_or_insert_default(), source)?,
                Ok([None, _]) => {}
                Err(_) => return Err(Error::invalid_input("a group cannot be merged into itself")),
            }
        }
        Ok(())
    }

    /// Keeps only the groups above `last`, in a table whose one key is a group's number.
    pub(super) fn forget_through(&mut self, last: i64) -> Result<()> {
        let Some(ids) = self.keys.columns(0..self.keys.len())?.pop() else { return Ok(()) };
        let ids = ids.as_primitive::<Int64Type>();
        let kept: Vec<_> = (0..ids.len()).filter(|&group| ids.value(group) > last).collect();
        let mut keys = Keys::default();
        keys.intern(&self.keys(&kept)?, kept.len())?;
        *self = Self { keys, states: kept.into_iter().map(|group| self.states[group].take()).collect() };
        Ok(())
    }

    pub(super) fn absorb(&mut self, other: Self, merge: impl Fn(&mut S, &S) -> Result<()>) -> Result<()> {
        if other.states.is_empty() {
            return Ok(());
        }
        let mut states = other.states.into_iter();
        other.keys.batches().try_for_each(|keys| {
            let groups = keys.and_then(|keys| self.intern(keys.columns(), keys.num_rows()))?;
            groups
                .into_iter()
                .zip(&mut states)
                .try_for_each(|(group, theirs)| self.add(group, theirs, &merge))
        })
    }

    pub(super) fn add(
        &mut self,
        group: usize,
        theirs: Option<S>,
        merge: impl Fn(&mut S, &S) -> Result<()>,
    ) -> Result<()> {
        match (&mut self.states[group], theirs) {
            (Some(ours), Some(theirs)) => merge(ours, &theirs)?,
            (ours, theirs) => *ours = ours.take().or(theirs),
        }
        Ok(())
    }

    pub(super) fn lookup(&self, keys: &ArrayRef) -> Result<Vec<Option<&S>>> {
        Ok(self.keys.lookup(keys)?.into_iter().map(|group| self.states[group?].as_ref()).collect())
    }

    pub(super) fn sorted(&self) -> Vec<usize> {
        self.keys.sorted()
    }

    pub(super) fn states(&self, groups: &[usize]) -> Vec<Option<&S>> {
        groups.iter().map(|&group| self.states[group].as_ref()).collect()
    }

    pub(super) fn keys(&self, groups: &[usize]) -> Result<Vec<ArrayRef>> {
        self.keys.columns(groups.iter().copied())
    }
}
