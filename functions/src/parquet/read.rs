//! `read_parquet`: a row group is a piece, and one that the filters rule out is never read.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use anabranch_core::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use anabranch_core::arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use anabranch_core::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use anabranch_core::{
    Args, Bind, Cardinality, Context, Error, ErrorKind, Function, Level, Output, Result, TableFunction,
};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use serde::{Deserialize, Serialize};

use super::types::{means_the_same, native_field};
use super::{footer, pruning};
use crate::Access;
use crate::extension::{from_native, to_native, type_name};

/// `read_parquet(path)`: the rows of a file, or of the files that a glob matches.
pub fn read_parquet(access: &Access) -> Function {
    Function::table("read_parquet", Read(access.clone()))
        .with_description(
            "Reads Parquet files from the data directory, and skips the row groups that filters rule out.",
        )
        .with_example(
            "SELECT * FROM read_parquet('events/*.parquet') ORDER BY time LIMIT 10",
            "The first ten events.",
        )
        .with_projection_pushdown()
        .with_filter_pushdown()
        .with_copy_format("read_parquet")
        .with_blocking_calls()
}

#[derive(Args)]
struct ReadArgs {
    /// A file or a glob, within the data directory. All files must have the same columns.
    path: String,
    /// The most rows in one batch.
    #[arg(default = 8192, ge = 1, le = 16_777_216)]
    batch_size: usize,
    /// The footer that was read last, since the next piece is most often of the same file.
    #[arg(skip)]
    footer: Mutex<Option<(Version, ArrowReaderMetadata)>>,
}

/// Tells a file from one that has taken its place.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Version {
    path: PathBuf,
    bytes: u64,
    modified: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct RowGroup {
    file: Version,
    index: usize,
    rows_read: usize,
    /// After a restart it is opened again, past the rows that were read.
    #[serde(skip)]
    reader: Option<Reader>,
}

struct Reader {
    batches: ParquetRecordBatchReader,
    footer: ArrowReaderMetadata,
    /// The output's columns that it reads.
    schema: SchemaRef,
}

struct Read(Access);

impl TableFunction for Read {
    type Args = ReadArgs;
    type Piece = RowGroup;

    async fn bind(&self, bind: &mut Bind<ReadArgs>) -> Result<Schema> {
        let paths = self.0.data_dir()?.glob(&bind.args().path)?;
        let (_, _, footer) = self.open(bind.args(), &paths[0])?;
        let rows = footer.metadata().file_metadata().num_rows().max(0) as u64;
        bind.set_cardinality(if paths.len() == 1 {
            Cardinality::exactly(rows)
        } else {
            Cardinality::about(rows.saturating_mul(paths.len() as u64))
        });
        match bind.copy().ok().and_then(|copy| copy.expected_schema.as_ref()) {
            Some(table) => check_copy(footer.schema(), table).map(|()| Schema::clone(table)),
            // Another file of the glob may have NULLs where the first has none.
            None => Ok(Schema::new(
                footer
                    .schema()
                    .fields()
                    .iter()
                    .map(|field| field.as_ref().clone().with_nullable(true))
                    .collect::<Vec<_>>(),
            )),
        }
    }

    /// Row groups come in the caller's order, so that a Top-N finds its rows first and rules out the rest.
    async fn plan(&self, cx: &Context<ReadArgs>) -> Result<Vec<RowGroup>> {
        let (mut pieces, mut first) = (Vec::new(), None);
        for path in self.0.data_dir()?.glob(&cx.args().path)? {
            let (_, file, footer) = self.open(cx.args(), &path)?;
            let columns = footer.schema().fields();
            let (first_path, first_columns) = first.get_or_insert_with(|| (path.clone(), columns.clone()));
            if !are_same_columns(columns, first_columns) {
                return Err(Error::invalid(format!(
                    "{path:?} does not have the same columns as {first_path:?}"
                )));
            }
            for index in 0..footer.metadata().num_row_groups() {
                let best = cx.order_by().and_then(|order| pruning::best_value(order, &footer, index));
                pieces.push((best, RowGroup { file: file.clone(), index, rows_read: 0, reader: None }));
            }
        }
        if let Some(order) = cx.order_by() {
            pieces.sort_by(|(a, _), (b, _)| pruning::compare(order, a, b));
        }
        Ok(pieces.into_iter().map(|(_, piece)| piece).collect())
    }

    async fn next(&self, cx: &Context<ReadArgs>, piece: &mut RowGroup) -> Result<Option<Output>> {
        let reader = match &mut piece.reader {
            Some(reader) => reader,
            None => piece.reader.insert(self.reader(cx, piece)?),
        };
        // A COPY casts the file's values, so their statistics say nothing of its output.
        if cx.copy().is_err() && pruning::rules_out(cx.filters(), &reader.footer, piece.index) {
            return Ok(None);
        }
        let Some(batch) =
            reader.batches.next().transpose().map_err(|error| damaged(&piece.file.path, error))?
        else {
            return Ok(None);
        };
        if piece.rows_read == 0 {
            cx.log(Level::Debug, format!("reading row group {} of {:?}", piece.index, piece.file.path));
        }
        piece.rows_read += batch.num_rows();
        let columns = reader.schema.fields().iter().enumerate().map(|(at, wanted)| match cx.copy() {
            Ok(_) => copied(batch.schema_ref().field(at), batch.column(at), wanted),
            Err(_) => Ok(batch.column(at).clone()),
        });
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(Some(
            RecordBatch::try_new_with_options(
                reader.schema.clone(),
                columns.collect::<Result<_, _>>()?,
                &rows,
            )?
            .into(),
        ))
    }
}

