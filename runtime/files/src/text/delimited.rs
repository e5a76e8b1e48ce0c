//! CSV and its relatives.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Fields, Schema};
use indexmap::IndexMap;

use super::column::{Column, misfit};
use super::evidence::{Conventions, Evidence};
use super::file::TextFile;
use super::layout::{Layout, is_value};
use super::record::Record;
use super::{MAX_COLUMNS, SecondPass, SetAside, Survey, quote};
use crate::dataset::check_same_names;
use crate::options::{InputOptions, Type};
use crate::{BATCH_ROWS, Sink, batch_bytes};

/// What the cells of all the files show.
pub(super) struct Cells<'a> {
    options: &'a InputOptions,
    /// With whether any header names the column.
    columns: IndexMap<String, (Evidence, bool)>,
    delimiters: Vec<u8>,
    first: (PathBuf, Option<Vec<String>>),
}

impl<'a> Cells<'a> {
    pub(super) fn new(options: &'a InputOptions, first: &Path) -> Self {
        Self { options, columns: IndexMap::new(), delimiters: Vec::new(), first: (first.to_owned(), None) }
    }
}

impl Survey for Cells<'_> {
    fn see(&mut self, file: &TextFile, suffix: &str, notes: &mut Vec<String>) -> Result<()> {
        let (options, layout) = (self.options, Layout::find(file, self.options, notes)?);
        let (names, mut places) = (layout.unique_names(), Vec::new());
        let named =
            layout.names.iter().rposition(|name| !name.is_empty()).map_or(names.len(), |last| last + 1);
        if !options.union_by_name {
            let first_names = self.first.1.get_or_insert_with(|| names[..named].to_vec());
            check_same_names(&names[..named], first_names, &self.first.0)?;
        }
        for (name, written) in names.iter().zip(&layout.names) {
            let entry = self.columns.entry(name.clone());
            places.push(entry.index());
            entry.or_insert_with(|| (Evidence::new(name, options), false)).1 |= !written.is_empty();
        }
        ensure!(self.columns.len() <= MAX_COLUMNS, "with it there are more than {MAX_COLUMNS} columns");
        self.delimiters.extend(Some(layout.dialect.delimiter).filter(|it| !self.delimiters.contains(it)));

        let (mut totals, mut doubt) = (None, None);
        let blank = each_row(file, &layout, options, &mut |_, _, _| Ok(()), |record| {
            for (&place, cell) in places.iter().zip(record.cells()) {
                if !cell.is_empty() && !options.is_null(cell) {
                    self.columns[place].0.see_cell(cell, (record.line, suffix));
                }
            }
            totals = is_totals(record).then_some(record.line);
            doubt = doubt.or(record.doubt.filter(|_| options.quotes.is_none()).map(|it| (record.line, it)));
            Ok(())
        })?;
        notes.extend(doubt.map(|(line, doubt)| format!("line {line} has {doubt}, or else --quotes doubled")));
        notes.extend(blank.map(|line| {
            format!(
                "line {line} has no values, and all such rows are skipped; --keep-empty reads them as NULLs"
            )
        }));
        if let (Some(line), None) = (totals, options.skip_footer) {
            bail!(
                "line {line} looks like totals: pass --skip-footer 1 to leave it out, or --skip-footer 0 if it is data"
            );
        }
        Ok(())
    }

    fn names(&self) -> Vec<String> {
        self.columns.keys().cloned().collect()
    }

    fn finish(mut self: Box<Self>, notes: &mut Vec<String>) -> Result<(Fields, SecondPass)> {
        // A delimiter at the end of every line makes no column.
        while self.columns.len() > 1
            && self.columns.last().is_some_and(|(_, (seen, named))| !named && seen.is_empty())
        {
            self.columns.pop();
        }
        let conventions =
            Conventions::new(self.columns.values().map(|it| &it.0), self.delimiters, self.options);
        let mut columns = IndexMap::new();
        for (name, (evidence, _)) in &self.columns {
            columns.insert(name.clone(), Column::new(name, evidence.decide(name, &conventions, notes)?));
        }
        let fields: Fields =
            columns.iter().map(|(name, it)| Field::new(name, it.data_type(), true)).collect();
        let (schema, options) = (Arc::new(Schema::new(fields.clone())), self.options.clone());
        Ok((
            fields,
            Box::new(move |file, set_aside, sink| {
                read(file, &options, &schema, &mut columns, set_aside, sink)
            }),
        ))
    }
}

