//! Work that outweighs a batch's journey, and is the same in every server.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::error::ArrowError;

const ROUNDS: usize = 32;

/// Hashes each integer, over and over.
pub fn stir(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let hash = |n: i64| (0..ROUNDS).fold(n, |n, _| (n ^ n >> 29).wrapping_mul(0x2545_f491_4f6c_dd1d));
    let stirred =
        |column: &ArrayRef| Arc::new(column.as_primitive::<Int64Type>().unary::<_, Int64Type>(hash)) as _;
    RecordBatch::try_new(batch.schema(), batch.columns().iter().map(stirred).collect())
}
