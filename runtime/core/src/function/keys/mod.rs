//! Numbers the distinct keys of a GROUP BY.

mod interner;

use std::sync::Arc;

use anabranch_values::{Extension, canonical_floats, children};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortColumn, SortOptions};
use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, Schema};
use arrow::row::{RowConverter, Rows, SortField};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use self::interner::{Interner, MOST_STRINGS};
use crate::limits::exceeded;
use crate::{Error, Result, batch};

const NULLS_LAST: SortOptions = SortOptions { descending: false, nulls_first: false };

/// Written before keys that are [partial](Keys::is_partial). It is the end of an IPC stream, so a release that knows
/// nothing of spilled groups refuses the state, and does not finalize without them.
const PARTIAL: [u8; 4] = [0; 4];

/// So many keys are turned into columns at a time. They stay in cache, and runs with 16-bit ends can count them.
const KEYS_PER_BATCH: usize = 16 << 10;

/// Keys in Arrow's row format, whose bytes compare as the keys do.
#[derive(Default)]
pub(super) struct Keys {
    /// Made from the first key columns that arrive. There is none without GROUP BY.
    converter: Option<RowConverter>,
    distinct: Interner,
    /// Whether the substream has more groups in its spool.
    pub(super) is_partial: bool,
}

/// What to sort by, for keys to come in the order of a result.
pub(super) fn order(columns: &[ArrayRef]) -> Result<Vec<SortColumn>> {
    columns
        .iter()
        .map(|column| Ok(SortColumn { values: canonical(column)?, options: Some(NULLS_LAST) }))
        .collect()
}

/// The key columns as they come out, which is without dictionaries.
pub(super) fn output_fields(keys: &[FieldRef]) -> Result<Vec<Field>> {
    let output_field = |key: &FieldRef| {
        let refuse_as = |name: &dyn std::fmt::Display| {
            Error::invalid(format!("column `{}` of type {name} cannot be grouped by", key.name()))
        };
        if let Some(extension) = Extension::find(key, is_unlike_its_storage) {
            return Err(refuse_as(&extension));
        }
        let refuse = || refuse_as(key.data_type());
        if !is_canonical(key.data_type(), true) {
            return Err(refuse());
        }
        let empty = converter([key.data_type()])
            .and_then(|converter| Ok(converter.convert_rows([])?))
            .map_err(|_| refuse())?;
        Ok(Field::new(key.name(), empty[0].data_type().clone(), true).with_metadata(key.metadata().clone()))
    };
    keys.iter().map(output_field).collect()
}

/// Whether the stored values may be equal or ordered in another way than those that they stand for.
fn is_unlike_its_storage(extension: Extension) -> bool {
    matches!(extension, Extension::HugeInt | Extension::UHugeInt | Extension::TimeTz | Extension::Unknown(_))
}

/// Whether equal values have equal bytes, after [`canonical`], which mends only a column's own floats.
fn is_canonical(key: &DataType, is_column: bool) -> bool {
    use DataType::*;
    match key {
        Float32 | Float64 => is_column,
        Float16 | Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano) => false,
        Dictionary(_, values) => is_canonical(values, is_column),
        _ => children(key).iter().all(|child| is_canonical(child.data_type(), false)),
    }
}

fn converter<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<RowConverter> {
    Ok(RowConverter::new(
        types.into_iter().map(|key| SortField::new_with_options(key.clone(), NULLS_LAST)).collect(),
    )?)
}

impl Keys {
    pub(super) fn len(&self) -> usize {
        self.distinct.len()
    }

    pub(super) fn size(&self) -> usize {
        self.distinct.size()
    }

    /// The number of each row's key. A new key gets the next number.
    pub(super) fn intern(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        if columns.is_empty() {
            return Ok(self.distinct.intern([&[][..]].into_iter()).repeat(rows));
        }
        let keys = self.convert(columns, rows)?;
        Ok(self.distinct.intern(keys.iter().map(|key| key.data())))
    }

    /// Adds keys that were written down. They differ, for as long as [`canonical`] makes no more values equal than it did.
    fn restore(&mut self, keys: &RecordBatch) -> Result<()> {
        if keys.num_columns() == 0 {
            return self.intern(&[], 1).map(drop);
        }
        let keys = self.convert(keys.columns(), keys.num_rows())?;
        self.distinct.extend(keys.iter().map(|key| key.data()));
        Ok(())
    }

    fn convert(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Rows> {
        if self.len().saturating_add(rows) > MOST_STRINGS {
            return Err(exceeded("state_too_large", "the state", "groups in memory", MOST_STRINGS));
        }
        let columns = columns.iter().map(canonical).collect::<Result<Vec<_>>>()?;
        let converter = match &mut self.converter {
            Some(converter) => converter,
            none => none.insert(converter(columns.iter().map(|column| column.data_type()))?),
        };
        Ok(converter.convert_columns(&columns)?)
    }

    /// The number of each key of one column, where it has one.
    pub(super) fn lookup(&self, column: &ArrayRef) -> Result<Vec<Option<usize>>> {
        let Some(converter) = &self.converter else { return Ok(vec![None; column.len()]) };
        let keys = converter.convert_columns(std::slice::from_ref(column))?;
        Ok(keys.iter().map(|key| self.distinct.find(key.data())).collect())
    }

    pub(super) fn columns(&self, numbers: impl IntoIterator<Item = usize>) -> Result<Vec<ArrayRef>> {
        let Some(converter) = &self.converter else { return Ok(Vec::new()) };
        let parser = converter.parser();
        Ok(converter.convert_rows(numbers.into_iter().map(|number| parser.parse(&self.distinct[number])))?)
    }

    /// All the keys, in the order of their numbers. There is at least one batch.
    pub(super) fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        (0..self.len().max(1)).step_by(KEYS_PER_BATCH).map(|start| {
            let numbers = start..self.len().min(start + KEYS_PER_BATCH);
            let columns = self.columns(numbers.clone())?;
            let fields: Vec<_> =
                columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
            Ok(batch::assemble(&Arc::new(Schema::new(fields)), columns, numbers.len())?)
        })
    }

    pub(super) fn sorted(&self) -> Vec<usize> {
        self.distinct.sorted()
    }
}

/// SQL puts both zeros in one group, and all NaNs in another. Dictionaries are unpacked, as stored keys are.
fn canonical(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(match column.data_type() {
        DataType::Dictionary(_, values) => canonical(&arrow::compute::cast(column, values)?)?,
        nested if nested.is_nested() => {
            let converter = converter([nested])?;
            converter.convert_rows(&converter.convert_columns(std::slice::from_ref(column))?)?.remove(0)
        }
        _ => canonical_floats(column.clone()),
    })
}

/// Keys are written as Arrow IPC, because the row format may change from one version of Arrow to the next.
impl Serialize for Keys {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let parts = self.batches().collect::<Result<Vec<_>>>();
        let bytes = parts
            .and_then(|parts| batch::encode(parts[0].schema_ref(), &parts))
            .map_err(ser::Error::custom)?;
        if self.is_partial {
            serializer.serialize_bytes(&[&PARTIAL, &bytes[..]].concat())
        } else {
            bytes.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Bytes::deserialize(deserializer)?;
        let partial = bytes.strip_prefix(&PARTIAL);
        let (_, batches) = batch::decode(partial.unwrap_or(&bytes)).map_err(de::Error::custom)?;
        let mut keys = Self { is_partial: partial.is_some(), ..Self::default() };
        for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
            keys.restore(batch).map_err(de::Error::custom)?;
        }
        Ok(keys)
    }
}