fn read(
    file: &TextFile,
    options: &InputOptions,
    schema: &Arc<Schema>,
    columns: &mut IndexMap<String, Column>,
    set_aside: SetAside<'_>,
    sink: Sink<'_>,
) -> Result<()> {
    let layout = Layout::find(file, options, &mut Vec::new())?;
    let places: Vec<_> = layout.unique_names().iter().map(|name| columns.get_index_of(name)).collect();
    let (mut rows, mut bytes) = (0, 0);
    let mut flush = |columns: &mut IndexMap<_, Column>, rows| {
        let arrays = columns.values_mut().map(|column| column.finish(rows)).collect::<Result<_>>()?;
        if rows == 0 { Ok(()) } else { sink(RecordBatch::try_new(schema.clone(), arrays)?) }
    };
    each_row(file, &layout, options, set_aside, |record| {
        for (at, (place, cell)) in places.iter().zip(record.cells()).enumerate() {
            // In a single column, NULL is written in quotes too.
            let is_text =
                || options.keep_empty && places.len() > 1 && record.quoted.binary_search(&at).is_ok();
            if let Some(place) = place.filter(|_| (!cell.is_empty() || is_text()) && !options.is_null(cell)) {
                columns[place].push(rows, cell, record.line)?;
            }
        }
        (rows, bytes) = (rows + 1, bytes + record.bytes() + 8 * columns.len());
        if rows == BATCH_ROWS || bytes >= batch_bytes(columns.len()) {
            flush(columns, rows)?;
            (rows, bytes) = (0, 0);
        }
        Ok(())
    })?;
    flush(columns, rows)
}

/// Visits the rows between the header and the footer. Gives the first skipped line that could be a row of NULLs.
fn each_row(
    file: &TextFile,
    layout: &Layout,
    options: &InputOptions,
    set_aside: SetAside<'_>,
    mut visit: impl FnMut(&Record) -> Result<()>,
) -> Result<Option<u64>> {
    let (mut text, mut record, mut blank) = (layout.rows(file)?, Record::default(), None);
    // The rows that are the footer if no more follow.
    let (mut held, footer_rows) = (VecDeque::new(), options.skip_footer.unwrap_or(0).into());
    let typed = Vec::from_iter(
        layout.unique_names().into_iter().map(|name| options.type_of(&name).map(|it| (name, it))),
    );
    while record.read(&mut text, layout.dialect, options.sets_aside)? {
        let is_as_wide = record.width() == layout.names.len();
        if record.is_blank() && !(is_as_wide && options.keep_empty) {
            blank = blank.or(is_as_wide.then_some(record.line));
        } else if held.len() < footer_rows {
            held.push_back(std::mem::take(&mut record));
        } else {
            if let Some(oldest) = held.pop_front() {
                held.push_back(std::mem::replace(&mut record, oldest));
            }
            if let Some(fault) = options.sets_aside.then(|| fault(&record, &typed, options)).flatten() {
                set_aside(record.line, fault, &record.written)?;
                continue;
            }
            check_width(&record, layout)?;
            visit(&record)?;
        }
    }
    Ok(blank)
}

/// Why a row is set aside. `typed` has an entry for each column.
fn fault(record: &Record, typed: &[Option<(String, Type)>], options: &InputOptions) -> Option<String> {
    let (width, wanted) = (record.width(), typed.len());
    // A stray quote may have made one row of several good ones.
    if width != wanted && record.written.trim_end().contains(['\r', '\n']) {
        return None;
    }
    let miscounted = (width != wanted).then(|| format!("its number of cells is {width}, and not {wanted}"));
    let mut cells = typed.iter().zip(record.cells()).filter(|(_, cell)| !options.is_null(cell));
    let misfit = || {
        cells.find_map(|(typed, cell)| typed.as_ref().and_then(|(name, wanted)| misfit(name, *wanted, cell)))
    };
    record.fault.clone().or(miscounted).or_else(misfit)
}

fn check_width(record: &Record, layout: &Layout) -> Result<()> {
    if record.width() != layout.names.len() {
        let delimiter = char::from(layout.dialect.delimiter);
        bail!(
            "line {} has {} {} where line {} has {}: {}. Cells are split at {delimiter:?} unless they are in \
             quotes; --delimiter and --quotes change that, and --skip-rows and --skip-footer skip what is above and \
             below the table",
            record.line,
            record.width(),
            if record.width() == 1 { "cell" } else { "cells" },
            layout.line,
            layout.names.len(),
            quote(&record.cells().collect::<Vec<_>>().join(&delimiter.to_string())),
        );
    }
    Ok(())
}

fn is_totals(record: &Record) -> bool {
    let first = record.cells().find(|cell| !cell.is_empty()).unwrap_or_default();
    let first = first.strip_suffix(':').unwrap_or(first);
    let labels = ["total", "totals", "grand total", "sum"];
    labels.iter().any(|label| first.eq_ignore_ascii_case(label)) && record.cells().any(is_value)
}
