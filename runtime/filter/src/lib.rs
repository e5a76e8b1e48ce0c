//! Filters in VGI Filter Encoding v2: a snapshot of predicates, the deltas that change it, and their evaluation.
//!
//! A caller sends a [`Filter`], and later any number of [`Delta`]s. A handler sees the [`Predicates`] that
//! are then in force, which say which rows stay. Values follow DuckDB's rules. A *required* predicate is applied
//! exactly or is an error. An *advisory* one is checked again by the caller, so it may be weakened or skipped.
//!
//! ```
//! # mod anabranch { pub use anabranch_filter as filter; }
//! use std::ops::Bound;
//! use anabranch::filter::{Delta, Filter, col};
//! # use arrow::datatypes::{DataType, Field, Schema};
//!
//! let filter = Filter::from(col("n").gt(5));
//! let delta = Delta::new().upsert("top", 1, col("n").le(10));
//! # let schema = Schema::new(vec![Field::new("n", DataType::Int64, true)]);
//! # let mut history = anabranch_filter::History::bind(&filter, &schema)?;
//! # history.apply(&delta)?;
//! # let predicates = history.predicates();
//!
//! // In a handler, after `let predicates = cx.filters();`
//! assert_eq!(predicates.bounds::<i64>("n"), (Bound::Excluded(5), Bound::Included(10)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Limits
//!
//! | What | Limit |
//! |---|---|
//! | A snapshot or a delta | 17 MiB as sent, 16 MiB of data, 1 MiB of JSON, 10,000 nodes |
//! | Join keys | 64 MiB in all |
//! | An expression | 64 levels, and 256 arguments to a call |
//! | Ids | 128 bytes each; 1,024 in a snapshot; 4,096 in a history, removed ones included |
//! | The deltas whose predicates are in force | 64 MiB |
//! | The predicates in force | 256 MiB, counting a value unpacked, and each time that it is used |
//!
//! # Differences from the encoding
//!
//! The only evaluation context is `vgi.none.v1`. A `column_index` or `field_index` of 18446744073709551615
//! means "find it by name". [`col`] writes that, because its caller does not know the schema.

mod builder;
mod display;
mod error;
mod eval;
mod expression;
mod history;
mod limits;
mod literal;
mod message;
mod predicates;
mod range;
mod wire;

pub use builder::{Expr, col};
pub use error::{Error, ErrorKind, Result};
pub use expression::{Arithmetic, Comparison, Expression, Function, Values};
pub use history::History;
pub use literal::{FromValue, Literal};
pub use message::{Delta, Filter};
pub use predicates::{Predicate, Predicates};
pub use range::{ColumnRange, find_path};
pub use wire::check_document;