impl Read {
    fn open(&self, args: &ReadArgs, path: &Path) -> Result<(File, Version, ArrowReaderMetadata)> {
        let file = self.0.data_dir()?.open(path)?;
        let facts = file.metadata()?;
        let version = Version { path: path.to_owned(), bytes: facts.len(), modified: facts.modified()? };
        let mut last = args.footer.lock().unwrap_or_else(PoisonError::into_inner);
        let footer = match last.as_ref().filter(|(known, _)| *known == version) {
            Some((_, footer)) => footer.clone(),
            None => footer::load(&file).map_err(|error| damaged(path, error))?,
        };
        *last = Some((version.clone(), footer.clone()));
        Ok((file, version, footer))
    }

    /// No page is read until the first batch is asked for.
    fn reader(&self, cx: &Context<ReadArgs>, piece: &RowGroup) -> Result<Reader> {
        let (file, version, footer) = self.open(cx.args(), &piece.file.path)?;
        let (found, output) = (footer.schema().fields(), cx.output_schema());
        let is_as_bound = match cx.copy() {
            Ok(_) => check_copy(footer.schema(), output).is_ok(),
            Err(_) => are_same_columns(found, output.fields()),
        };
        if version != piece.file || !is_as_bound {
            return Err(Error::new(
                ErrorKind::FailedPrecondition,
                "file_changed",
                format!("{:?} changed during the scan", version.path),
            ));
        }
        let needed: Vec<_> = (0..found.len()).filter(|&index| cx.needs_column(index)).collect();
        if let Some(&column) = needed.iter().find(|&&column| footer::loses_months(&footer, column)) {
            let name = found[column].name();
            return Err(Error::invalid(format!(
                "column `{name}` holds intervals, which cannot be read; select the other columns"
            )));
        }
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer.clone())
            .with_row_groups(vec![piece.index])
            .with_projection(ProjectionMask::roots(footer.parquet_schema(), needed.clone()))
            .with_batch_size(cx.args().batch_size)
            .with_offset(piece.rows_read)
            .build()
            .map_err(|error| damaged(&version.path, error))?;
        Ok(Reader { batches, footer, schema: Arc::new(output.project(&needed)?) })
    }
}

fn are_same_columns(a: &Fields, b: &Fields) -> bool {
    a.len() == b.len()
        && a.iter()
            .zip(b)
            .all(|(a, b)| (a.name(), a.data_type()) == (b.name(), b.data_type()) && means_the_same(a, b))
}

/// A file's column as a table's, if [`check_copy`] let it pass.
fn copied(found: &Field, column: &ArrayRef, wanted: &Field) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    if found.data_type().equals_datatype(wanted.data_type()) && means_the_same(found, wanted) {
        return Ok(cast_with_options(column, wanted.data_type(), &strict)?);
    }
    let (_, native) = to_native(found, column)?;
    from_native(wanted, &cast_with_options(&native, native_field(wanted)?.data_type(), &strict)?)
}

/// Columns go by position. A cast that can round is left to the user, who can write it in a query.
fn check_copy(file: &Schema, table: &Schema) -> Result<()> {
    if file.fields().len() != table.fields().len() {
        return Err(Error::invalid(format!(
            "the file has {} columns, and the table {}",
            file.fields().len(),
            table.fields().len()
        )));
    }
    for (found, wanted) in file.fields().iter().zip(table.fields()) {
        let (native_found, native_wanted) = (native_field(found)?, native_field(wanted)?);
        let (from, to) = (native_found.data_type(), native_wanted.data_type());
        if !casts_exactly(from, to)
            || !can_cast_types(from, to)
            || !means_the_same(&native_found, &native_wanted)
        {
            let (from, to) = (type_name(found), type_name(wanted));
            return Err(Error::invalid(format!(
                "column `{}` of the file is {from}, and the table's is {to}; use INSERT with read_parquet",
                found.name()
            )));
        }
    }
    Ok(())
}

/// Whether a cast keeps each value, or else fails.
fn casts_exactly(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Dictionary(_, from), to) => casts_exactly(from, to),
        (from, Dictionary(_, to)) => casts_exactly(from, to),
        (List(from) | LargeList(from), List(to) | LargeList(to)) => {
            casts_exactly(from.data_type(), to.data_type())
        }
        (Timestamp(from, from_zone), Timestamp(to, to_zone)) => {
            from <= to && from_zone.is_some() == to_zone.is_some()
        }
        (Decimal128(_, from), Decimal128(_, to)) => from <= to,
        (Float32, Float64) | (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => true,
        _ => {
            from.equals_datatype(to)
                || (from.is_integer() && to.is_integer())
                || (from.is_string() && to.is_string())
        }
    }
}

fn damaged(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{path:?} cannot be read as Parquet: {error}"))
}
