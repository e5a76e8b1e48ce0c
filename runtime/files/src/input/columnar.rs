//! Parquet and Arrow files, which bring their own columns.

use anyhow::{Context, Result};
use arrow::datatypes::{Metadata, SchemaRef, TimeUnit};

use crate::dataset::{Columns, Dataset, FileColumns};
use crate::ipc::{self, ArrowReader};
use crate::options::{Format, InputOptions};
use crate::parquet::ParquetFile;
use crate::source::{Contents, Source};
use crate::{BATCH_ROWS, Sink, batch_bytes, storage};

/// The columns of all the files, the schema's metadata if there is one file, and the unit for `INT96` timestamps.
pub(super) fn survey(
    sources: &[Source],
    format: Format,
    options: &InputOptions,
) -> Result<(Columns, Metadata, TimeUnit)> {
    // Nanoseconds end in the year 2262, and Spark's tables often hold 9999-12-31.
    let surveyed = match survey_in(TimeUnit::Nanosecond, sources, format, options)? {
        None => survey_in(TimeUnit::Microsecond, sources, format, options)?,
        fitting => fitting,
    };
    surveyed.context("there are no files")
}

/// `None` if nanoseconds will not do.
fn survey_in(
    unit: TimeUnit,
    sources: &[Source],
    format: Format,
    options: &InputOptions,
) -> Result<Option<(Columns, Metadata, TimeUnit)>> {
    let look = |source: &Source| -> Result<(SchemaRef, FileColumns, bool)> {
        let contents = source.open_as(Some(format), options)?;
        if format == Format::Arrow {
            let schema = arrow_reader(&contents)?.schema;
            return Ok((schema.clone(), schema.fields().clone().into(), true));
        }
        let file = ParquetFile::open(contents.seekable()?, unit)?;
        Ok((file.schema().clone(), file.columns(), unit != TimeUnit::Nanosecond || file.int96_fits()?))
    };
    let (mut all, mut all_fit) = (None::<(Columns, Metadata)>, true);
    let mut take = |source: &Source, (schema, file, fits): (SchemaRef, FileColumns, bool)| {
        all_fit &= fits;
        match &mut all {
            // Columns in the wrong unit could differ from those of other files.
            _ if !all_fit => {}
            Some((columns, _)) => columns.add(&source.name, &file)?,
            None if sources.len() == 1 => {
                all = Some((Columns::only(&source.name, file), schema.metadata.clone()))
            }
            None => {
                all = Some((Columns::first(&source.name, file, options.union_by_name)?, Metadata::default()))
            }
        }
        anyhow::Ok(())
    };
    storage::survey(
        sources,
        sources[0].is_remote(),
        |source| look(source).with_context(|| source.cannot_read()),
        |source, seen| take(source, seen).with_context(|| source.cannot_read()),
    )?;
    Ok(all.filter(|_| all_fit).map(|(columns, metadata)| (columns, metadata, unit)))
}

pub(super) fn read(
    source: &Source,
    format: Format,
    unit: TimeUnit,
    dataset: &Dataset,
    wanted: &[usize],
    sink: Sink<'_>,
) -> Result<()> {
    let contents = source.open()?;
    if format == Format::Arrow {
        let reader = arrow_reader(&contents)?;
        let mapping = dataset.mapping(&source.name, reader.schema.fields(), wanted)?;
        let reached = |bytes: u64| contents.progress.reach(bytes.min(source.size()));
        return reader.read(mapping.most_rows, reached, &mut |batch| {
            sink(mapping.apply(&batch.project(&mapping.needed)?)?)
        });
    }
    let file = ParquetFile::open(contents.seekable()?, unit)?;
    let mapping = dataset.mapping(&source.name, file.schema().fields(), wanted)?;
    let (footer, mut rows_read) = (file.footer().metadata(), 0);
    for (index, group) in footer.row_groups().iter().enumerate() {
        let row_bytes = (group.total_byte_size() / group.num_rows().max(1)).max(1) as usize;
        let batch_rows = (batch_bytes(mapping.needed.len()) / row_bytes).clamp(1, BATCH_ROWS);
        let mut batches =
            file.read(index, &mapping.needed, 0, batch_rows.min(mapping.most_rows), usize::MAX)?;
        while let Some(batch) = batches.next_batch()? {
            rows_read += batch.num_rows();
            let share = rows_read as f64 / footer.file_metadata().num_rows() as f64;
            contents.progress.reach((source.size() as f64 * share) as u64);
            sink(mapping.apply(&batch)?)?;
        }
    }
    Ok(())
}

fn arrow_reader(contents: &Contents) -> Result<ArrowReader> {
    match ipc::starts_stream(&contents.head) {
        true => ArrowReader::stream(contents.only_stream()?),
        false => ArrowReader::file(contents.seekable()?),
    }
}
