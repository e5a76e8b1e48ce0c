//! Writes the rows of a run.

mod destination;
mod table;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_files::output::{
    ArrowFile, ArrowStream, Delimited, Encoder, Escape, Ndjson, ParquetEncoder, ParquetOptions,
};
use anyhow::{Context, bail};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use clap::{Args, ValueEnum};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

pub(super) use self::destination::Destination;
use self::table::Table;
use super::progress::Progress;
use crate::cli::terminal::printable;

#[derive(Args, Clone)]
pub(super) struct OutputOptions {
    /// The file or s3:// URL to write. It appears whole or not at all [default: stdout]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// [default: what the output's name says, or else `table` on a terminal and `csv` elsewhere]
    #[arg(long, short)]
    format: Option<Format>,

    /// How many rows a table shows
    #[arg(long, value_name = "N", default_value = "50")]
    max_rows: usize,

    /// Puts ' before text that a spreadsheet would take for a formula, in CSV and TSV
    #[arg(long)]
    spreadsheet_safe: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Csv,
    Tsv,
    Ndjson,
    Parquet,
    Arrow,
}

impl OutputOptions {
    /// Unless it is stdout.
    pub(super) fn path(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }

    /// For a second file, whose name says its format.
    pub(super) fn for_another(&self, path: &Path) -> Self {
        let other = Self { output: Some(path.to_owned()), format: None, ..self.clone() };
        let is_delimited = matches!(other.format(false), Format::Csv | Format::Tsv);
        Self { spreadsheet_safe: self.spreadsheet_safe && is_delimited, ..other }
    }

    fn extension(&self) -> Option<String> {
        Some(self.output.as_deref().and_then(Path::extension)?.to_str()?.to_ascii_lowercase())
    }

    /// CSV under such a name would pass for a damaged file.
    fn check_name(&self) -> anyhow::Result<()> {
        match self.extension().filter(|_| self.format.is_none()).as_deref() {
            Some(name @ ("xlsx" | "xls" | "ods" | "gz" | "zst" | "bz2" | "xz" | "zip")) => bail!(
                "a .{name} file cannot be written; end --output in .csv, .tsv, .ndjson, .parquet or .arrow"
            ),
            _ => Ok(()),
        }
    }

    fn format(&self, is_terminal: bool) -> Format {
        self.format.unwrap_or_else(|| match self.extension().as_deref() {
            Some("csv") => Format::Csv,
            Some("tsv" | "tab") => Format::Tsv,
            Some("ndjson" | "jsonl" | "json") => Format::Ndjson,
            Some("parquet") => Format::Parquet,
            Some("arrow" | "arrows" | "feather" | "ipc") => Format::Arrow,
            _ if is_terminal => Format::Table,
            _ => Format::Csv,
        })
    }

    fn encoder(&self, schema: &SchemaRef, is_terminal: bool) -> anyhow::Result<Box<dyn Encoder>> {
        let escape: Escape = is_terminal.then_some(printable);
        let delimited = |separator| Delimited::new(schema, separator, self.spreadsheet_safe, escape);
        let is_arrow_file = matches!(self.extension().as_deref(), Some("arrow" | "feather"));
        Ok(match self.format(is_terminal) {
            Format::Table => Box::new(Table::new(schema, self.max_rows)),
            Format::Csv => Box::new(delimited(',')),
            Format::Tsv => Box::new(delimited('\t')),
            Format::Ndjson => Box::new(Ndjson(escape)),
            Format::Parquet => Box::new(ParquetEncoder::new(schema, ParquetOptions::default())?),
            Format::Arrow if is_arrow_file => Box::new(ArrowFile::new(schema)?),
            Format::Arrow => Box::new(ArrowStream::new(schema)?),
        })
    }
}

/// The reader of a pipe has seen enough, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("the output's reader has left")]
pub(super) struct ReaderLeft;

/// Dropping it before [`finish`](Self::finish) leaves no file.
pub(super) struct Output {
    destination: Destination,
    encoder: Arc<Mutex<Box<dyn Encoder>>>,
    progress: Progress,
}

impl Output {
    pub(super) fn start(
        destination: Destination,
        schema: &SchemaRef,
        progress: &Progress,
    ) -> anyhow::Result<Self> {
        let encoder = destination.options.encoder(schema, destination.is_terminal);
        let encoder = encoder.with_context(|| destination.cannot_write())?;
        Ok(Self { destination, encoder: Arc::new(Mutex::new(encoder)), progress: progress.clone() })
    }

    pub(super) async fn write(&self, batch: RecordBatch) -> anyhow::Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.destination.shows_rows {
            self.progress.clear();
        }
        self.progress.wrote(batch.num_rows());
        self.put(move |encoder| encoder.encode(&batch)).await
    }

    pub(super) async fn finish(self) -> anyhow::Result<()> {
        self.put(|encoder| encoder.end()).await?;
        let failure = self.destination.cannot_write();
        self.destination.publish().await.context(failure)
    }

    async fn put(
        &self,
        encode: impl FnOnce(&mut dyn Encoder) -> anabranch_files::Result<Vec<u8>> + Send + 'static,
    ) -> anyhow::Result<()> {
        let mut encoder = self.encoder.clone().lock_owned().await;
        let mut file = self.destination.file.clone().lock_owned().await;
        let written =
            spawn_blocking(move || encode(&mut **encoder).map(|bytes| file.write_all(&bytes))).await?;
        match written.with_context(|| self.destination.cannot_write())? {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
            written => written.with_context(|| self.destination.cannot_write()),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, StringArray};

    use super::*;

    #[test]
    fn no_text_format_lets_a_control_character_reach_a_terminal() {
        let nasty = "a\x1b[2J\r\x07\u{9b}\u{202e}\u{200f}b";
        let column: ArrayRef = Arc::new(StringArray::from(vec![nasty]));
        let batch = RecordBatch::try_from_iter([(nasty, column)]).unwrap();
        for format in [Format::Table, Format::Csv, Format::Tsv, Format::Ndjson] {
            let options =
                OutputOptions { output: None, format: Some(format), max_rows: 5, spreadsheet_safe: false };
            let mut encoder = options.encoder(batch.schema_ref(), true).unwrap();
            let text = String::from_utf8([encoder.encode(&batch).unwrap(), encoder.end().unwrap()].concat())
                .unwrap();
            assert!(text.chars().all(|it| it == '\n' || it == ' ' || it.is_ascii_graphic()), "{text:?}");
            assert_eq!(text.matches(r"\u009b\u202e\u200fb").count(), 2, "{text}");
        }
    }
}
