//! `--field`: columns that are picked out of each row's JSON.
//!
//! They get their types as those of a JSON file do, from all their values. So the rows wait in temporary files until the
//! last has come.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, Write};
use std::str::FromStr;
use std::sync::Arc;

use anabranch_files::input::{InputOptions, Notes, Table};
use anabranch_files::json::{parse_json, point};
use anabranch_values::{assemble, cast_strictly, values_of};
use anyhow::{Context, ensure};
use arrow::array::{Array, AsArray, RecordBatch, StringArray, new_empty_array};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use tempfile::NamedTempFile;

use super::progress::Progress;
use super::signature::find_all;
use crate::cli::terminal::counted;

/// The output columns that may have the JSON.
const SOURCES: [&str; 3] = ["body", "item", "result"];

/// `NAME=POINTER`, or `NAME:TYPE=POINTER`.
#[derive(Clone)]
pub(super) struct Pick {
    name: String,
    wanted: Option<String>,
    pointer: String,
}

impl FromStr for Pick {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text
            .split_once('=')
            .filter(|(name, it)| !name.is_empty() && (it.is_empty() || it.starts_with('/')));
        let (name, pointer) =
            parts.ok_or("expected NAME=POINTER or NAME:TYPE=POINTER, such as city=/address/city")?;
        let (name, wanted) =
            name.rsplit_once(':').map_or((name, None), |(name, wanted)| (name, Some(wanted.to_owned())));
        InputOptions::default().for_json(wanted.iter().map(|wanted| (name, wanted.as_str())))?;
        Ok(Self { name: name.to_owned(), wanted, pointer: pointer.to_owned() })
    }
}

/// The fields of a run, and how the values in its files are spelled.
#[derive(Clone, Copy)]
pub(super) struct Picks<'a>(pub &'a [Pick], pub &'a InputOptions);

pub(super) struct Fields {
    picks: Vec<Pick>,
    options: InputOptions,
    /// The places of the JSON and of `error` in the function's output.
    source: usize,
    error: Option<usize>,
    /// The columns to write, among the rows' and then the picked ones.
    wanted: Vec<usize>,
    /// The rows' own, of those.
    kept: Vec<usize>,
    rows_schema: SchemaRef,
    rows: StreamWriter<BufWriter<File>>,
    values: BufWriter<NamedTempFile>,
    is_found: Vec<bool>,
    /// How many rows had JSON, and how many something else.
    read: u64,
    unreadable: u64,
}

impl Fields {
    /// `answered` is the function's output, and `rows` that with any kept columns.
    pub(super) fn new(
        Picks(picks, options): Picks<'_>,
        answered: &Schema,
        rows: &SchemaRef,
        columns: &[String],
    ) -> anyhow::Result<Self> {
        let text = |name| {
            answered.index_of(name).ok().filter(|&at| values_of(answered.field(at).data_type()).is_string())
        };
        let source = SOURCES
            .into_iter()
            .find_map(text)
            .context("--field needs an output column of text named body, item or result")?;
        let mut all = rows.fields().to_vec();
        for Pick { name, .. } in picks {
            ensure!(
                all.iter().all(|field| field.name() != name),
                "--field {name:?} is the name of another column"
            );
            all.push(Arc::new(Field::new(name, DataType::Null, true)));
        }
        let wanted =
            if columns.is_empty() { (0..all.len()).collect() } else { find_all(&Schema::new(all), columns)? };
        let kept = Vec::from_iter(wanted.iter().copied().filter(|&at| at < rows.fields().len()));
        let types = picks.iter().filter_map(|pick| Some((pick.name.as_str(), pick.wanted.as_deref()?)));
        Ok(Self {
            options: options.for_json(types).map_err(anyhow::Error::msg)?,
            picks: picks.to_vec(),
            source,
            error: text("error").filter(|&at| *answered.field(at).data_type() == DataType::Utf8),
            rows: StreamWriter::try_new_buffered(tempfile::tempfile()?, &rows.project(&kept)?)?,
            rows_schema: rows.clone(),
            values: BufWriter::new(NamedTempFile::with_prefix("fields-")?),
            is_found: vec![false; picks.len()],
            read: 0,
            unreadable: 0,
            wanted,
            kept,
        })
    }

