//! The columns that recent scans were bound to.
//!
//! Airport reads a scan's rows as the types of its bind, and checks nothing. A prepared statement keeps them for
//! good, while a file can be replaced. The protocol has no room to hand them back to us, so we remember them.

use std::hash::{BuildHasher, Hash, RandomState};

use anabranch_core::front_end::Recent;
use anabranch_core::{Error, ErrorKind, Result};
use arrow::datatypes::{DataType, Schema};

/// A bind is remembered until at least this many others have been made or used.
const REMEMBERED: usize = 50_000;

/// Hashes, of what names a bind and of its columns.
pub(crate) struct Binds {
    hasher: RandomState,
    columns: Recent<u64, u64>,
}

impl Default for Binds {
    fn default() -> Self {
        Self { hasher: RandomState::new(), columns: Recent::new(2 * REMEMBERED) }
    }
}

impl Binds {
    /// Notes the columns of a bind, and refuses them if it is known with others.
    pub(super) fn note(&self, bind: impl Hash, schema: &Schema) -> Result<()> {
        let (bind, columns) = (self.hasher.hash_one(bind), self.hasher.hash_one(columns(schema)));
        if *self.columns.get_or_insert(bind, columns.into(), 1) == columns { Ok(()) } else { Err(changed()) }
    }

    /// Refuses a bind that is not remembered.
    pub(super) fn expect_known(&self, bind: Option<impl Hash>) -> Result<()> {
        if bind.is_some_and(|bind| self.columns.get(&self.hasher.hash_one(bind)).is_some()) {
            return Ok(());
        }
        let problem = "this server did not bind the scan or has forgotten it, so it cannot tell whether the columns \
            have changed; prepare the statement again, and send all of a session's calls to one replica";
        Err(Error::new(ErrorKind::FailedPrecondition, "unknown_bind", problem))
    }
}

/// Refuses columns that DuckDB would read differently.
pub(super) fn expect_same(bound: &Schema, given: &Schema) -> Result<()> {
    if columns(bound) == columns(given) { Ok(()) } else { Err(changed()) }
}

fn columns(schema: &Schema) -> Vec<(&String, &DataType, Option<&str>)> {
    schema
        .fields()
        .iter()
        .map(|field| (field.name(), field.data_type(), field.extension_type_name()))
        .collect()
}

fn changed() -> Error {
    let problem = "the function's columns have changed since the statement was prepared; prepare it again";
    Error::new(ErrorKind::FailedPrecondition, "schema_changed", problem)
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Field;

    use super::*;

    #[test]
    fn a_bind_is_remembered_for_as_long_as_it_is_used() {
        let (binds, none) = (Binds::default(), Schema::empty());
        let other = Schema::new(vec![Field::new("n", DataType::Int64, true)]);
        for name in ["used", "unused"] {
            binds.note(name, &none).unwrap();
        }
        for round in 0..3 {
            (1..REMEMBERED).for_each(|number| binds.note((round, number), &none).unwrap());
            assert_eq!(binds.note("used", &other).unwrap_err().reason(), "schema_changed");
        }
        binds.expect_known(Some("used")).unwrap();
        assert_eq!(binds.expect_known(Some("unused")).unwrap_err().reason(), "unknown_bind");
        binds.note("unused", &other).unwrap();
    }
}
