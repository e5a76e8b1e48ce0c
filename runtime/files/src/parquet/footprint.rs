//! How much memory reading a row group takes. A few kilobytes of dictionary and runs can stand for gigabytes.

use std::sync::Arc;

use parquet::basic::Type;
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunks::Chunks;

/// Writers end a page at about this size, but look only after so many values.
const PAGE_BYTES: u64 = 1 << 20;
const VALUES_PER_LOOK: u64 = 1024;

pub(super) struct Footprint {
    /// The most rows for a batch.
    pub(super) rows: usize,
    /// A batch, and a page of each column.
    pub(super) bytes: usize,
}

/// Lowers `rows` so that a batch of these leaves has about `most_bytes` at most, if its rows are alike.
pub(super) fn of(
    group: &RowGroupMetaData,
    chunks: &Chunks,
    leaves: &[usize],
    rows: usize,
    most_bytes: usize,
) -> Footprint {
    let (group_rows, most_bytes) = (group.num_rows().max(1) as u64, most_bytes as u64);
    let (rows, mut row_bytes, mut page_bytes) = ((rows as u64).min(group_rows), 1_u64, 0_u64);
    for column in leaves.iter().map(|&leaf| group.column(leaf)) {
        let (values, encoded) = (column.num_values().max(1) as u64, column.uncompressed_size().max(0) as u64);
        let decoded = match (column.column_type(), column.unencoded_byte_array_data_bytes()) {
            (Type::BYTE_ARRAY, Some(bytes)) => bytes.max(0) as u64,
            // No value is longer than its column, so a small one need not be looked into.
            (Type::BYTE_ARRAY, None)
                if encoded.saturating_mul(values.div_ceil(group_rows) * rows) > most_bytes =>
            {
                // What is damaged here is left for the reader to report.
                encoded.max(
                    values.saturating_mul(longest_in_dictionary(column, chunks, group_rows).unwrap_or(0)),
                )
            }
            (Type::FIXED_LEN_BYTE_ARRAY, _) => {
                values.saturating_mul(column.column_descr().type_length().max(0) as u64)
            }
            _ => 0,
        };
        row_bytes = row_bytes.saturating_add(decoded.saturating_add(values.saturating_mul(8)) / group_rows);
        let page = PAGE_BYTES.saturating_add((encoded / values).saturating_mul(VALUES_PER_LOOK));
        page_bytes = page_bytes.saturating_add(page.min(encoded));
    }
    let rows = rows.min(most_bytes / row_bytes).max(1);
    Footprint {
        rows: rows as usize,
        bytes: page_bytes.saturating_add(rows.saturating_mul(row_bytes)) as usize,
    }
}

fn longest_in_dictionary(column: &ColumnChunkMetaData, chunks: &Chunks, rows: u64) -> Result<u64> {
    let mut pages = SerializedPageReader::new(Arc::new(chunks.clone()), column, rows as usize, None)?;
    let has_dictionary = pages.peek_next_page()?.is_some_and(|page| page.is_dict);
    let Some(Page::DictionaryPage { buf, .. }) =
        has_dictionary.then(|| pages.get_next_page()).transpose()?.flatten()
    else {
        return Ok(0);
    };
    // Each value follows its length.
    let (mut rest, mut longest) = (&buf[..], 0);
    while let Some((length, after)) = rest.split_first_chunk() {
        let length = (u32::from_le_bytes(*length) as usize).min(after.len());
        (rest, longest) = (&after[length..], longest.max(length));
    }
    Ok(longest as u64)
}
