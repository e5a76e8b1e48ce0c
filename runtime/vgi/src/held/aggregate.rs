//! An aggregate from its bind on. A prepared statement runs it again under the same id, with new groups.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anabranch_core::front_end::GroupTable;
use anabranch_core::{Call, Error, ErrorKind, Result, Runtime};
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{FieldRef, SchemaRef};
use tokio::sync::Mutex;

use super::lifetimes::Lifetimes;
use crate::wire::{Digest, Fingerprint, repeated_request, schema_changed};

pub(crate) struct Aggregate {
    runtime: Runtime,
    call: Call,
    input_schema: SchemaRef,
    pub(crate) result: FieldRef,
    /// Locked for the whole of a request, so that no group is dropped between its check and its use.
    groups: Mutex<Groups>,
}

#[derive(Default)]
struct Groups {
    /// `None` while there is no group, and an error once a group may be wrong.
    table: Option<Result<GroupTable>>,
    lifetimes: Lifetimes,
    /// The changes that came over HTTP, each with the highest group that it named.
    applied: HashMap<Digest, i64>,
    /// The cookie of the last change that was taken for a repeat.
    repeated_under: Option<Digest>,
}

/// A request that adds to groups, and so must take effect once.
pub(crate) enum Change {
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
    pub(crate) async fn bind(runtime: &Runtime, call: Call, input_schema: SchemaRef) -> Result<Self> {
        // Many binds are never run, so this table is not kept.
        let result = runtime.group_table(call.clone(), input_schema.clone()).await?.result_field().clone();
        Ok(Self { runtime: runtime.clone(), call, input_schema, result, groups: Mutex::default() })
    }

    pub(crate) async fn change(&self, change: Change, fingerprint: Option<Fingerprint>) -> Result<()> {
        let Some(ids) = change.ids() else { return Ok(()) };
        let mut groups = self.groups.lock().await;
        let alive = groups.lifetimes.note(ids.clone());
        self.with_table(&mut groups, async |table, groups| {
            alive?;
            if let Some(Fingerprint { request, cookie }) = fingerprint
                && groups.applied.insert(request, *ids.end()).is_some()
            {
                groups.repeated_under = Some(cookie.ok_or_else(repeated_request)?);
                return Ok(());
            }
            match change {
                Change::Update { groups, input } => table.update(groups, input).await,
                Change::Combine { sources, targets } => table.combine(sources, targets).await,
            }
        })
        .await
    }

    pub(crate) async fn finish(&self, ids: Int64Array, fingerprint: Option<Fingerprint>) -> Result<ArrayRef> {
        let mut groups = self.groups.lock().await;
        range_of(&[&ids]).map(|ids| groups.lifetimes.note(ids)).transpose()?;
        self.with_table(&mut groups, async |table, groups| {
            // A cookie that the reply to a repeat did not replace is stuck, so the repeat may have been new rows.
            if fingerprint
                .is_some_and(|print| print.cookie.is_some() && print.cookie == groups.repeated_under)
            {
                return Err(repeated_request());
            }
            table.finish(ids).await
        })
        .await
    }

    /// Drops the groups that a destructor proves dead. After a failure that is all of them.
    pub(crate) async fn destruct(&self) -> Result<()> {
        let mut groups = self.groups.lock().await;
        let last_dead = groups.lifetimes.destruct();
        if groups.lifetimes.all_dead() || matches!(groups.table, Some(Err(_))) {
            groups.drop_all();
        } else if let Some(last_dead) = last_dead {
            groups.applied.retain(|_, highest| *highest > last_dead);
            self.with_table(&mut groups, async |table, _| table.forget_through(last_dead).await).await?;
        }
        Ok(())
    }

    /// Records that rows may be missing.
    pub(crate) async fn spoil(&self, error: &Error) {
        self.groups.lock().await.table = Some(Err(error.clone()));
    }

    /// Records that the client may never have learnt of this change, and may have sent it again.
    pub(crate) async fn doubt(&self, change: &Change) {
        let mut groups = self.groups.lock().await;
        if change.ids().is_some_and(|ids| !groups.lifetimes.is_dropped(*ids.end())) {
            groups.table = Some(Err(cut_off()));
        }
    }

    /// Drops the groups if the client's last word was a destructor, and says whether none is left.
    pub(super) fn drop_if_destructed(&self) -> bool {
        let Ok(mut groups) = self.groups.try_lock() else { return false };
        if groups.lifetimes.ends_in_destructor() {
            groups.drop_all();
        }
        groups.table.is_none()
    }

    /// The table counts as spoiled until `work` has succeeded, in case this future is dropped.
    async fn with_table<T>(
        &self,
        groups: &mut Groups,
        work: impl AsyncFnOnce(&GroupTable, &mut Groups) -> Result<T>,
    ) -> Result<T> {
        let table = match groups.table.replace(Err(cut_off())) {
            Some(table) => table,
            None => self.new_table().await,
        };
        let outcome = match &table {
            Ok(table) => work(table, groups).await,
            Err(error) => Err(error.clone()),
        };
        groups.table = Some(outcome.as_ref().map_err(Error::clone).and(table));
        outcome
    }

    async fn new_table(&self) -> Result<GroupTable> {
        let table = self.runtime.group_table(self.call.clone(), self.input_schema.clone()).await?;
        if table.result_field() == &self.result {
            Ok(table)
        } else {
            Err(schema_changed(&self.call.request().function))
        }
    }
}

impl Groups {
    fn drop_all(&mut self) {
        let mut lifetimes = std::mem::take(&mut self.lifetimes);
        lifetimes.drop_all();
        *self = Self { lifetimes, ..Self::default() };
    }
}

fn range_of(columns: &[&Int64Array]) -> Option<RangeInclusive<i64>> {
    let ids = || columns.iter().flat_map(|column| column.values().iter().copied());
    Some(ids().min()?..=ids().max()?)
}

fn cut_off() -> Error {
    let message = "a call of the aggregate was cut off, so a batch may be missing or counted twice";
    Error::new(ErrorKind::Aborted, "input_not_ended", message)
}
