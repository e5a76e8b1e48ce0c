//! One row's answer, or a page of it, as bytes: the cursor's length plus one and the cursor, or 0 on the last page;
//! the number of output rows; and their [cells](crate::cells).

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use bytes::Bytes;

use crate::cells::{CellReader, CellWriter, put_length, take_length};
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Page(pub(crate) Bytes);

impl Page {
    /// Writes the start of a page. The cells of its `rows` are to follow.
    pub(crate) fn put_head(cursor: Option<&[u8]>, rows: usize, out: &mut Vec<u8>) {
        put_length(cursor.map_or(0, |cursor| cursor.len() + 1), out);
        out.extend_from_slice(cursor.unwrap_or_default());
        put_length(rows, out);
    }

    pub(crate) fn new(cursor: Option<&[u8]>, columns: &[ArrayRef], rows: usize) -> Self {
        let (cells, mut bytes) = (CellWriter::new(columns), Vec::new());
        Self::put_head(cursor, rows, &mut bytes);
        (0..rows).for_each(|row| cells.put(row, &mut bytes));
        Self(bytes.into())
    }

    pub(crate) fn is_last(&self) -> bool {
        self.0.first() == Some(&0)
    }

    /// The handler's state after this page, unless it is the last.
    pub(crate) fn cursor(&self) -> Result<Option<&[u8]>> {
        take_cursor(&mut &self.0[..]).ok_or_else(unreadable)
    }
}

fn take_cursor<'a>(from: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_length(from)?.checked_sub(1) {
        Some(length) => from.split_off(..length).map(Some),
        None => Some(None),
    }
}

/// Gathers pages into columns.
pub(crate) struct PageReader(Vec<CellReader>);

impl PageReader {
    pub(crate) fn new(schema: &Schema) -> Self {
        Self(schema.fields().iter().map(|field| CellReader::new(field.data_type())).collect())
    }

    /// Gives the number of its rows.
    pub(crate) fn read(&mut self, page: &Page) -> Result<usize> {
        let from = &mut &page.0[..];
        let mut read = || {
            let rows = take_cursor(from).and_then(|_| take_length(from))?;
            let cells = rows.checked_mul(self.0.len())?;
            (0..self.0.len()).cycle().take(cells).try_for_each(|column| self.0[column].read(from))?;
            from.is_empty().then_some(rows)
        };
        read().ok_or_else(unreadable)
    }

    pub(crate) fn push_nulls(&mut self) {
        self.0.iter_mut().for_each(CellReader::push_null);
    }

    pub(crate) fn finish(self) -> Result<Vec<ArrayRef>> {
        let columns = self.0.into_iter().map(CellReader::finish).collect::<Result<_, _>>();
        columns.map_err(|error| Error::invalid_output(format!("its rows cannot be put together: {error}")))
    }
}

fn unreadable() -> Error {
    Error::unreadable("answer of the job", "it does not fit the function's output")
}
