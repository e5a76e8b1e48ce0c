//! The data that a case sends, and the result that it must give.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::Int64Type;

pub const COLUMNS: usize = 4;

#[derive(Clone, Copy)]
pub enum Types {
    /// Column `c` holds the multiples of `c`, for `c` from 1.
    Integers,
    /// Short strings, some of them NULL and some not ASCII.
    Text,
    /// Structs of an integer and a list of integers.
    Nested,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub substreams: usize,
    pub batches_each: usize,
    /// The rows of a batch.
    pub rows: usize,
    pub types: Types,
    /// How many batches a Flight substream sends ahead of their answers. 1 is lock-step.
    pub in_flight: usize,
    /// How many a Flight client shares its substreams among.
    pub connections: usize,
}

impl Load {
    /// Batches of the size that DuckDB sends, in lock-step.
    pub fn new(substreams: usize, batches_each: usize) -> Self {
        Self { substreams, batches_each, rows: 2048, types: Types::Integers, in_flight: 1, connections: 1 }
    }

    /// Shares out about this many batches.
    pub fn shared(substreams: usize, batches: usize) -> Self {
        Self::new(substreams, (batches / substreams).max(8))
    }

    pub fn batches(self) -> usize {
        self.substreams * self.batches_each
    }

    pub fn batch_bytes(self) -> Result<usize> {
        let size = |column: &ArrayRef| Ok(column.to_data().get_slice_memory_size()?);
        self.batch()?.columns().iter().map(size).sum()
    }

    /// The batch that is sent over and over.
    pub fn batch(self) -> Result<RecordBatch> {
        let column = |factor| Ok((format!("times_{factor}"), self.column(factor)?));
        Ok(RecordBatch::try_from_iter((1..=COLUMNS as i64).map(column).collect::<Result<Vec<_>>>()?)?)
    }

    fn column(self, factor: i64) -> Result<ArrayRef> {
        let values = || (1..=self.rows as i64).map(|row| row * factor);
        let integers: ArrayRef = Arc::new(Int64Array::from_iter_values(values()));
        Ok(match self.types {
            Types::Integers => integers,
            Types::Text => {
                let text =
                    |n: i64| (n % 11 > 0).then(|| format!("{} {n}", if n % 7 == 0 { "Zoë" } else { "Ann" }));
                Arc::new(values().map(text).collect::<StringArray>())
            }
            Types::Nested => {
                let lists = values().map(|n| Some((0..n % 5).map(Some)));
                let lists = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists));
                Arc::new(StructArray::try_from(vec![("id", integers), ("items", lists)])?)
            }
        })
    }

    /// The sum of the first column over the whole load.
    pub fn total(self) -> i64 {
        (self.batches() * self.rows * (self.rows + 1) / 2) as i64
    }

    /// Checks the sums of the columns over the whole load.
    pub fn check_sums(self, sums: &[i64]) -> Result<()> {
        let expected: Vec<_> = (1..=COLUMNS as i64).map(|factor| self.total() * factor).collect();
        ensure!(sums == expected, "the sums are {sums:?}, and should be {expected:?}");
        Ok(())
    }

    /// Checks the result of `partial_sum` over the whole load.
    pub fn check_result(self, result: &[RecordBatch]) -> Result<()> {
        let columns = result.iter().flat_map(RecordBatch::columns);
        let sums = columns.flat_map(|column| column.as_primitive::<Int64Type>().values());
        self.check_sums(&sums.copied().collect::<Vec<_>>())
    }
}
