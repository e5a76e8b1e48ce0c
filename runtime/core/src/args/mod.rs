//! Typed arguments: how a function declares them, and how a call is matched to them.

mod column;
pub(crate) mod convert;
pub(crate) mod field;
pub(crate) mod param;
pub(crate) mod row_value;
mod value;

pub use self::column::{Any, Column, ColumnType};
pub use self::field::{Arg, Constant, Supplied, Varargs, read};
pub use self::param::Param;
pub use self::row_value::{Decimal, Nanos, RowValue};
pub use self::value::Value;
use crate::Result;

/// A function's arguments, as a struct. Derive it, or use `()` for none. It is not for implementing by hand.
///
/// ```
/// # use anabranch_core as anabranch;
/// use anabranch::{Args, Column};
///
/// #[derive(Args)]
/// struct RoundArgs {
///     /// The numbers to round.
///     value: Column<f64>,
///     /// How many decimals to keep.
///     #[arg(default = 2, ge = 0, le = 15)]
///     decimals: i32,
/// }
/// ```
///
/// Each field is a parameter, in order, and its doc comment is shown to callers.
///
/// | Field type | Parameter |
/// |---|---|
/// | `bool`, `i32`, `i64`, `u32`, `u64`, `usize`, `f64`, `String`, `bytes::Bytes` | a constant |
/// | [`Decimal`], and the dates and times that [`RowValue`] lists | a constant; all but a `TimeDelta` may come as text |
/// | `Vec<T>` | a constant list |
/// | [`Value`] | a constant of any type |
/// | `Option<T>` | a constant that may be NULL; if it is named, it may also be left out |
/// | [`Column<T>`] | an input column of a scalar, a row transform or an aggregate, of any [`RowValue`] |
/// | `Column<Any>` | the same, of any type |
/// | [`Varargs<T>`] | any number of `T`, as the last positional parameter |
///
/// | `#[arg(...)]` | Meaning |
/// |---|---|
/// | `named` | It is passed by name only. |
/// | `default = 10` | It is named, and may be left out. A NULL is still refused. |
/// | `ge`, `gt`, `le`, `lt` `= 1` | Bounds. |
/// | `choices = ["a", "b"]` | The only values allowed. |
/// | `pattern = "[a-z]+$"` | A regular expression that must match at the start. |
/// | `accepts = DataType::is_numeric` | A test of an `Any` column's or a `Value`'s type. With several, one must hold. Overloads may differ by it. |
/// | `setting` | It comes from the caller's [settings](crate::Call::setting), and is required unless it has a `default`. |
/// | `skip` | No parameter. The field starts as its `Default`, for `bind` to fill in. |
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the arguments of a function",
    note = "add `#[derive(Args)]` to a struct of your own, or use `()` for no arguments"
)]
pub trait Args: Send + Sync + Sized + 'static {
    #[doc(hidden)]
    fn params() -> Vec<Param>;

    #[doc(hidden)]
    fn read(supplied: &[Supplied]) -> Result<Self>;
}

impl Args for () {
    fn params() -> Vec<Param> {
        Vec::new()
    }

    fn read(_: &[Supplied]) -> Result<Self> {
        Ok(())
    }
}
