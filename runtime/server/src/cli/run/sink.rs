//! From the function's replies to the rows that are written: beside their input, and with their fields.

use anabranch_core::Kind;
use anyhow::Context;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::columns::Beside;
use super::fields::{Fields, Picks};
use super::output::{Destination, Output};
use super::progress::Progress;

pub(super) struct Sink {
    beside: Option<Beside>,
    rows: Rows,
    progress: Progress,
}

enum Rows {
    Written(Output),
    /// The output starts once the fields have their types.
    Waiting(Box<Fields>, Destination),
}

impl Sink {
    /// `kept` is the input's schema with the function's kind, under `--keep`.
    pub(super) fn start(
        destination: Destination,
        answered: &SchemaRef,
        kept: Option<(&SchemaRef, Kind)>,
        picks: Picks<'_>,
        columns: &[String],
        progress: &Progress,
    ) -> anyhow::Result<Self> {
        let own_columns = if picks.0.is_empty() { columns } else { &[] };
        let beside = kept.map(|(input, kind)| Beside::new(input, answered, kind, own_columns)).transpose()?;
        let schema = beside.as_ref().map_or(answered, |beside| &beside.schema);
        let rows = match picks.0 {
            [] => Rows::Written(Output::start(destination, schema, progress)?),
            _ => Rows::Waiting(Box::new(Fields::new(picks, answered, schema, columns)?), destination),
        };
        Ok(Self { beside, rows, progress: progress.clone() })
    }

    /// `input` is the batch that these rows answer, with how many rows its substream had before it.
    pub(super) async fn write(
        &mut self,
        mut batch: RecordBatch,
        input: Option<(&RecordBatch, u64)>,
    ) -> anyhow::Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if let Rows::Waiting(fields, _) = &mut self.rows {
            batch = fields.pick(batch)?;
        }
        if let Some((beside, (input, first_row))) = self.beside.as_ref().zip(input) {
            batch = beside.join(input, first_row, &batch)?;
        }
        match &mut self.rows {
            Rows::Written(output) => output.write(batch).await,
            Rows::Waiting(fields, _) => fields.keep(&batch),
        }
    }

    /// The output with all its rows, which is still to be finished.
    pub(super) async fn into_output(self) -> anyhow::Result<Output> {
        let (fields, destination) = match self.rows {
            Rows::Written(output) => return Ok(output),
            Rows::Waiting(fields, destination) => (fields, destination),
        };
        let ((sender, mut batches), progress) = (mpsc::channel(1), self.progress.clone());
        let reading = spawn_blocking(move || {
            fields
                .finish(&progress, &mut |batch| sender.blocking_send(batch).ok().context("the run has ended"))
        });
        let (mut destination, mut output) = (Some(destination), None);
        while let Some(batch) = batches.recv().await {
            if let Some(destination) = destination.take() {
                output = Some(Output::start(destination, batch.schema_ref(), &self.progress)?);
            }
            output.as_ref().context("the output has not started")?.write(batch).await?;
        }
        reading.await??;
        output.context("the output has not started")
    }
}
