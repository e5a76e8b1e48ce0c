//! Keeps a scalar's NULLs out of its later answers.
//!
//! Airport reads every answer of a scalar into one vector, and skips the validity bitmap of an array with no NULL. The
//! NULLs of an earlier answer then stay. So a row that had one follows each later answer, where DuckDB does not look.

use anabranch_core::Result;
use arrow::array::{ArrayData, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};

#[derive(Default)]
pub(super) struct Validity {
    /// For each array of an answer, nested ones too, whether one of `rows` has a NULL in it.
    covered: Vec<bool>,
    rows: Vec<RecordBatch>,
}

impl Validity {
    pub(super) fn pad(&mut self, answer: RecordBatch) -> Result<RecordBatch> {
        let has_nulls = arrays_with_nulls(&answer);
        self.covered.resize(has_nulls.len(), false);
        let padded = match self.rows.is_empty() {
            true => answer.clone(),
            false => concat_batches(answer.schema_ref(), [&answer].into_iter().chain(&self.rows))?,
        };
        for row in 0..answer.num_rows() as u32 {
            if !self.lacks(&has_nulls) {
                break;
            }
            // A slice would keep the items of the other rows' lists.
            let row = take_record_batch(&answer, &UInt32Array::from(vec![row]))?;
            let in_row = arrays_with_nulls(&row);
            if self.lacks(&in_row) {
                self.covered.iter_mut().zip(in_row).for_each(|(covered, has_null)| *covered |= has_null);
                self.rows.push(row);
            }
        }
        Ok(padded)
    }

    fn lacks(&self, has_nulls: &[bool]) -> bool {
        has_nulls.iter().zip(&self.covered).any(|(has_null, covered)| *has_null && !covered)
    }
}

fn arrays_with_nulls(batch: &RecordBatch) -> Vec<bool> {
    fn visit(array: &ArrayData, found: &mut Vec<bool>) {
        found.push(array.null_count() > 0);
        array.child_data().iter().for_each(|child| visit(child, found));
    }
    let mut found = Vec::new();
    batch.columns().iter().for_each(|column| visit(&column.to_data(), &mut found));
    found
}
