//! The two old Parquet types that the decoder would change with no error: `INT96` and `INTERVAL`.

use std::sync::Arc;

use arrow::datatypes::TimeUnit;
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::{ConvertedType, Type};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{DataType as Physical, FixedLenByteArrayType, Int96, Int96Type};
use parquet::errors::Result;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunks::Chunks;

const JULIAN_DAY_OF_1970: i128 = 2_440_588;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// Those whose unit the file does not say.
pub(super) fn int96_leaves(footer: &ArrowReaderMetadata) -> Vec<usize> {
    let leaves = footer.parquet_schema().columns();
    let all = 0..if has_arrow_types(footer) { 0 } else { leaves.len() };
    all.filter(|&leaf| leaves[leaf].physical_type() == Type::INT96).collect()
}

/// The first of these leaves in which a value would change, and how.
pub(super) fn loss(
    footer: &ArrowReaderMetadata,
    int96_unit: TimeUnit,
    chunks: &Chunks,
    group: usize,
    leaves: &[usize],
) -> Result<Option<(usize, &'static str)>> {
    let group = footer.metadata().row_group(group);
    for &leaf in if has_arrow_types(footer) { &[] } else { leaves } {
        let column = group.column(leaf).column_descr();
        let cause = match (column.physical_type(), column.converted_type(), int96_unit) {
            (Type::INT96, _, TimeUnit::Nanosecond) => {
                any::<Int96Type>(chunks, group, leaf, |time| i64::try_from(nanoseconds(time)).is_err())?
                    .then_some("has a time outside the years 1677 to 2262, which needs int96_unit 'us'")
            }
            (Type::INT96, ..) => any::<Int96Type>(chunks, group, leaf, |time| nanoseconds(time) % 1000 != 0)?
                .then_some("has a time with nanoseconds, which needs int96_unit 'ns' and a year up to 2262"),
            (Type::FIXED_LEN_BYTE_ARRAY, ConvertedType::INTERVAL, _) => {
                any::<FixedLenByteArrayType>(chunks, group, leaf, |interval| {
                    !interval.data().starts_with(&[0; 4])
                })?
                .then_some("holds intervals with months, which cannot be read; select the other columns")
            }
            _ => None,
        };
        if let Some(cause) = cause {
            return Ok(Some((leaf, cause)));
        }
    }
    Ok(None)
}

fn nanoseconds(time: &Int96) -> i128 {
    let (low, high, day) = (time.data()[0], time.data()[1], time.data()[2]);
    let of_day = (i64::from(high) << 32) | i64::from(low);
    (i128::from(day as i32) - JULIAN_DAY_OF_1970) * NANOS_PER_DAY + i128::from(of_day)
}

/// Whether any stored value of a leaf passes a test.
fn any<T: Physical>(
    chunks: &Chunks,
    group: &RowGroupMetaData,
    leaf: usize,
    test: impl Fn(&T::T) -> bool,
) -> Result<bool> {
    let chunk = group.column(leaf);
    let pages = SerializedPageReader::new(Arc::new(chunks.clone()), chunk, group.num_rows() as usize, None)?;
    let mut reader = ColumnReaderImpl::<T>::new(chunk.column_descr_ptr(), Box::new(pages));
    loop {
        let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let (_, _, levels) =
            reader.read_records(8192, Some(&mut definitions), Some(&mut repetitions), &mut values)?;
        if levels == 0 || values.iter().any(&test) {
            return Ok(levels > 0);
        }
    }
}

/// A writer that started from Arrow records its types, and its values fit them.
pub(super) fn has_arrow_types(footer: &ArrowReaderMetadata) -> bool {
    let pairs = footer.metadata().file_metadata().key_value_metadata();
    pairs.into_iter().flatten().any(|pair| pair.key == ARROW_SCHEMA_META_KEY)
}
