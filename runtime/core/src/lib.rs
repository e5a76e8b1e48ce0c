//! Anabranch's function traits, actors and scheduler. It knows no wire format.
//!
//! Authors implement one of [`ScalarFunction`], [`RowTransform`], [`TableFunction`], [`TableInOut`],
//! [`Buffering`], [`Keyed`] or [`Aggregate`], or hand a closure to [`Function::from_fn`]. Callers register functions with a
//! [`Runtime`], and get streams back.
//!
//! ```
//! use anabranch_core::arrow::array::{AsArray, record_batch};
//! use anabranch_core::{Call, Function, Result, Runtime};
//! use futures::{TryStreamExt, stream};
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! let shout = Function::from_fn("shout", ["text"], |text: &str| text.to_uppercase());
//! let runtime = Runtime::builder().function(shout).build()?;
//!
//! # use anabranch_core::arrow::datatypes as arrow_schema;
//! let batch = record_batch!(("greeting", Utf8, ["hello"]))?;
//! let rows = runtime.call(Call::new("shout"), batch.schema(), stream::iter([Ok(batch)])).await?;
//! let batches: Vec<_> = rows.try_collect().await?;
//! assert_eq!(batches[0].column(0).as_string::<i32>().value(0), "HELLO");
//! # Ok(()) }
//! ```

// Blank lines part the layers. A module imports only from the layers before its own, and a test sees to that.
mod error;

mod batch;
mod cells;
mod counts;
mod gauge;
mod limits;
mod recent;
mod resource;
mod rows;

mod admission;
mod args;
mod disk;
mod memory;
mod meters;

mod call;
mod scheduler;
mod sort;
mod statistics;

mod job;
mod tally;

mod function;

mod registry;

pub mod catalog;

mod invocation;

mod handler;

mod supervisor;

mod attached;
mod coordinator;

mod substream;

mod actor;

mod execution;

mod session;

mod runtime;

mod caller;
mod describe;
mod direct;
mod turns;

mod embed;
pub mod front_end;
pub mod testing;

pub use actor::Replies;
pub use admission::OpenSubstream;
#[doc(inline)]
pub use anabranch_filter as filter;
pub use anabranch_macros::{Args, RowValue};
pub use anabranch_store::{ExecutionId, Job};
pub use args::{Any, Args, Column, ColumnType, Constant, Decimal, Nanos, Param, RowValue, Value, Varargs};
pub use arrow;
pub use bytes;
pub use call::{
    At, Attach, AttachOptions, Call, CopyFile, MaxErrors, OnError, OrderBy, Paging, Sample, Secret,
    SecretKey, SecretLookup, SecretType,
};
pub use chrono;
pub use coordinator::{Status, SubstreamStatus};
pub use counts::{Causes, RowCounts};
pub use describe::Description;
pub use error::{Error, ErrorKind, Result};
pub use execution::Execution;
pub use function::{
    Aggregate, Arguments, AsyncRowFn, Batches, Bind, Buffering, CacheControl, CacheScope, Cardinality,
    Context, Declaration, Dynamic, Example, Function, Groups, IterRowFn, Keyed, Kind, Level, Log, Metadata,
    Monotonicity, Output, RowFn, RowTransform, ScalarFunction, Spool, Stability, State, StateBatch, States,
    Step, TableFunction, TableInOut, Validators,
};
pub use futures;
pub use handler::Reply;
pub use limits::Limits;
pub use memory::Reservation;
pub use resource::Resource;
pub use rows::Rows;
pub use runtime::{Activity, Runtime, RuntimeBuilder};
pub use statistics::Statistics;
pub use substream::Input;

/// What the code of the derive macros calls. Not part of the public API.
#[doc(hidden)]
pub mod derive {
    pub use crate::args::row_value::{NotVec, Slot, field, read_field, structs};
    pub use crate::args::{Arg, Supplied, read};
}
