//! Reading Parquet. A footer is checked against itself and against the pages before it is believed.

mod chunks;
mod dremio;
mod footer;
mod footprint;
mod old_types;
mod types;

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::RecordBatch;
use arrow::datatypes::{SchemaRef, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;

use self::chunks::Chunks;
use self::footprint::Footprint;
use crate::dataset::FileColumns;
use crate::storage::OpenFile;
use crate::{Error, Result};

/// An open file and its footer. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct ParquetFile {
    file: OpenFile,
    footer: ArrowReaderMetadata,
    int96_unit: TimeUnit,
}

impl ParquetFile {
    /// Reads the footer. `INT96` timestamps get this unit, and one that it cannot hold is an error when it is read.
    pub fn open(file: OpenFile, int96_unit: TimeUnit) -> Result<Self> {
        let footer = decode(&file, || types::typed(footer::load(&file)?, int96_unit))?;
        Ok(Self { file, footer, int96_unit })
    }

    /// Its columns.
    pub fn schema(&self) -> &SchemaRef {
        self.footer.schema()
    }

    /// Its row groups and their statistics.
    pub fn footer(&self) -> &ArrowReaderMetadata {
        &self.footer
    }

    /// Its columns, for a dataset.
    pub fn columns(&self) -> FileColumns {
        let (schema, groups) = (self.footer.parquet_schema(), self.footer.metadata().row_groups());
        let mut only_nulls = vec![true; self.schema().fields().len()];
        for leaf in 0..schema.num_columns() {
            let is_flat =
                schema.get_column_root(leaf).is_primitive() && schema.column(leaf).max_rep_level() == 0;
            only_nulls[schema.get_column_root_idx(leaf)] &= groups.iter().all(|group| {
                let nulls = group.column(leaf).statistics().and_then(|known| known.null_count_opt());
                group.num_rows() == 0 || (is_flat && nulls == Some(group.num_rows() as u64))
            });
        }
        FileColumns { fields: self.schema().fields().clone(), only_nulls }
    }

    /// Whether its `INT96` timestamps all fit their unit. This reads them.
    pub fn int96_fits(&self) -> Result<bool> {
        let leaves = old_types::int96_leaves(&self.footer);
        for group in 0..self.footer.metadata().num_row_groups() {
            let chunks = self.chunks(group, &leaves)?;
            if self.loss(&chunks, group, &leaves)?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Starts on a row group, after `rows_read` of its rows. `columns` are in ascending order.
    ///
    /// A batch has at most `batch_rows` rows, and fewer if they would be much over `batch_bytes`.
    pub fn read(
        &self,
        group: usize,
        columns: &[usize],
        rows_read: usize,
        batch_rows: usize,
        batch_bytes: usize,
    ) -> Result<RowGroup> {
        let mask = ProjectionMask::roots(self.footer.parquet_schema(), columns.iter().copied());
        let leaves = (0..self.footer.parquet_schema().num_columns()).filter(|&leaf| mask.leaf_included(leaf));
        let leaves: Vec<_> = leaves.collect();
        let chunks = self.chunks(group, &leaves)?;
        // A scan that goes on has had this check at its start.
        if rows_read == 0
            && let Some(loss) = self.loss(&chunks, group, &leaves)?
        {
            return Err(loss);
        }
        let of_group = self.footer.metadata().row_group(group);
        let Footprint { rows: batch_rows, bytes: memory } =
            decode(&self.file, || Ok(footprint::of(of_group, &chunks, &leaves, batch_rows, batch_bytes)))?;
        let batches = decode(&self.file, || {
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, self.footer.clone());
            let reader =
                reader.with_row_groups(vec![group]).with_projection(mask).with_batch_size(batch_rows);
            if rows_read > 0 { reader.with_offset(rows_read).build() } else { reader.build() }
        })?;
        let rows_left = (of_group.num_rows() as usize).saturating_sub(rows_read);
        Ok(RowGroup {
            file: self.clone(),
            group,
            columns: columns.to_vec(),
            batches,
            batch_rows,
            rows_left,
            memory,
        })
    }

    fn chunks(&self, group: usize, leaves: &[usize]) -> Result<Chunks> {
        let group = self.footer.metadata().row_groups().get(group).ok_or_else(Error::changed)?;
        let range = |&leaf: &usize| {
            footer::chunk_range(group.column(leaf), self.file.size())
                .map_err(|cause| damaged(cause).in_column(self.column_of(leaf)))
        };
        Ok(Chunks::new(&self.file, leaves.iter().map(range).collect::<Result<_>>()?))
    }

    fn loss(&self, chunks: &Chunks, group: usize, leaves: &[usize]) -> Result<Option<Error>> {
        let found =
            decode(&self.file, || old_types::loss(&self.footer, self.int96_unit, chunks, group, leaves))?;
        Ok(found.map(|(leaf, cause)| Error::invalid(format!("column `{}` {cause}", self.column_of(leaf)))))
    }

    fn column_of(&self, leaf: usize) -> &str {
        self.footer.parquet_schema().get_column_root(leaf).name()
    }
}

/// The batches of one row group.
#[derive(Debug)]
pub struct RowGroup {
    file: ParquetFile,
    group: usize,
    columns: Vec<usize>,
    batches: ParquetRecordBatchReader,
    batch_rows: usize,
    rows_left: usize,
    memory: usize,
}

impl RowGroup {
    /// About how many bytes it takes while it is read.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// The next batch, if any rows are left.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.try_next().map_err(|error| self.file.file.failure().unwrap_or_else(|| self.blame(error)))
    }

    fn try_next(&mut self) -> Result<Option<RecordBatch>> {
        let batch = decode(&self.file.file, || Ok(self.batches.next().transpose()?))?;
        let rows = batch.as_ref().map_or(0, RecordBatch::num_rows);
        if rows > self.rows_left || (batch.is_none() && self.rows_left > 0) {
            return Err(damaged(format!("row group {} has other rows than the footer counts", self.group)));
        }
        self.rows_left -= rows;
        Ok(batch)
    }

    /// The decoder does not say which column it failed on, so each is read alone.
    fn blame(&self, error: Error) -> Error {
        let fails = |column: usize| {
            let read = self.file.read(self.group, &[column], 0, self.batch_rows, usize::MAX).and_then(
                |mut alone| {
                    while alone.try_next()?.is_some() {}
                    Ok(())
                },
            );
            Some(read.err()?.in_column(self.file.schema().field(column).name()))
        };
        self.columns.iter().copied().find_map(fails).unwrap_or(error)
    }
}

/// Runs the crate's code, which answers some damage with a panic.
fn decode<T>(file: &OpenFile, work: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is damaged".to_owned(),
    };
    // Each layer of the crate adds words of its own before the cause.
    Err(file.failure().unwrap_or_else(|| damaged(cause.rsplit("error: ").next().unwrap_or_default())))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("it cannot be read as Parquet: {cause}"))
}
