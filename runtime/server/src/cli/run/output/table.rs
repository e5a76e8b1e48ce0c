//! A table for people to read: the first rows, and how many more there were.

use std::sync::Arc;

use anabranch_files::Result;
use anabranch_files::output::{Cells, Encoder, plain_columns};
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use arrow::util::pretty::pretty_format_batches;
use indicatif::HumanCount;

use crate::cli::terminal::printable;

const MAX_CELL_CHARACTERS: usize = 80;

pub(super) struct Table {
    /// Each has its title, and the cells to show.
    columns: Vec<(String, Vec<String>)>,
    room: usize,
    left_out: u64,
}

impl Table {
    pub(super) fn new(schema: &Schema, max_rows: usize) -> Self {
        let columns = schema.fields().iter().map(|field| (cell(field.name()), Vec::new())).collect();
        Self { columns, room: max_rows, left_out: 0 }
    }
}

impl Encoder for Table {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let shown = batch.num_rows().min(self.room);
        self.room -= shown;
        self.left_out += (batch.num_rows() - shown) as u64;
        for ((_, column), values) in self.columns.iter_mut().zip(&plain_columns(&batch.slice(0, shown))?) {
            let mut cells = Cells::new(values)?;
            for row in 0..shown {
                column.push(cell(cells.get(row)?.unwrap_or("NULL")));
            }
        }
        Ok(Vec::new())
    }

    fn end(&mut self) -> Result<Vec<u8>> {
        if self.columns.is_empty() {
            return Ok(Vec::new());
        }
        let array = |cells: Vec<String>| Arc::new(StringArray::from(cells)) as ArrayRef;
        let texts =
            RecordBatch::try_from_iter(self.columns.drain(..).map(|(title, cells)| (title, array(cells))))?;
        let mut table = format!("{}\n", pretty_format_batches(&[texts])?);
        if self.left_out > 0 {
            let (count, noun) = (HumanCount(self.left_out), if self.left_out == 1 { "row" } else { "rows" });
            table += &format!("{count} more {noun} left out; see --max-rows, --format and --output\n");
        }
        Ok(table.into_bytes())
    }
}

fn cell(text: &str) -> String {
    match text.char_indices().nth(MAX_CELL_CHARACTERS) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}
