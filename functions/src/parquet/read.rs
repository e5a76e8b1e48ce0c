//! `read_parquet`: a row group is a piece, and one that the filters rule out is never read.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anabranch_core::arrow::array::RecordBatch;
use anabranch_core::arrow::datatypes::{Schema, TimeUnit};
use anabranch_core::{
    Args, Bind, Cardinality, Context, Error, Function, Level, Output, Reservation, Result, TableFunction,
};
use anabranch_files::dataset::{Columns, Dataset, Mapping};
use anabranch_files::parquet::{ParquetFile, RowGroup};
use anabranch_files::storage::{Entry, survey};
use anabranch_values::assemble;

use super::piece::{Piece, Pinned};
use super::{copy, pruning};
use crate::Access;

/// `read_parquet(path)`: the rows of a file, a folder or a glob.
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
    /// A file, a folder or a glob, within the data directory.
    path: String,
    /// The most rows in one batch.
    #[arg(default = 8192, ge = 1, le = 16_777_216)]
    batch_size: usize,
    /// Adds a column for each key of folders that are named `key=value`.
    #[arg(default = false)]
    hive_partitioning: bool,
    /// Matches the files' columns by name, with NULL where a file lacks one. Without it, all must have the same.
    #[arg(default = false)]
    union_by_name: bool,
    /// The unit of INT96 timestamps, as from Spark or Impala. A value that it cannot hold is an error.
    #[arg(default = "us", choices = ["us", "ns"])]
    int96_unit: String,
    #[arg(skip)]
    dataset: Option<Dataset>,
    /// Kept here and not in the piece, which a scan over HTTP writes down and reads back for every batch.
    #[arg(skip)]
    reading: Mutex<Option<Reading>>,
}

impl ReadArgs {
    fn dataset(&self) -> Result<&Dataset> {
        self.dataset.as_ref().ok_or_else(|| Error::failed("it was not bound"))
    }

    fn open(&self, entry: &Entry) -> Result<ParquetFile> {
        let unit = if self.int96_unit == "ns" { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        Ok(entry
            .open()
            .and_then(|file| ParquetFile::open(file, unit))
            .map_err(|error| error.of(&entry.path))?)
    }
}

/// The file that was read last. The next piece is most often of the same one.
struct Reading {
    /// Where `rows` goes on.
    piece: Piece,
    file: ParquetFile,
    rows: Option<Rows>,
}

struct Rows {
    batches: RowGroup,
    mapping: Mapping,
    /// The output's columns that it gives.
    columns: Vec<usize>,
    _memory: Reservation,
}

struct Read(Access);

impl TableFunction for Read {
    type Args = ReadArgs;
    type Piece = Piece;

    /// It opens one file, unless the columns depend on the others.
    async fn bind(&self, bind: &mut Bind<ReadArgs>) -> Result<Schema> {
        let (args, entries) = (bind.args(), self.find(bind.args())?);
        let (first, file) = (&entries[0].path, args.open(&entries[0])?);
        let mut columns = match entries.len() {
            1 => Columns::only(first, file.columns()).nullable(),
            _ => {
                Columns::first(first, file.columns(), args.union_by_name).map_err(|error| error.of(first))?
            }
        };
        for entries in entries[1..].chunks(if args.union_by_name { usize::MAX } else { 1 }) {
            if columns.is_settled() {
                break;
            }
            survey(
                entries,
                entries[0].is_remote(),
                |entry| args.open(entry),
                |entry, file| {
                    Ok(columns.add(&entry.path, &file.columns()).map_err(|error| error.of(&entry.path))?)
                },
            )?;
        }
        let keyed = entries.iter().filter(|_| args.hive_partitioning);
        let dataset = Dataset::new(columns, keyed.map(|entry| &*entry.path))?;
        let schema = match bind.copy().ok().and_then(|copy| copy.expected_schema.as_ref()) {
            Some(table) => copy::check_copy(dataset.schema(), table).map(|()| Schema::clone(table))?,
            None => Schema::clone(dataset.schema()),
        };
        let rows = file.footer().metadata().file_metadata().num_rows() as u64;
        bind.set_cardinality(match entries.len() {
            1 => Cardinality::exactly(rows),
            files => Cardinality::about(rows.saturating_mul(files as u64)),
        });
        bind.args_mut().dataset = Some(dataset);
        Ok(schema)
    }

    /// Row groups come in the caller's order, so that a Top-N finds its rows first and rules out the rest.
    async fn plan(&self, cx: &Context<ReadArgs>) -> Result<Vec<Piece>> {
        let (args, dataset, entries) = (cx.args(), cx.args().dataset()?, self.find(cx.args())?);
        let (is_remote, paths) = (entries[0].is_remote(), entries.iter().map(|entry| &*entry.path));
        let kept = may_match(cx, &paths.collect::<Vec<_>>())?;
        let entries: Vec<_> =
            entries.iter().zip(kept).filter_map(|(entry, kept)| kept.then_some(entry)).collect();
        let order = cx.order_by().and_then(|order| {
            let (column, field) = dataset.schema().column_with_name(&order.column)?;
            (!dataset.is_key(column)).then_some((order, field))
        });
        let mut pieces = Vec::new();
        survey(
            &entries,
            is_remote,
            |entry| args.open(entry),
            |entry, file| {
                dataset.check(&file.columns()).map_err(|error| error.of(&entry.path))?;
                for row_group in 0..file.footer().metadata().num_row_groups() {
                    let best = order.and_then(|(order, field)| {
                        pruning::best_value(order, field, file.footer(), row_group)
                    });
                    let file = Pinned { path: entry.path.clone(), version: entry.version.clone() };
                    pieces.push((best, Piece { file, row_group, rows_read: 0 }));
                }
                Ok(())
            },
        )?;
        if let Some((order, _)) = order {
            pieces.sort_by(|(a, _), (b, _)| pruning::compare(order, a, b));
        }
        Ok(pieces.into_iter().map(|(_, piece)| piece).collect())
    }

