//! Decimal numbers of a fixed precision and scale.

use std::str::FromStr;
use std::{fmt, iter, ops};

use arrow::array::{ArrayRef, AsArray, Decimal128Array, StringArray};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use serde::{Deserialize, Serialize};

use super::plain::numbers;
use super::{NotVec, RowValue, type_of};
use crate::args::convert::decimal::parsed;
use crate::{ColumnType, Error, Result};

/// SQL's `DECIMAL(P, S)`: up to `P` digits, of which `S` follow the point.
///
/// It adds, subtracts and multiplies by an integer exactly, and panics where an `i128` would overflow. A result of more than `P` digits
/// is refused when it goes into a column.
///
/// ```
/// # use anabranch_core as anabranch;
/// let price: anabranch::Decimal<18, 2> = "19.99".parse().unwrap();
/// assert_eq!((price * 3).to_string(), "59.97");
/// assert_eq!(price.units(), 1999);
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Decimal<const P: u8, const S: u8>(i128);

impl<const P: u8, const S: u8> Decimal<P, S> {
    /// So many units of the last digit, such as cents where `S` is 2.
    pub const fn from_units(units: i128) -> Self {
        Self(units)
    }

    /// How many units of the last digit it is.
    pub const fn units(self) -> i128 {
        self.0
    }
}

impl<const P: u8, const S: u8> ColumnType for Decimal<P, S> {
    type Array = Decimal128Array;

    fn data_type() -> Option<DataType> {
        const {
            assert!(1 <= P && P <= 38 && S <= P, "write `Decimal<P, S>` with P from 1 to 38, and S at most P")
        };
        Some(DataType::Decimal128(P, S as i8))
    }

    fn downcast(array: &ArrayRef) -> &Self::Array {
        array.as_primitive()
    }
}

impl<const P: u8, const S: u8> RowValue for Decimal<P, S> {
    fn array(values: impl IntoIterator<Item = Option<Self>>) -> Result<ArrayRef> {
        numbers::<Self, Decimal128Type>(values, |value| {
            let fits = Decimal128Type::is_valid_decimal_precision(value.0, P);
            let refusal = || Error::invalid(format!("{value} has too many digits for {}", type_of::<Self>()));
            fits.then_some(value.0).ok_or_else(refusal)
        })
    }

    fn read_valid(array: &Self::Array, row: usize) -> Result<Self> {
        Ok(Self(array.value(row)))
    }
}

impl<const P: u8, const S: u8> NotVec for Decimal<P, S> {}

/// Text that would have to be rounded is refused.
impl<const P: u8, const S: u8> FromStr for Decimal<P, S> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read_valid(parsed(&StringArray::from(vec![text]), &type_of::<Self>())?.as_primitive(), 0)
    }
}

impl<const P: u8, const S: u8> fmt::Display for Decimal<P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = format!("{:0width$}", self.0.unsigned_abs(), width = usize::from(S) + 1);
        let (whole, fraction) = digits.split_at(digits.len() - usize::from(S));
        f.pad_integral(self.0 >= 0, "", &[whole, fraction].join(if S == 0 { "" } else { "." }))
    }
}

impl<const P: u8, const S: u8> fmt::Debug for Decimal<P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<const P: u8, const S: u8> ops::Add for Decimal<P, S> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.strict_add(other.0))
    }
}

impl<const P: u8, const S: u8> ops::AddAssign for Decimal<P, S> {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<const P: u8, const S: u8> ops::Sub for Decimal<P, S> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.strict_sub(other.0))
    }
}

impl<const P: u8, const S: u8> ops::Neg for Decimal<P, S> {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.strict_neg())
    }
}

impl<const P: u8, const S: u8> ops::Mul<i64> for Decimal<P, S> {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        Self(self.0.strict_mul(factor.into()))
    }
}

impl<const P: u8, const S: u8> iter::Sum for Decimal<P, S> {
    fn sum<I: Iterator<Item = Self>>(values: I) -> Self {
        values.fold(Self::default(), ops::Add::add)
    }
}
