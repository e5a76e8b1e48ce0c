//! Serves `example` and some lesser catalogs: what the public SQL suite of DuckDB's `vgi` extension asks for.
//!
//! The suite fixes their names, their results and some of their messages. `late`, `panics`, `trouble` and
//! `unsteady` are for our own tests.
//! All use only the public API.
//! This worker reads and writes any file that a COPY statement names, so it is for tests alone.

mod aggregates;
mod buffering;
mod catalogs;
mod columns;
mod copy;
mod filter_text;
mod late;
mod namesakes;
mod paging;
mod panics;
mod revalidation;
mod row_transforms;
mod scalars;
mod scans;
mod secrets;
mod sequences;
mod table_in_out;
mod trouble;
mod unsteady;

use std::process::ExitCode;

fn main() -> ExitCode {
    anabranch::Cli::new()
        .name("conformance-worker")
        .about("Serves the functions that the public VGI suite calls")
        .catalog("example")
        .catalogs(catalogs::all())
        .functions(aggregates::all())
        .functions(buffering::all())
        .functions(catalogs::functions())
        .functions(copy::all())
        .functions(late::all())
        .functions(namesakes::all())
        .functions(paging::all())
        .functions(panics::all())
        .functions(revalidation::all())
        .functions(row_transforms::all())
        .functions(scalars::all())
        .functions(scans::all())
        .functions(secrets::all())
        .functions(sequences::all())
        .functions(table_in_out::all())
        .functions(trouble::all())
        .functions(unsteady::all())
        .run()
}
