//! How much memory reading a row group takes. A few kilobytes of dictionary and runs can stand for gigabytes.

use std::sync::Arc;

use parquet::basic::Type;
use parquet::column::page::{Page, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{ByteArray, ByteArrayType};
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
    let mut largest_page = 0;
    for column in leaves.iter().map(|&leaf| group.column(leaf)) {
        let (values, encoded) = (column.num_values().max(1) as u64, column.uncompressed_size().max(0) as u64);
        let decoded = match (column.column_type(), column.unencoded_byte_array_data_bytes()) {
            (Type::BYTE_ARRAY, Some(bytes)) => bytes.max(0) as u64,
            // No value is longer than its column, so a small one need not be looked into.
            (Type::BYTE_ARRAY, None)
                if encoded.saturating_mul(values.div_ceil(group_rows) * rows) > most_bytes =>
            {
                // What is damaged here is left for the reader to report.
                let widest = widest_values(column, chunks, group_rows, most_bytes / rows).unwrap_or(0);
                encoded.max(values.saturating_mul(widest))
            }
            (Type::FIXED_LEN_BYTE_ARRAY, _) => {
                values.saturating_mul(column.column_descr().type_length().max(0) as u64)
            }
            _ => 0,
        };
        row_bytes = row_bytes.saturating_add(decoded.saturating_add(values.saturating_mul(8)) / group_rows);
        let page = PAGE_BYTES.saturating_add((encoded / values).saturating_mul(VALUES_PER_LOOK));
        page_bytes = page_bytes.saturating_add(page.min(encoded));
        largest_page = largest_page.max(page.min(encoded));
    }
    // One page at a time is also there as it was stored, and as a dictionary that is being copied.
    page_bytes = page_bytes.saturating_add(largest_page.saturating_mul(2));
    let rows = rows.min(most_bytes / row_bytes).max(1);
    Footprint {
        rows: rows as usize,
        bytes: page_bytes.saturating_add(rows.saturating_mul(row_bytes)) as usize,
    }
}

/// The mean length of the values where they are longest, or 0 if none in the dictionary is longer than `harmless`.
fn widest_values(column: &ColumnChunkMetaData, chunks: &Chunks, rows: u64, harmless: u64) -> Result<u64> {
    let pages = || SerializedPageReader::new(Arc::new(chunks.clone()), column, rows as usize, None);
    if longest_in_dictionary(pages()?)? <= harmless {
        return Ok(0);
    }
    // These values only point into the dictionary.
    let mut reader = ColumnReaderImpl::<ByteArrayType>::new(column.column_descr_ptr(), Box::new(pages()?));
    let mut widest = 0;
    loop {
        let (mut values, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
        let (_, _, count) = reader.read_records(
            VALUES_PER_LOOK as usize,
            Some(&mut defined),
            Some(&mut repeated),
            &mut values,
        )?;
        let Some(mean) = values.iter().map(ByteArray::len).sum::<usize>().checked_div(count) else {
            return Ok(widest);
        };
        widest = widest.max(mean as u64);
    }
}

fn longest_in_dictionary(mut pages: impl PageReader) -> Result<u64> {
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