    /// Picks from a batch of the function's output. It comes back with an `error` where a row has no JSON.
    pub(super) fn pick(&mut self, answered: RecordBatch) -> anyhow::Result<RecordBatch> {
        let texts = cast_strictly(answered.column(self.source), &DataType::LargeUtf8)?;
        let errors = self.error.map(|at| answered.column(at).as_string::<i32>());
        let mut faults = Vec::new();
        for (row, text) in texts.as_string::<i64>().iter().enumerate() {
            let error =
                errors.filter(|errors| errors.is_valid(row)).map(|errors| errors.value(row).to_owned());
            let json = text.filter(|text| error.is_none() && !text.is_empty()).map(parse_json).transpose();
            let fault = json.as_ref().err().map(|cause| format!("it is not JSON: {cause}"));
            if let (Some(fault), None) = (&fault, errors) {
                anyhow::bail!(
                    "--field cannot read a row's {}: {fault}",
                    answered.schema_ref().field(self.source).name()
                );
            }
            let json = json.ok().flatten();
            (self.read, self.unreadable) =
                (self.read + u64::from(json.is_some()), self.unreadable + u64::from(fault.is_some()));
            faults.push(error.or(fault));
            for (at, Pick { name, pointer, .. }) in self.picks.iter().enumerate() {
                let value = json.and_then(|json| point(json, pointer));
                self.is_found[at] |= value.is_some();
                // On one line, so that a line's number is its row's.
                let value = value.map_or("null", |value| value.get()).replace(['\r', '\n'], " ");
                write!(
                    self.values,
                    "{}{}:{value}",
                    if at == 0 { '{' } else { ',' },
                    serde_json::to_string(name)?
                )?;
            }
            self.values.write_all(b"}\n")?;
        }
        let (schema, mut columns, rows) = answered.into_parts();
        self.error
            .into_iter()
            .for_each(|at| columns[at] = Arc::new(StringArray::from(std::mem::take(&mut faults))));
        Ok(assemble(&schema, columns, rows)?)
    }

    /// Keeps the rows that were last picked from.
    pub(super) fn keep(&mut self, rows: &RecordBatch) -> anyhow::Result<()> {
        Ok(self.rows.write(&rows.project(&self.kept)?)?)
    }

    /// Gives `sink` all the rows with their fields, in at least one batch. It blocks.
    pub(super) fn finish(
        self,
        progress: &Progress,
        sink: &mut dyn FnMut(RecordBatch) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.tell(progress);
        let (values, mut rows) = (self.values.into_inner()?, self.rows.into_inner()?.into_inner()?);
        rows.rewind()?;
        let mut rows = StreamReader::try_new(BufReader::new(rows), None)?;
        let (mut unjoined, width) = (RecordBatch::new_empty(rows.schema()), self.rows_schema.fields().len());
        let mut join = |picked: RecordBatch| {
            let (mut parts, count) = (vec![unjoined.clone()], picked.num_rows());
            let mut missing = count.saturating_sub(unjoined.num_rows());
            while missing > 0 {
                parts.push(rows.next().context("a temporary file was cut short")??);
                missing = missing.saturating_sub(parts[parts.len() - 1].num_rows());
            }
            let all = concat_batches(unjoined.schema_ref(), &parts)?;
            unjoined = all.slice(count, all.num_rows() - count);
            let (own, mut places) = (all.slice(0, count), 0..);
            let columns = self.wanted.iter().map(|&at| match at.checked_sub(width) {
                Some(at) => (picked.schema_ref().fields()[at].clone(), picked.column(at).clone()),
                None => {
                    (self.rows_schema.fields()[at].clone(), own.column(places.next().unwrap_or(0)).clone())
                }
            });
            let (fields, columns): (Vec<_>, _) = columns.unzip();
            sink(assemble(&Arc::new(Schema::new(fields)), columns, count)?)
        };
        if values.as_file().metadata()?.len() == 0 {
            let none = self.picks.iter().map(|pick| (&pick.name, new_empty_array(&DataType::Utf8), true));
            return join(RecordBatch::try_from_iter_with_nullable(none)?);
        }
        let mut notes = Notes::default();
        let read = Table::open(&[values.path().into()], &self.options, &Arc::default(), &mut notes)
            .and_then(|table| table.read(&Vec::from_iter(0..self.picks.len()), &mut join));
        // The messages are those for a file, whose lines are the rows here.
        let reworded =
            |text: &str| text.replace(&format!("{}: ", values.path().display()), "").replace("line ", "row ");
        notes.lines().for_each(|note| progress.note(&reworded(&note)));
        let advice = "--field NAME:text=POINTER takes any value";
        read.map_err(|error| {
            anyhow::anyhow!("cannot type the fields: {}; {advice}", reworded(&error.root_cause().to_string()))
        })
    }

    fn tell(&self, progress: &Progress) {
        for (Pick { name, pointer, .. }, _) in
            self.picks.iter().zip(&self.is_found).filter(|(_, found)| !**found && self.read > 0)
        {
            progress.note(&format!("no row has anything at {pointer}, so `{name}` is all NULL"));
        }
        if self.unreadable > 0 {
            progress
                .note(&format!("{} had no JSON to pick from; see `error`", counted(self.unreadable, "row")));
        }
    }
}
