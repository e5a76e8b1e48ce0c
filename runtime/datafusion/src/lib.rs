//! Anabranch's functions in DataFusion, from a runtime in this process or from a server.
//!
//! [`register`] makes scalars, aggregates and table functions callable from SQL. [`Calls`] gives a `DataFrame` the
//! other kinds, and [`scan`] reads a table function with any option of a call. [`attach`] shows a catalog.
//!
//! ```
//! use anabranch::{Function, Runtime};
//! use datafusion::prelude::SessionContext;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let shout = Function::from_fn("shout", ["text"], |text: &str| text.to_uppercase());
//! let runtime = Runtime::builder().function(shout).build()?;
//!
//! let session = SessionContext::new();
//! anabranch_datafusion::register(&session, &runtime).await?;
//! let rows = session.sql("SELECT shout(column1) FROM VALUES ('hello')").await?.to_string().await?;
//! assert!(rows.contains("HELLO"));
//! # Ok(()) }
//! ```

// Blank lines part the layers. A module imports only from the layers before its own.
mod error;
mod overload;

mod schemas;
mod scope;

mod source;

mod arguments;

mod planning;

mod aggregate;
mod scalar;

mod guard;

mod table;

mod register;

#[cfg(feature = "sql")]
mod catalog;
mod frame;

#[cfg(feature = "sql")]
pub use catalog::attach;
pub use frame::{Calls, scan};
pub use register::register;
pub use source::Source;

/// Compiles and runs the examples of the guide.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/datafusion.md")]
struct Guide;
