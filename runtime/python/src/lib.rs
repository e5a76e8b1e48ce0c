//! Functions in Python, run by a pool of worker processes.
//!
//! A process can be killed at a deadline, crashes alone, has its own GIL, and can be any Python that has the package
//! `anabranch`. The substreams still own their states, so a worker that dies is one more transient failure.
//!
//! ```no_run
//! # use anabranch_core as anabranch;
//! # use anabranch_python::Pool;
//! # async fn run() -> anabranch::Result<()> {
//! let pool = Pool::builder().source("functions.py").workers(4).start().await?;
//! let runtime = anabranch::Runtime::builder().functions(pool.functions()).catalogs(pool.catalogs()).build()?;
//! # Ok(()) }
//! ```

// Blank lines part the layers. A module imports only from the layers before its own.
mod socket;

mod wire;

mod process;
mod row;

mod worker;

mod contents;
mod description;
mod parked;
mod predicates;

mod queue;

mod workers;

mod binding;
mod catalog;

mod handler;

mod pool;

pub use pool::{Pool, PoolBuilder};
