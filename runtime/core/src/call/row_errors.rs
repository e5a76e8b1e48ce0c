//! What a caller wants done about rows that fail.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// What becomes of a row that fails in a scalar or a row transform.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// It fails the call.
    #[default]
    Fail,
    /// It gives one row, with its message in a last column `error` and NULLs beside that.
    Column,
    /// It gives NULL. Only a scalar can.
    Null,
}

impl OnError {
    fn name(self) -> &'static str {
        match self {
            Self::Fail => "fail",
            Self::Column => "column",
            Self::Null => "null",
        }
    }
}

impl FromStr for OnError {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::Fail, Self::Column, Self::Null]
            .into_iter()
            .find(|it| it.name().eq_ignore_ascii_case(text));
        known.ok_or_else(|| {
            Error::invalid(format!("on_error is `fail`, `column` or `null`, and not {text:?}"))
        })
    }
}

impl fmt::Display for OnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How many rows may fail before the call does. As text it is `100` or `5%`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum MaxErrors {
    /// This many.
    Rows(u64),
    /// This many in 100 of the rows that have arrived. Until the input ends, those count as at least 1,000.
    Percent(f64),
}

impl MaxErrors {
    pub(crate) fn check(self) -> Result<Self> {
        match self {
            Self::Percent(share) if !(0.0..=100.0).contains(&share) => Err(Self::refusal(self)),
            _ => Ok(self),
        }
    }

    fn refusal(given: impl fmt::Display) -> Error {
        Error::invalid(format!(
            "max_errors is a number of rows, or from 0% to 100%, and not {:?}",
            given.to_string()
        ))
    }

    pub(crate) fn allows(self, failed: u64, of: u64) -> bool {
        match self {
            Self::Rows(most) => failed <= most,
            // The margin keeps a share such as 0.3, which no float holds, from falling short.
            Self::Percent(share) => failed as f64 * 100.0 <= share * of as f64 * (1.0 + 1e-12),
        }
    }
}

impl FromStr for MaxErrors {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = match text.trim().strip_suffix('%') {
            Some(share) => share.trim_end().parse().ok().map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Rows),
        };
        parsed.ok_or_else(|| Self::refusal(text))?.check()
    }
}

impl fmt::Display for MaxErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(most) => write!(f, "{most}"),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}
