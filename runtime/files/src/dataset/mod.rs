//! Several files as one table.

mod columns;
mod conform;
mod hive;
mod types;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anabranch_values::assemble;
use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};

#[cfg(feature = "all-formats")]
pub(crate) use self::columns::check_same_names;
pub use self::columns::{Columns, FileColumns};
pub(crate) use self::conform::conform;
pub use self::types::means_the_same;
pub(crate) use self::types::{most_values, unpacked};
use crate::{Error, Result};

/// The columns of a table: those that its files store, and the Hive keys in their paths.
#[derive(Debug)]
pub struct Dataset {
    schema: SchemaRef,
    stored: Columns,
    /// The places of the keys in the schema. A key takes the place of a stored column of its name, in any case.
    key_places: Vec<usize>,
    keys: Vec<Field>,
}

impl Dataset {
    /// The files' columns, and then the keys of these paths. Give no paths for no keys.
    pub fn new<'a>(stored: Columns, paths: impl Iterator<Item = &'a Path>) -> Result<Self> {
        let (mut fields, keys, mut key_places) = (stored.fields().to_vec(), hive::keys(paths)?, Vec::new());
        for key in &keys {
            let names = || stored.fields().iter().map(|field| field.name());
            let alike = || names().position(|name| name.eq_ignore_ascii_case(key.name()));
            let place = names().position(|name| name == key.name()).or_else(alike);
            let place = place.filter(|place| !key_places.contains(place)).unwrap_or(fields.len());
            let name = fields.get(place).map_or(key.name(), |field| field.name()).clone();
            fields.splice(place..fields.len().min(place + 1), [Arc::new(key.clone().with_name(name))]);
            key_places.push(place);
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), stored, key_places, keys })
    }

    /// All its columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether a column's values come from the paths.
    pub fn is_key(&self, column: usize) -> bool {
        self.key_places.contains(&column)
    }

    /// The value of each key, by its column, with a row for each path.
    pub fn keys(&self, paths: &[&Path]) -> Result<HashMap<usize, ArrayRef>> {
        Ok(self.key_places.iter().copied().zip(hive::values(&self.keys, paths)?).collect())
    }

    /// Fails unless a file's columns can be read as the table's.
    pub fn check(&self, file: &FileColumns) -> Result<()> {
        self.stored.check(file)
    }

    /// How to make the `wanted` columns of the table from a file that has passed [`check`](Self::check).
    pub fn mapping(&self, path: &Path, file: &Fields, wanted: &[usize]) -> Result<Mapping> {
        let (keys, places) = (self.keys(&[path])?, self.stored.places_in(file));
        let stored =
            |column: &usize| places.get(*column).copied().flatten().filter(|_| !self.is_key(*column));
        let mut needed: Vec<_> = wanted.iter().filter_map(stored).collect();
        needed.sort_unstable();
        needed.dedup();
        let origin = |column: &usize| match (keys.get(column), stored(column)) {
            (Some(value), _) => Origin::Key(value.clone()),
            (_, Some(place)) => Origin::Stored(needed.partition_point(|other| *other < place)),
            _ => Origin::Absent,
        };
        let repacked = wanted.iter().filter_map(|column| {
            let (from, to) = (file[stored(column)?].data_type(), self.schema.field(*column).data_type());
            (from != to).then(|| most_values(to))
        });
        let most_rows = repacked.min().unwrap_or(usize::MAX);
        let (origins, schema) = (wanted.iter().map(origin).collect(), Arc::new(self.schema.project(wanted)?));
        Ok(Mapping { needed, most_rows, origins, schema })
    }
}

/// Turns the batches of one file into those of the table.
#[derive(Debug)]
pub struct Mapping {
    /// The columns of the file that [`apply`](Self::apply) takes, in ascending order.
    pub needed: Vec<usize>,
    /// A longer batch could have more values than a dictionary of the table has keys for.
    pub most_rows: usize,
    origins: Vec<Origin>,
    schema: SchemaRef,
}

#[derive(Debug)]
enum Origin {
    /// At this place among the needed columns.
    Stored(usize),
    Key(ArrayRef),
    Absent,
}

impl Mapping {
    /// No value changes, or it fails.
    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let columns = self.schema.fields().iter().zip(&self.origins).map(|(field, origin)| {
            let column = match origin {
                Origin::Stored(place) => conform(batch.column(*place), field.data_type()),
                Origin::Key(value) => take(value, &UInt32Array::from_value(0, rows), None),
                Origin::Absent => Ok(new_null_array(field.data_type(), rows)),
            };
            column.map_err(|error| Error::from(error).in_column(field.name()))
        });
        Ok(assemble(&self.schema, columns.collect::<Result<_>>()?, rows)?)
    }
}
