//! One aggregate of a query.

use std::sync::Arc;

use anabranch_core::Call;
use anabranch_values::assemble;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;

use crate::arguments::Arguments;
use crate::planning::Planner;

pub(super) struct Site {
    pub(super) planner: Arc<Planner>,
    pub(super) call: Call,
    pub(super) input: SchemaRef,
    /// Those of all arguments, constants too.
    pub(super) fields: Vec<FieldRef>,
    pub(super) result: FieldRef,
    columns: Vec<usize>,
}

impl Site {
    /// This must not wait, and so binds nothing: DataFusion makes accumulators under a lock that its other threads
    /// block on, and none would be left to finish the bind.
    pub(super) fn new(
        planner: &Arc<Planner>,
        fields: &[FieldRef],
        values: &[Option<&ScalarValue>],
        result: &FieldRef,
    ) -> Result<Self> {
        let arguments = Arguments::readings(&planner.callee, fields, values)?.swap_remove(0);
        Ok(Self {
            planner: planner.clone(),
            call: arguments.call(&planner.callee)?,
            input: arguments.input_schema(),
            fields: fields.to_vec(),
            result: result.clone(),
            columns: arguments.columns().collect(),
        })
    }

    /// Picks the columns from the values of all arguments.
    pub(super) fn input(&self, values: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        Ok(assemble(&self.input, self.columns.iter().map(|&at| values[at].clone()).collect(), rows)?)
    }
}
