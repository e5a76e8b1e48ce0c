//! Anabranch's state store: one trait, kept in memory, on SQLite or on PostgreSQL.

mod census;
mod error;
mod id;
mod jobs;
mod memory;
mod model;
#[cfg(feature = "postgres")]
mod postgres;
mod rules;
mod sqlite;
mod store;
mod stored;

pub use error::{Error, LISTED, Result};
pub use id::ExecutionId;
pub use jobs::{Answer, Job, JobName, JobStore, Key, Recorded};
pub use memory::{MemoryStore, Scratch, ScratchBlock};
pub use model::{Attempt, Begun, Commit, CommittedState, Count, Definition, Record, Recording, Slot};
#[cfg(feature = "postgres")]
pub use postgres::PostgresStore;
pub use sqlite::SqliteStore;
pub use store::Store;
pub use stored::FORMAT_VERSION;
