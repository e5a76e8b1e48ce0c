//! A file's footer, with the known slips of old writers put right.

use std::ops::Range;

use parquet::basic::Compression;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};

use super::dremio;
use crate::storage::OpenFile;

/// Most footers fit in this, and so take one request.
const TAIL_BYTES: u64 = 8 << 10;

pub(super) fn load(file: &OpenFile) -> Result<ParquetMetaData> {
    let mut bytes = encoded(file)?;
    let footer = ParquetMetaDataReader::decode_metadata(&bytes).or_else(|error| {
        let again =
            dremio::hide_own_field(&mut bytes).map(|()| ParquetMetaDataReader::decode_metadata(&bytes));
        again.and_then(Result::ok).ok_or(error)
    });
    let mut footer = footer?.into_builder();
    let groups = footer.take_row_groups().into_iter().map(mended).collect::<Result<Vec<_>>>()?;
    let footer = footer.build();
    // The total may be 0 over row groups that have rows, and the decoder would then give none.
    let rows = groups.iter().try_fold(0_i64, |rows, group| rows.checked_add(group.num_rows()));
    let said = footer.file_metadata();
    let rows = rows.filter(|rows| [0, *rows].contains(&said.num_rows())).ok_or_else(|| {
        general(format!("the footer counts {} rows, which is not the sum of its row groups", said.num_rows()))
    })?;
    let file = FileMetaData::new(
        said.version(),
        rows,
        said.created_by().map(str::to_owned),
        said.key_value_metadata().cloned(),
        said.schema_descr_ptr(),
        said.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups))
}

fn encoded(file: &OpenFile) -> Result<Vec<u8>> {
    let read = |range| file.read(range).map_err(general);
    let (size, start) = (file.size(), file.size().saturating_sub(TAIL_BYTES));
    let tail = read(start..size)?;
    let (before, length) = match tail.split_last_chunk() {
        Some((before, &[a, b, c, d, b'P', b'A', b'R', b'1'])) => (before, u32::from_le_bytes([a, b, c, d])),
        Some((_, [.., b'P', b'A', b'R', b'E'])) => return Err(general("it is encrypted")),
        _ if size == 0 => return Err(general("it is empty")),
        _ => return Err(general("it does not end in a footer, so it is cut short or of another format")),
    };
    let first =
        (size - 8).checked_sub(length.into()).ok_or_else(|| general("its footer is longer than it is"))?;
    Ok(match first.checked_sub(start) {
        Some(within) => before[within as usize..].to_vec(),
        None => [&read(first..start)?, before].concat(),
    })
}

fn mended(mut group: RowGroupMetaData) -> Result<RowGroupMetaData> {
    let rows = group.num_rows();
    let disagrees = |chunk: &ColumnChunkMetaData| match chunk.column_descr().max_rep_level() {
        0 => chunk.num_values() != rows,
        _ => chunk.num_values() < rows || (rows == 0 && chunk.num_values() > 0),
    };
    if rows < 0 || (group.num_columns() > 0 && group.columns().iter().all(disagrees)) {
        return Err(general(format!("a row group counts {rows} rows, and its columns do not")));
    }
    // Some writers put 0 where they mean that there is no dictionary.
    for chunk in group.columns_mut().iter_mut().filter(|chunk| chunk.dictionary_page_offset() == Some(0)) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    Ok(group)
}

/// Where a column's pages are, or why they cannot be read.
pub(super) fn chunk_range(chunk: &ColumnChunkMetaData, file_size: u64) -> Result<Range<u64>, &'static str> {
    if chunk.crypto_metadata().is_some() {
        return Err("it is encrypted");
    } else if chunk.file_path().is_some_and(|path| !path.is_empty()) {
        return Err("its values are in another file");
    } else if chunk.compression() == Compression::LZO {
        return Err("it is compressed with LZO, which cannot be read");
    }
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok();
    let range =
        start.zip(u64::try_from(chunk.compressed_size()).ok()).map(|(start, size)| start..start + size);
    range.filter(|range| range.end <= file_size).ok_or("the footer puts it outside the file")
}

fn general(message: impl ToString) -> ParquetError {
    ParquetError::General(message.to_string())
}
