//! `run`'s input: paths, folders, globs and stdin as one table, in bounded memory.

mod columnar;
mod sources;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, ensure};
use arrow::datatypes::{Schema, SchemaRef, TimeUnit};

use self::sources::Sources;
use crate::dataset::{Columns, Dataset};
use crate::ipc::ArrowReader;
use crate::options::Format;
pub use crate::options::InputOptions;
pub use crate::source::Notes;
use crate::source::Source;
pub use crate::text::{Reject, UnknownColumn};
use crate::{Sink, text};

/// An input whose columns are known.
pub struct Table {
    /// Its columns.
    pub schema: SchemaRef,
    /// What the progress counter will reach.
    pub total_bytes: Option<u64>,
    dataset: Dataset,
    rows: Rows,
}

enum Rows {
    /// An Arrow stream from a pipe, which is read as it comes.
    Piped(PathBuf, Box<ArrowReader>),
    Columnar(Vec<Source>, Format, TimeUnit),
    Text(text::Reader),
}

impl Table {
    /// Opens the paths, or stdin for none and for `-`. That takes a pass over all text, and each file's footer.
    ///
    /// `progress` follows each pass through the bytes.
    pub fn open(
        paths: &[PathBuf],
        options: &InputOptions,
        progress: &Arc<AtomicU64>,
        notes: &mut Notes,
    ) -> Result<Self> {
        let sources = match sources::find(paths, options, progress)? {
            Sources::Files(sources) => sources,
            Sources::Piped(name, reader) => {
                check_untyped(options)?;
                let (schema, columns) =
                    (reader.schema.clone(), Columns::only(&name, reader.schema.fields().clone().into()));
                let dataset = Dataset::new(columns, std::iter::empty())?;
                return Ok(Self { schema, total_bytes: None, dataset, rows: Rows::Piped(name, reader) });
            }
        };
        let total_bytes = Some(sources.iter().map(Source::size).sum());
        let keyed = sources.iter().filter(|_| options.hive_partitioning).map(|source| source.name.clone());
        let keyed: Vec<_> = keyed.collect();
        let (columns, metadata, rows) = match first_format(&sources, options)? {
            Some(format) => {
                check_untyped(options)?;
                let (columns, metadata, unit) = columnar::survey(&sources, format, options)?;
                (columns, metadata, Rows::Columnar(sources, format, unit))
            }
            None => {
                let name = sources[0].name.clone();
                let reader = text::Reader::survey(sources, options, notes)?;
                (Columns::only(&name, reader.fields.clone().into()), Default::default(), Rows::Text(reader))
            }
        };
        let dataset = Dataset::new(columns, keyed.iter().map(PathBuf::as_path))?;
        for (name, _) in &options.types {
            let is_key = dataset.schema().index_of(name).is_ok_and(|column| dataset.is_key(column));
            ensure!(!is_key, "cannot use --type: `{name}` is a Hive key, which has its type from the paths");
        }
        let schema = Arc::new(Schema::new_with_metadata(dataset.schema().fields().clone(), metadata));
        Ok(Self { schema, total_bytes, dataset, rows })
    }

    /// Hands these columns of each row to `sink`, in the order of the files.
    pub fn read(self, wanted: &[usize], sink: Sink<'_>) -> Result<()> {
        self.read_setting_aside(
            wanted,
            &mut |_| anyhow::bail!("a line was to be set aside, and nothing takes it"),
            sink,
        )
    }

    /// The same, with the lines that [are set aside](InputOptions::setting_aside) going to `rejects`, a few at a time.
    pub fn read_setting_aside(
        self,
        wanted: &[usize],
        rejects: &mut dyn FnMut(&[Reject]) -> Result<()>,
        sink: Sink<'_>,
    ) -> Result<()> {
        let Self { dataset, rows, .. } = self;
        match rows {
            Rows::Piped(name, reader) => {
                let mut project = |batch: arrow::array::RecordBatch| sink(batch.project(wanted)?);
                reader
                    .read(usize::MAX, drop, &mut project)
                    .with_context(|| format!("cannot read {}", name.display()))
            }
            Rows::Columnar(sources, format, unit) => sources.iter().try_for_each(|source| {
                columnar::read(source, format, unit, &dataset, wanted, sink)
                    .with_context(|| source.cannot_read())
            }),
            Rows::Text(reader) => reader.read(&dataset, wanted, rejects, sink),
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("schema", &self.schema).finish_non_exhaustive()
    }
}

fn check_untyped(options: &InputOptions) -> Result<()> {
    ensure!(options.types.is_empty(), "--type is for text: Parquet and Arrow files have their own types");
    Ok(())
}

/// Parquet or Arrow, if that is the format of the first file that has any bytes.
fn first_format(sources: &[Source], options: &InputOptions) -> Result<Option<Format>> {
    let first = sources.iter().find(|source| source.size() > 0).unwrap_or(&sources[0]);
    first
        .open()
        .and_then(|contents| first.columnar_format(&contents, options))
        .with_context(|| first.cannot_read())
}
