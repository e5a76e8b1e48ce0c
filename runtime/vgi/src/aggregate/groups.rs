//! An aggregate from its bind on. A prepared statement runs it again under the same id, with new groups.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anabranch_core::Result;
use anabranch_core::front_end::{GroupTable, Session};
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::FieldRef;
use tokio::sync::Mutex;

use super::lifetimes::Lifetimes;
use crate::wire::{Digest, Fingerprint, repeated_request};

pub(super) struct Aggregate {
    pub(super) result: FieldRef,
    /// Locked for the whole of a request, so that no group is dropped between its check and its use.
    groups: Mutex<Groups>,
}

struct Groups {
    table: GroupTable,
    lifetimes: Lifetimes,
    /// The changes that came over HTTP, each with the highest group that it named.
    applied: HashMap<Digest, i64>,
    /// The cookie of the last change that was taken for a repeat.
    repeated_under: Option<Digest>,
}

/// A request that adds to groups, and so must take effect once.
pub(super) enum Change {
    Update { groups: Int64Array, input: RecordBatch },
    Combine { sources: Int64Array, targets: Int64Array },
}

impl Change {
    fn ids(&self) -> Option<RangeInclusive<i64>> {
        match self {
            Self::Update { groups, .. } => range_of(&[groups]),
            Self::Combine { sources, targets } => range_of(&[sources, targets]),
        }
    }
}

impl Aggregate {
    pub(super) fn new(table: GroupTable) -> Self {
        let (lifetimes, applied, repeated_under) = Default::default();
        let result = table.result_field().clone();
        Self { result, groups: Mutex::new(Groups { table, lifetimes, applied, repeated_under }) }
    }

    /// An error in place of the change says that rows may be missing.
    pub(super) async fn change(
        &self,
        change: Result<Change>,
        fingerprint: Option<Fingerprint>,
    ) -> Result<()> {
        let groups = &mut *self.groups.lock().await;
        let change = change.inspect_err(|error| drop(groups.table.fail(error.clone())))?;
        let Some(ids) = change.ids() else { return Ok(()) };
        match (groups.is_new(ids, fingerprint).map_err(|error| groups.table.fail(error))?, change) {
            (false, _) => groups.table.check(),
            (true, Change::Update { groups: ids, input }) => groups.table.update(ids, input).await,
            (true, Change::Combine { sources, targets }) => groups.table.combine(sources, targets).await,
        }
    }

    pub(super) async fn finish(&self, ids: Int64Array, fingerprint: Option<Fingerprint>) -> Result<ArrayRef> {
        let mut groups = self.groups.lock().await;
        range_of(&[&ids]).map(|ids| groups.lifetimes.note(ids)).transpose()?;
        // A cookie that the reply to a repeat did not replace is stuck, so the repeat may have been new rows.
        if fingerprint.is_some_and(|print| print.cookie.is_some() && print.cookie == groups.repeated_under) {
            return Err(groups.table.fail(repeated_request()));
        }
        groups.table.finish(ids).await
    }

    /// Drops the groups that a destructor proves dead. After a failure that is all of them.
    pub(super) async fn destruct(&self) -> Result<()> {
        let mut groups = self.groups.lock().await;
        let last_dead = groups.lifetimes.destruct();
        if groups.lifetimes.all_dead() || groups.table.check().is_err() {
            groups.drop_all();
        } else if let Some(last_dead) = last_dead {
            groups.applied.retain(|_, highest| *highest > last_dead);
            groups.table.forget_through(last_dead).await?;
        }
        // The query has probably ended, and groups that are not proved dead must not keep others out.
        groups.table.stand_aside();
        Ok(())
    }

    /// Records that the client may never have learnt of this change, and may have sent it again.
    pub(super) async fn doubt(&self, change: &Change) {
        let mut groups = self.groups.lock().await;
        if change.ids().is_some_and(|ids| !groups.lifetimes.is_dropped(*ids.end())) {
            groups.table.fail(GroupTable::cut_off());
        }
    }
}

impl Session for Aggregate {
    /// A prepared statement may wait for days. Its groups go if the client's last word was a destructor.
    fn rest(&self) -> bool {
        let Ok(mut groups) = self.groups.try_lock() else { return false };
        if groups.lifetimes.ends_in_destructor() {
            groups.drop_all();
        }
        groups.table.is_clear()
    }
}

impl Groups {
    /// Notes a change to these groups, and says whether it is other than a repeat of one that took effect.
    fn is_new(&mut self, ids: RangeInclusive<i64>, fingerprint: Option<Fingerprint>) -> Result<bool> {
        self.lifetimes.note(ids.clone())?;
        let repeat = fingerprint.filter(|print| self.applied.insert(print.request, *ids.end()).is_some());
        if let Some(Fingerprint { cookie, .. }) = repeat {
            self.repeated_under = Some(cookie.ok_or_else(repeated_request)?);
        }
        Ok(repeat.is_none())
    }

    fn drop_all(&mut self) {
        self.table.clear();
        self.lifetimes.drop_all();
        (self.applied, self.repeated_under) = Default::default();
    }
}

fn range_of(columns: &[&Int64Array]) -> Option<RangeInclusive<i64>> {
    let ids = || columns.iter().flat_map(|column| column.values().iter().copied());
    Some(ids().min()?..=ids().max()?)
}
