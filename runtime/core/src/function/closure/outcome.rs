//! What a closure gives for a row.

use crate::args::row_value::NotVec;
use crate::{Error, Result, RowValue};

pub(super) type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// The result of a closure.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the result of a closure",
    note = "return a `RowValue`, such as `i64` or `String`, perhaps in an `Option` or a `Result`; for a `usize`, write `as i64`",
    note = "add `#[derive(RowValue)]` to a struct of your own; return a list as a boxed slice, such as `Box<[i64]>`, with `.into()` or `.collect::<Box<_>>()`",
    note = "for an async closure write `Function::from_async_fn`, and for one that gives many rows `Function::from_iter_fn`"
)]
pub trait Outcome {
    type Plain: RowValue;

    fn into_plain(self) -> Result<Option<Self::Plain>>;
}

macro_rules! as_it_is {
    ($($plain:ty $(where $bound:path)?),*) => {$(
        #[diagnostic::do_not_recommend]
        impl$(<T: $bound>)? Outcome for $plain {
            type Plain = Self;

            #[inline]
            fn into_plain(self) -> Result<Option<Self>> {
                Ok(Some(self))
            }
        }
    )*};
}

as_it_is!(i32, i64, u32, u64, Vec<u8>, T where NotVec);

impl Outcome for &str {
    type Plain = String;

    fn into_plain(self) -> Result<Option<String>> {
        Ok(Some(self.to_owned()))
    }
}

impl<T: Outcome> Outcome for Option<T> {
    type Plain = T::Plain;

    fn into_plain(self) -> Result<Option<T::Plain>> {
        self.map_or(Ok(None), T::into_plain)
    }
}

impl<T: Outcome, E: Into<BoxedError>> Outcome for Result<T, E> {
    type Plain = T::Plain;

    fn into_plain(self) -> Result<Option<T::Plain>> {
        self.map_err(of_a_row)?.into_plain()
    }
}

/// An error of another type than ours is taken to be about the row's data.
pub(super) fn of_a_row(error: impl Into<BoxedError>) -> Error {
    Error::unboxed(error.into(), Error::invalid)
}
