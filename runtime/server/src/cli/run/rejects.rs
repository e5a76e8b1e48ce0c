//! `--rejects`: the lines of the input that cannot be read, as a table of their own.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use anabranch_files::input::Reject;
use anyhow::{bail, ensure};
use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use tokio::runtime::Handle;

use super::output::{Destination, Output, OutputOptions};
use super::progress::Progress;
use crate::cli::terminal::{counted, printable};

pub(super) struct Rejects {
    path: PathBuf,
    output: Output,
    count: AtomicU64,
    first: OnceLock<String>,
}

impl Rejects {
    pub(super) async fn open(
        path: &Path,
        beside: &OutputOptions,
        inputs: &[PathBuf],
    ) -> anyhow::Result<Arc<Self>> {
        let place = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let mut others = inputs.iter().map(PathBuf::as_path).chain([beside.path().unwrap_or(Path::new("-"))]);
        ensure!(others.all(|other| place(other) != place(path)), "--rejects needs a file of its own");
        let destination = Destination::open(&beside.for_another(path)).await?;
        let output = Output::start(destination, batch(&[])?.schema_ref(), &Progress::new())?;
        Ok(Arc::new(Self { path: path.to_owned(), output, count: 0.into(), first: OnceLock::new() }))
    }

    /// It blocks, so it is for the thread that reads the input.
    pub(super) fn write(&self, rejects: &[Reject]) -> anyhow::Result<()> {
        self.count.fetch_add(rejects.len() as u64, Ordering::Relaxed);
        if let Some(Reject { line, error, .. }) = rejects.first() {
            self.first.get_or_init(|| format!("line {line}: {error}"));
        }
        Handle::current().block_on(self.output.write(batch(rejects)?))
    }

    /// For an input that gave no row. If it had lines, the fault is not theirs.
    pub(super) fn refuse_any(&self) -> anyhow::Result<()> {
        self.first
            .get()
            .map_or(Ok(()), |first| bail!("no line of the input can be read; {}", printable(first)))
    }

    pub(super) async fn finish(self, progress: &Progress) -> anyhow::Result<()> {
        self.output.finish().await?;
        if let count @ 1.. = self.count.into_inner() {
            let path = anabranch_files::storage::without_secrets(&self.path);
            progress.note(&format!("{} of the input could not be read; see {path}", counted(count, "line")));
        }
        Ok(())
    }
}

fn batch(rejects: &[Reject]) -> anyhow::Result<RecordBatch> {
    let texts = |part: fn(&Reject) -> &str| {
        Arc::new(StringArray::from_iter_values(rejects.iter().map(part))) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter([
        ("file", texts(|reject| &reject.file)),
        ("line", Arc::new(Int64Array::from_iter_values(rejects.iter().map(|reject| reject.line as i64)))),
        ("error", texts(|reject| &reject.error)),
        ("text", texts(|reject| &reject.text)),
    ])?)
}
