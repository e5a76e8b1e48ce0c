//! One Arrow value.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Float64Array, Int32Array, Int64Array, NullArray, RecordBatch,
    StringArray, UInt32Array, UInt64Array,
};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::{Error, Result, batch};

/// One value of any Arrow type. As a field of [`Args`](crate::Args), it is a constant of type ANY.
#[derive(Clone)]
pub struct Value(pub(super) ArrayRef);

impl Value {
    /// A NULL of no type.
    pub fn null() -> Self {
        Self(Arc::new(NullArray::new(1)))
    }

    /// The only value of an array. Any other length is refused.
    pub fn from_array(array: ArrayRef) -> Result<Self> {
        match array.len() {
            1 => Ok(Self(array)),
            rows => Err(Error::invalid(format!("a value is an array of one row, not {rows}"))),
        }
    }

    /// A time, a decimal, a list or a struct as a value. One that its Arrow type cannot hold exactly is refused.
    ///
    /// ```
    /// # use anabranch_core as anabranch;
    /// use anabranch::chrono::NaiveDate;
    ///
    /// let day = NaiveDate::from_ymd_opt(2026, 3, 29).unwrap();
    /// assert_eq!(anabranch::Value::of(day).unwrap().to_string(), "2026-03-29");
    /// ```
    pub fn of<T: super::RowValue>(value: T) -> Result<Self> {
        T::array([Some(value)]).map(Self)
    }

    /// The value as an array of one row.
    pub fn array(&self) -> &ArrayRef {
        &self.0
    }

    /// Its type.
    pub fn data_type(&self) -> &DataType {
        self.0.data_type()
    }

    /// Whether it is NULL.
    pub fn is_null(&self) -> bool {
        self.0.logical_null_count() > 0
    }

    /// The value as a constant type of [`Args`](crate::Args), converted exactly or refused.
    ///
    /// ```
    /// # use anabranch_core as anabranch;
    /// assert_eq!(anabranch::Value::from("42").get::<i64>().unwrap(), 42);
    /// ```
    pub fn get<T: super::field::Constant>(&self) -> Result<T> {
        T::from_value(self)
    }
}

macro_rules! value_from {
    ($($native:ty => $array:ty),*) => {$(
        impl From<$native> for Value {
            fn from(value: $native) -> Self {
                Self(Arc::new(<$array>::from_iter([Some(value)])))
            }
        }
    )*};
}

value_from!(
    bool => BooleanArray, i32 => Int32Array, i64 => Int64Array, u32 => UInt32Array, u64 => UInt64Array,
    f64 => Float64Array, &str => StringArray, String => StringArray, &[u8] => BinaryArray, Vec<u8> => BinaryArray
);

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        Self::from(value as u64)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(Self::null, Into::into)
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0.clone()
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ArrayFormatter::try_new(&self.0, &FormatOptions::new().with_null("NULL")) {
            Ok(formatter) => formatter.value(0).fmt(f),
            Err(_) => write!(f, "<{}>", self.data_type()),
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}: {}", self.data_type())
    }
}

/// A value is written as an Arrow IPC stream, so a handler's state can hold one.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let row = RecordBatch::try_from_iter_with_nullable([("value", self.0.clone(), true)]);
        batch::serialize(&row.map_err(ser::Error::custom)?, serializer)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let row = batch::deserialize(deserializer)?;
        let array = row.columns().first().ok_or_else(|| de::Error::custom("a value without a column"))?;
        Self::from_array(array.clone()).map_err(de::Error::custom)
    }
}
