//! CSV and TSV. Empty text is quoted and NULL is not, a difference that Arrow's own writer loses.

use std::borrow::Cow;
use std::mem::take;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::cells::{Cells, plain_columns};
use super::{Encoder, Escape};
use crate::Result;

/// CSV or TSV, with a header.
#[derive(Debug)]
pub struct Delimited {
    separator: char,
    spreadsheet_safe: bool,
    escape: Escape,
    is_one_column: bool,
    lines: String,
}

impl Delimited {
    /// `spreadsheet_safe` puts `'` before text that a spreadsheet would take for a formula.
    pub fn new(schema: &Schema, separator: char, spreadsheet_safe: bool, escape: Escape) -> Self {
        let is_one_column = schema.fields().len() == 1;
        let mut this = Self { separator, spreadsheet_safe, escape, is_one_column, lines: String::new() };
        for (index, field) in schema.fields().iter().enumerate() {
            this.push_text(field.name(), true);
            this.end_cell(index + 1 == schema.fields().len());
        }
        this
    }

    /// Readers tell the delimiter from the header, and from any row of a single column.
    fn push_text(&mut self, text: &str, tells_delimiter: bool) {
        let mut text = Cow::Borrowed(text);
        if self.spreadsheet_safe && is_formula(&text) {
            text = format!("'{text}").into();
        }
        if let Some(escape) = self.escape {
            text = escape(&text).into();
        }
        // A spreadsheet may split at any of these, and so find a formula in the middle of a cell.
        let could_split = (self.spreadsheet_safe || tells_delimiter) && text.contains([',', ';', '\t']);
        let could_split = could_split || (tells_delimiter && text.contains(['|', '\u{feff}']));
        // Many readers, ours too, trim a cell that has no quotes.
        let is_padded = text.trim().len() < text.len();
        if could_split || is_padded || text.is_empty() || text.contains([self.separator, '"', '\n', '\r']) {
            self.lines.extend(["\"", &text.replace('"', "\"\""), "\""]);
        } else {
            self.lines.push_str(&text);
        }
    }

    fn end_cell(&mut self, is_last: bool) {
        self.lines.push(if is_last { '\n' } else { self.separator });
    }
}

impl Encoder for Delimited {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let plain = plain_columns(batch)?;
        let mut columns = plain.iter().map(Cells::new).collect::<Result<Vec<_>>>()?;
        let numeric: Vec<_> = plain.iter().map(|(_, column)| column.data_type().is_numeric()).collect();
        for row in 0..batch.num_rows() {
            for (index, cells) in columns.iter_mut().enumerate() {
                match cells.get(row)? {
                    // A NULL that is alone in its row is quoted too, because readers skip a blank line.
                    None => self.lines.push_str(if self.is_one_column { "\"\"" } else { "" }),
                    Some(number) if numeric[index] => self.lines.push_str(number),
                    Some(text) => self.push_text(text, self.is_one_column),
                }
                self.end_cell(index + 1 == numeric.len());
            }
        }
        self.end()
    }

    fn end(&mut self) -> Result<Vec<u8>> {
        Ok(take(&mut self.lines).into_bytes())
    }
}

/// Spreadsheets skip spaces before a formula, and some take the full-width signs too.
fn is_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}
