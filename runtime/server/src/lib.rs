//! An actor-based worker runtime for Arrow functions. A result is exact, or it is an error.
//!
//! A call fans out into substreams, each a supervised actor, and rejoins in one finalize. Write a
//! [`Function`], then run it in process on a [`Runtime`], or serve it over Arrow Flight and to DuckDB.
//!
//! | Feature | Adds |
//! |---|---|
//! | `flight` | `anabranch::flight`: the Flight service and its client |
//! | `vgi` | `anabranch::vgi`: the VGI service, which DuckDB attaches |
//! | `functions` | `anabranch::functions`: the built-in functions |
//! | `cli` | `anabranch::main` and `anabranch::Cli`: the whole command line, for your own binary |
//! | `postgres` | `anabranch::PostgresStore`: the store that replicas share |
//! | `python` | `anabranch::python`: functions in Python, in a pool of worker processes |
//! | `s3` | `s3://` URLs, for the data directory and for the files of `run` |
//! | `mimalloc` | The allocator of the `anabranch` binary. The library never sets one |
//! | `otlp` | `--otlp-endpoint`: the command line exports its spans |
//!
//! All but `otlp` are on by default. Without them the crate is the runtime and its local stores, with no network code.
//!
//! # What stays
//!
//! What these pages show keeps working in later releases. Hidden items, the crates behind this one and the methods of
//! [`Store`] may change in any. Name the crates in our signatures through their re-exports, so that the versions
//! always match: [`arrow`], [`bytes`], [`chrono`], [`futures`], `clap`, `flight::tonic` and `vgi::axum`.

#[cfg(feature = "cli")]
mod cli;

#[doc(hidden)]
pub use anabranch_core::front_end;
pub use anabranch_core::*;
#[cfg(feature = "flight")]
#[doc(inline)]
pub use anabranch_flight as flight;
#[cfg(feature = "functions")]
#[doc(inline)]
pub use anabranch_functions as functions;
#[cfg(feature = "python")]
#[doc(inline)]
pub use anabranch_python as python;
#[doc(hidden)]
pub use anabranch_store as store; // For the fault harness and the benchmarks.
#[cfg(feature = "postgres")]
pub use anabranch_store::PostgresStore;
pub use anabranch_store::{Error as StoreError, MemoryStore, SqliteStore, Store};
#[cfg(feature = "vgi")]
#[doc(inline)]
pub use anabranch_vgi as vgi;
#[cfg(feature = "cli")]
pub use clap;
#[cfg(feature = "cli")]
pub use cli::{Cli, main};

/// Compiles and runs the examples of the guide.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/writing-functions.md")]
struct WritingFunctions;

/// The same for the page on embedding.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/catalogs.md")]
struct Catalogs;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/filters.md")]
struct Filters;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
