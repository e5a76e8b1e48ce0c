//! What a run gave, and how it differs from what another gave.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::Result;

pub(super) struct Outcome {
    pub(super) rows: RecordBatch,
    /// For a row transform, the row of the whole input that each row came from.
    pub(super) parents: Vec<usize>,
    /// The first and the last row of each batch that the function gave.
    pub(super) edges: Vec<usize>,
}

impl Outcome {
    pub(super) fn new(schema: &SchemaRef, batches: &[RecordBatch], parents: Vec<usize>) -> Result<Self> {
        let (mut edges, mut start) = (Vec::new(), 0);
        for rows in batches.iter().map(RecordBatch::num_rows).filter(|rows| *rows > 0) {
            edges.extend([start, start + rows - 1]);
            start += rows;
        }
        Ok(Self { rows: concat_batches(schema, batches)?, parents, edges })
    }

    pub(super) fn difference_from(&self, expected: &Self) -> Result<Option<String>> {
        let (expected, output) = (expected.sorted_rows()?, self.sorted_rows()?);
        Ok(match expected.iter().zip(&output).find(|(expected, row)| expected != row) {
            _ if output.len() != expected.len() => {
                Some(format!("it gave {} rows, where a plain run gave {}", output.len(), expected.len()))
            }
            Some((expected, row)) => {
                Some(format!("it gave the row {row}, where a plain run gave {expected}"))
            }
            None => None,
        })
    }

    /// As text, which every type has and a message can show.
    fn sorted_rows(&self) -> Result<Vec<String>> {
        let options = FormatOptions::new().with_null("NULL").with_quoted_strings(true);
        let columns = self.rows.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let text = |row| {
            let values = columns.iter().map(|column| column.value(row).try_to_string());
            let parent = self.parents.get(row).map(|parent| format!(" for input row {parent}"));
            Ok(format!(
                "({}){}",
                values.collect::<Result<Vec<_>, _>>()?.join(", "),
                parent.unwrap_or_default()
            ))
        };
        let mut rows = (0..self.rows.num_rows()).map(text).collect::<Result<Vec<_>>>()?;
        rows.sort();
        Ok(rows)
    }
}
