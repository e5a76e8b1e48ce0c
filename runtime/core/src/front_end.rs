//! What a front end needs beyond the API of an embedding service. It translates bytes to and from these types, and
//! keeps no execution of its own.
//!
//! | A client that | Is served by |
//! |---|---|
//! | Streams, and says when its input ends | [`Runtime::exchange`] and [`Runtime::open`] |
//! | Waits for each reply | [`Lockstep`] |
//! | Comes back with an id, and never counts its substreams | [`sessions`]: a [`ScanSession`], a [`TableSession`] or a [`GroupTable`] |
//! | Runs in this process, and calls from its own threads | [`Direct`] |
//! | Has no connection | [`Turns`] |
//! | Sends secrets only when asked | [`negotiate`] |
//! | Lists a catalog bit by bit | [`attached`] |
//!
//! The other way round, a client of a server implements [`Caller`], and gets [`fan_out`] and [`scan`].
//!
//! The `anabranch` crate does not show this module, which may change in any release.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use anabranch_filter::{Filter, History};
use anabranch_values::is_foreign_to_duckdb;
use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};

pub use crate::actor::Mailbox;
pub use crate::attached::{Attached, find_schema};
use crate::batch::assemble;
pub use crate::call::{Columns, Request, TableName};
pub use crate::caller::{Caller, Opened, ReplyStream, fan_out, merge, scan, start_each};
use crate::catalog::Table;
pub use crate::describe::{Negotiation, negotiate};
pub use crate::direct::{Direct, Reader};
pub use crate::error::{closest, suggestion};
pub use crate::job::JobStoreOpener;
use crate::job::{Page, PageReader};
pub use crate::memory::{Account, Stop, TRIFLE};
pub use crate::recent::Recent;
pub use crate::scheduler::{Executor, on_executor, spawn_nearby};
pub use crate::session::{GroupTable, Lockstep, ScanSession, Session, Sessions, TableSession};
pub use crate::turns::{CheckpointRef, Stepped, Turns};
use crate::{Attach, Call, Error, Execution, Result, Runtime};

/// A runtime's sessions.
pub fn sessions(runtime: &Runtime) -> &Sessions {
    &runtime.parts.sessions
}

/// A new account in the memory budget, for the messages of one stream on their way in and out.
pub fn account(runtime: &Runtime, principal: &str) -> Account {
    runtime.services().memory.account(principal, None)
}

/// Says that nobody will release a stored scan, and that it is finished once these substreams have been read.
pub fn expect_readers(scan: &Execution, substreams: Range<u64>) {
    scan.finished().expect_readers(scan.invocation(), substreams);
}

/// The same runtime, in which the catalog that has every function goes by this name.
pub fn with_home(runtime: &Runtime, name: &str) -> Runtime {
    Runtime { home: name.into(), ..runtime.clone() }
}

/// That name.
pub fn home(runtime: &Runtime) -> &str {
    &runtime.home
}

/// A catalog as it was declared, which is enough to find its functions.
pub fn attached(runtime: &Runtime, attach: &Attach, principal: &str) -> Result<Attached> {
    runtime.declared_catalog(attach, principal)
}

/// Turns what a call says of a catalog into a call of a function. The runtime's own methods do this, and sessions do not.
pub async fn resolve(runtime: &Runtime, call: Call) -> Result<Call> {
    runtime.resolve(call).await
}

/// Refuses a table that would keep DuckDB from loading the others of its schema.
pub fn check_duckdb_types(table: &Table) -> Result<()> {
    let foreign = table.columns.iter().find(|column| is_foreign_to_duckdb(column.field.data_type()));
    foreign.map_or(Ok(()), |column| {
        let (table, name, data_type) = (&table.name, column.name(), column.field.data_type());
        Err(Error::invalid(format!("the table {table:?} has `{name}` as {data_type}, which DuckDB lacks")))
    })
}

/// All that a call asks for.
pub fn request(call: &Call) -> &Request {
    &call.request
}

/// The same call, to the function of this name.
pub fn renamed(call: Call, function: &str) -> Call {
    call.edit(|request| request.function = function.into())
}

/// Asks for replies without rows, which tell the [counts](crate::Reply::counts) while a batch is being answered.
pub fn with_progress(call: Call) -> Call {
    call.edit(|request| request.progress = true)
}

/// What a job records for a row whose answer is these rows. It is here for the fuzzer.
pub fn write_answer(rows: &RecordBatch) -> Vec<u8> {
    Page::new(None, rows.columns(), rows.num_rows()).0.into()
}

/// The reverse of [`write_answer`].
pub fn read_answer(bytes: &[u8], schema: &SchemaRef) -> Result<RecordBatch> {
    let mut reader = PageReader::new(schema);
    let rows = reader.read(&Page(bytes.to_vec().into()))?;
    Ok(assemble(schema, reader.finish()?, rows)?)
}

/// Whether a call whose output has this schema would accept the filter.
pub fn accepts_filter(schema: &Schema, filter: &Filter) -> bool {
    History::bind(filter, schema).is_ok()
}

/// Has the runtime's watchdog [relieve](Executor::relieve_if_stuck) an executor, for as long as that exists.
pub fn watch(runtime: &Runtime, executor: &Arc<dyn Executor>) {
    runtime.services().watchdog.iter().for_each(|watchdog| watchdog.watch(executor));
}

/// How protocols spell a variant of the core's public enums, which are never renamed: `NonDecreasing` is `non_decreasing`.
pub fn snake_case(variant: impl Debug) -> String {
    let name = format!("{variant:?}");
    let words = name.char_indices().flat_map(|(at, letter)| {
        (at > 0 && letter.is_uppercase()).then_some('_').into_iter().chain([letter])
    });
    words.collect::<String>().to_lowercase()
}
