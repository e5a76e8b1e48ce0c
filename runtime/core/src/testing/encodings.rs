//! The same rows, in the other layouts that engines send them in.

use anabranch_values::{cast_strictly, values_of};
use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::{is_null, nullif, take};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};

use crate::Result;
use crate::batch::assemble;

/// It gives `None` for a column that has no such layout.
type Encode = fn(&ArrayRef) -> Option<ArrayRef>;

const ENCODINGS: [(&str, Encode); 5] = [
    ("other values behind its NULLs", behind_nulls),
    ("64-bit offsets", |column| match column.data_type() {
        DataType::Utf8 => cast(column, DataType::LargeUtf8),
        DataType::Binary => cast(column, DataType::LargeBinary),
        DataType::List(item) => cast(column, DataType::LargeList(item.clone())),
        _ => None,
    }),
    ("views", |column| match column.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => cast(column, DataType::Utf8View),
        DataType::Binary | DataType::LargeBinary => cast(column, DataType::BinaryView),
        _ => None,
    }),
    ("dictionaries", |column| {
        cast(column, DataType::Dictionary(DataType::Int32.into(), plain(column)?.into()))
    }),
    ("runs", |column| {
        let (ends, values) = (Field::new("run_ends", DataType::Int32, false), plain(column)?);
        cast(column, DataType::RunEndEncoded(ends.into(), Field::new("values", values, true).into()))
    }),
];

/// Each encoding that changes some column of `input`, with its name.
pub(super) fn of(input: &RecordBatch) -> Result<Vec<(&'static str, RecordBatch)>> {
    let mut encoded = Vec::new();
    for (name, encode) in ENCODINGS {
        let mut is_changed = false;
        let mut recode = |field: &Field, column: &ArrayRef| {
            let recoded = encode(column).filter(|_| field.extension_type_name().is_none());
            recoded.inspect(|_| is_changed = true).unwrap_or_else(|| column.clone())
        };
        let pairs = input.schema_ref().fields().iter().zip(input.columns());
        let batch = with_columns(input, pairs.map(|(field, column)| recode(field, column)).collect())?;
        encoded.extend(is_changed.then_some((name, batch)));
    }
    Ok(encoded)
}

/// Takes an output that has kept its input's encoding back to the types of `expected`.
pub(super) fn undo(output: &RecordBatch, expected: &Schema) -> Result<RecordBatch> {
    let undo = |(place, column): (usize, &ArrayRef)| {
        let expected = expected.fields().get(place).map(|field| field.data_type().clone());
        expected.and_then(|expected| cast(column, expected)).unwrap_or_else(|| column.clone())
    };
    with_columns(output, output.columns().iter().enumerate().map(undo).collect())
}

fn with_columns(batch: &RecordBatch, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let retyped = |(field, column): (&FieldRef, &ArrayRef)| {
        Field::clone(field).with_data_type(column.data_type().clone())
    };
    let fields = Vec::from_iter(batch.schema_ref().fields().iter().zip(&columns).map(retyped));
    Ok(assemble(&Schema::new(fields).into(), columns, batch.num_rows())?)
}

fn cast(column: &ArrayRef, to: DataType) -> Option<ArrayRef> {
    cast_strictly(column, &to).ok()
}

fn plain(column: &ArrayRef) -> Option<DataType> {
    Some(values_of(column.data_type()).clone()).filter(|values| !values.is_nested() && !values.is_null())
}

/// Builders leave zeros there, which hide a handler that never looks at the NULLs.
fn behind_nulls(column: &ArrayRef) -> Option<ArrayRef> {
    let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0)?;
    let mut values = Vec::from_iter(nulls.valid_indices()).into_iter().rev().cycle();
    let rows = (0..column.len()).map(|row| if nulls.is_valid(row) { Some(row) } else { values.next() });
    let rows: UInt64Array = rows.map(|row| row.map(|row| row as u64)).collect();
    nullif(&take(column, &rows, None).ok()?, &is_null(column).ok()?).ok()
}
