//! Opens the input, and says on stderr what was assumed of it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anabranch_files::input::{InputOptions, Notes, Table, UnknownColumn};

use super::signature::unknown;
use crate::cli::terminal::printable;

/// Blocks for the first pass over text.
pub(super) fn open(
    paths: &[PathBuf],
    options: &InputOptions,
    progress: &Arc<AtomicU64>,
) -> anyhow::Result<Table> {
    let mut notes = Notes::default();
    let table = Table::open(paths, options, progress, &mut notes);
    for note in notes.lines() {
        let _ = writeln!(io::stderr(), "note: {}", printable(&note));
    }
    table.map_err(|error| match error.downcast_ref() {
        Some(UnknownColumn { name, known }) => {
            unknown("column", name, known.iter().map(String::as_str)).context("cannot use --type")
        }
        None => error,
    })
}
