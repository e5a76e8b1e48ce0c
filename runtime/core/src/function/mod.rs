//! What authors write: one small trait for each kind of function.

mod aggregate;
mod buffering;
mod cache;
mod closure;
mod context;
mod declaration;
pub(crate) mod kernel;
mod log;
mod metadata;
mod optional;
mod output;
mod returns;
mod row_transform;
mod rules;
mod scalar;
mod state;
mod table;
mod table_in_out;

pub use self::aggregate::{Aggregate, Groups};
pub use self::buffering::{Buffering, Spool};
pub use self::cache::{CacheControl, CacheScope, Validators};
pub use self::closure::RowFn;
pub use self::context::{Bind, Cardinality, Context};
pub(crate) use self::context::{BindNotes, Environment, Scope, Steering};
pub use self::declaration::{Function, Kind};
pub(crate) use self::log::Logs;
pub use self::log::{Level, Log};
pub use self::metadata::{Example, Metadata, Monotonicity, Stability};
pub use self::output::{Batches, Output};
pub use self::row_transform::RowTransform;
pub use self::scalar::ScalarFunction;
pub(crate) use self::state::Commits;
pub use self::state::{State, States};
pub use self::table::TableFunction;
pub use self::table_in_out::TableInOut;