    async fn next(&self, cx: &Context<ReadArgs>, piece: &mut Piece) -> Result<Option<Output>> {
        if may_match(cx, &[&piece.file.path])? == [false] {
            return Ok(None);
        }
        let slot = || cx.args().reading.lock().unwrap_or_else(PoisonError::into_inner);
        let last = slot().take().filter(|last| last.piece.file == piece.file);
        let (file, mut rows) = match last {
            Some(last) => (last.file, last.rows.filter(|_| last.piece == *piece)),
            None => (self.reopen(cx, &piece.file)?, None),
        };
        let batch = next_batch(cx, &file, piece, &mut rows)?;
        if let Some(batch) = &batch {
            if piece.rows_read == 0 {
                cx.log(
                    Level::Debug,
                    format!("reading row group {} of {:?}", piece.row_group, piece.file.path),
                );
            }
            piece.rows_read += batch.num_rows();
        }
        *slot() = Some(Reading { piece: piece.clone(), file, rows: rows.filter(|_| batch.is_some()) });
        Ok(batch.map(Output::new))
    }
}

impl Read {
    fn find(&self, args: &ReadArgs) -> Result<Vec<Entry>> {
        Ok(self.0.data_dir()?.0.find(Path::new(&args.path)).map_err(|error| error.of(&args.path))?)
    }

    fn reopen(&self, cx: &Context<ReadArgs>, pinned: &Pinned) -> Result<ParquetFile> {
        let file =
            cx.args().open(&self.0.data_dir()?.0.entry(pinned.path.clone(), pinned.version.clone()))?;
        // It fitted when the scan was planned, so the file from which this substream has its columns is new.
        let fits = cx.args().dataset()?.check(&file.columns());
        fits.map_err(|_| anabranch_files::Error::changed().of(&cx.args().path))?;
        Ok(file)
    }
}

/// Whether the filters leave any rows of each file, by its Hive keys. A COPY casts values, and so is not pruned.
fn may_match(cx: &Context<ReadArgs>, paths: &[&Path]) -> Result<Vec<bool>> {
    if !cx.args().hive_partitioning || cx.filters().is_empty() || cx.copy().is_ok() {
        return Ok(vec![true; paths.len()]);
    }
    let keys = cx.args().dataset()?.keys(paths)?;
    let kept = cx.filters().could_keep(paths.len(), |column| keys.get(&column));
    Ok(kept.map_or_else(|| vec![true; paths.len()], |kept| kept.values().iter().collect()))
}

/// No page is read before the statistics have had their say.
fn next_batch(
    cx: &Context<ReadArgs>,
    file: &ParquetFile,
    piece: &Piece,
    rows: &mut Option<Rows>,
) -> Result<Option<RecordBatch>> {
    let (dataset, path) = (cx.args().dataset()?, &piece.file.path);
    if cx.copy().is_err() && pruning::rules_out(cx.filters(), dataset, file.footer(), piece.row_group) {
        return Ok(None);
    }
    let start = || {
        let columns: Vec<_> =
            (0..dataset.schema().fields().len()).filter(|&it| cx.needs_column(it)).collect();
        let mapping = dataset.mapping(path, file.schema().fields(), &columns)?;
        let batch_rows = cx.args().batch_size.min(mapping.most_rows);
        let batches =
            file.read(piece.row_group, &mapping.needed, piece.rows_read, batch_rows, cx.batch_bytes())?;
        Ok::<_, anabranch_files::Error>((batches, mapping, columns))
    };
    let Rows { batches, mapping, columns, .. } = match rows {
        Some(rows) => rows,
        None => {
            let (batches, mapping, columns) = start().map_err(|error| error.of(path))?;
            let _memory = cx.reserve(batches.memory()).map_err(|error| {
                let message =
                    format!("{path:?} takes a page of each column that is read, and {}", error.message());
                Error::new(error.kind(), error.reason(), message)
            })?;
            rows.insert(Rows { _memory, batches, mapping, columns })
        }
    };
    let batch = batches.next_batch().and_then(|batch| batch.map(|batch| mapping.apply(&batch)).transpose());
    let batch = batch.map_err(|error| error.of(path))?;
    batch.map(|batch| if cx.copy().is_ok() { copied(cx, &batch, columns) } else { Ok(batch) }).transpose()
}

fn copied(cx: &Context<ReadArgs>, batch: &RecordBatch, columns: &[usize]) -> Result<RecordBatch> {
    let table = Arc::new(cx.output_schema().project(columns)?);
    let found = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns =
        found.zip(table.fields()).map(|((found, column), wanted)| copy::copied(found, column, wanted));
    Ok(assemble(&table, columns.collect::<Result<_>>()?, batch.num_rows())?)
}
