//! DuckDB's types, and which of them an Arrow field stands for.

use std::fmt;

use anabranch_values::Extension;
use arrow::datatypes::{DataType, Field, TimeUnit};

/// The most digits of a decimal.
pub(super) const MAX_DIGITS: u8 = 38;
/// The most digits of a decimal that DuckDB holds in 64 bits.
pub(super) const MAX_SHORT_DIGITS: u8 = 18;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Type {
    Null,
    Boolean,
    /// Any integer but the unsigned one of 128 bits.
    Integer {
        bits: u8,
        signed: bool,
    },
    UHugeInt,
    Float,
    Double,
    Decimal {
        digits: u8,
        scale: u8,
    },
    Text,
    /// A dictionary of text. It acts as text, except when it is ordered against another.
    Enum,
    Blob,
    /// A type whose values are ordered as their bytes are.
    Bytes(&'static str),
    Date,
    Time(TimeUnit),
    TimeTz,
    Timestamp {
        unit: TimeUnit,
        zoned: bool,
    },
    Interval,
    List(Box<Type>),
    Struct(Vec<(String, Type)>),
    /// A type that can only be tested for NULL.
    Other(DataType),
    /// An extension type that we do not know.
    Unknown(String),
}

impl Type {
    pub(super) const HUGEINT: Self = Self::Integer { bits: 128, signed: true };
    pub(super) const UUID: Self = Self::Bytes("UUID");
    pub(super) const BIT: Self = Self::Bytes("BIT");

    pub(super) fn of(field: &Field) -> Self {
        match Extension::of(field) {
            None => match field.extension_type_name() {
                Some(name) => Self::Unknown(name.to_owned()),
                None => Self::of_storage(field.data_type()),
            },
            Some(Extension::Bool8) => Self::Boolean,
            Some(Extension::Uuid) => Self::UUID,
            Some(Extension::Json) => Self::Text,
            Some(Extension::HugeInt) => Self::HUGEINT,
            Some(Extension::UHugeInt) => Self::UHugeInt,
            Some(Extension::TimeTz) => Self::TimeTz,
            Some(Extension::Bit) => Self::BIT,
            Some(Extension::BigNum) => Self::Bytes("BIGNUM"),
            Some(Extension::Geometry(_)) => Self::Other(field.data_type().clone()),
            Some(Extension::Unordered(name) | Extension::Unknown(name)) => Self::Unknown(name.to_owned()),
        }
    }

    pub(super) fn of_storage(storage: &DataType) -> Self {
        use DataType::*;
        match storage {
            Null => Self::Null,
            Boolean => Self::Boolean,
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | UInt64 => Self::Integer {
                bits: storage.primitive_width().map_or(64, |bytes| bytes as u8 * 8),
                signed: storage.is_signed_integer(),
            },
            Float16 | Float32 => Self::Float,
            Float64 => Self::Double,
            &(Decimal32(digits, scale)
            | Decimal64(digits, scale)
            | Decimal128(digits, scale)
            | Decimal256(digits, scale))
                if (1..=MAX_DIGITS).contains(&digits) && (0..=digits as i8).contains(&scale) =>
            {
                Self::Decimal { digits, scale: scale as u8 }
            }
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Blob,
            Date32 | Date64 => Self::Date,
            Time32(unit) | Time64(unit) => Self::Time(*unit),
            Timestamp(unit, zone) => Self::Timestamp { unit: *unit, zoned: zone.is_some() },
            Interval(_) | Duration(_) => Self::Interval,
            List(item)
            | LargeList(item)
            | FixedSizeList(item, _)
            | ListView(item)
            | LargeListView(item)
            | Map(item, _) => Self::List(Box::new(Self::of(item))),
            Struct(fields) => {
                Self::Struct(fields.iter().map(|field| (field.name().clone(), Self::of(field))).collect())
            }
            Dictionary(_, values) => match Self::of_storage(values) {
                Self::Text => Self::Enum,
                other => other,
            },
            RunEndEncoded(_, values) => Self::of(values),
            _ => Self::Other(storage.clone()),
        }
    }

    /// The Arrow type in which values are held. Outside lists and structs, text and bytes may have any layout.
    pub(super) fn storage(&self) -> DataType {
        match self {
            Self::Null | Self::Unknown(_) => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Integer { bits: 8, signed: true } => DataType::Int8,
            Self::Integer { bits: 16, signed: true } => DataType::Int16,
            Self::Integer { bits: 32, signed: true } | Self::Date => DataType::Int32,
            Self::Integer { bits: 64, signed: true } | Self::Time(_) | Self::Timestamp { .. } => {
                DataType::Int64
            }
            Self::Integer { bits: 8, .. } => DataType::UInt8,
            Self::Integer { bits: 16, .. } => DataType::UInt16,
            Self::Integer { bits: 32, .. } => DataType::UInt32,
            Self::Integer { bits: 64, .. } => DataType::UInt64,
            Self::Integer { .. } | Self::UHugeInt | Self::Decimal { .. } | Self::TimeTz | Self::Interval => {
                DataType::Decimal128(MAX_DIGITS, 0)
            }
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Text | Self::Enum => DataType::Utf8View,
            Self::Blob | Self::Bytes(_) => DataType::BinaryView,
            Self::List(item) => DataType::new_large_list(item.storage(), true),
            Self::Struct(fields) => DataType::Struct(
                fields.iter().map(|(name, of)| Field::new(name, of.storage(), true)).collect(),
            ),
            Self::Other(storage) => storage.clone(),
        }
    }

    pub(super) fn is_number(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Float | Self::Double | Self::Decimal { .. })
    }

    pub(super) fn is_temporal(&self) -> bool {
        matches!(self, Self::Date | Self::Time(_) | Self::TimeTz | Self::Timestamp { .. } | Self::Interval)
    }

    pub(super) fn is_comparable(&self) -> bool {
        !self.has(|part| matches!(part, Self::Other(_) | Self::Unknown(_)))
    }

    pub(super) fn has_enum(&self) -> bool {
        self.has(|part| *part == Self::Enum)
    }

    fn has(&self, test: fn(&Self) -> bool) -> bool {
        match self {
            Self::List(item) => item.has(test),
            Self::Struct(fields) => fields.iter().any(|(_, of)| of.has(test)),
            _ => test(self),
        }
    }

    /// The digits and scale of the decimal that an integer or decimal counts as.
    pub(super) fn as_decimal(&self) -> Option<(u8, u8)> {
        match *self {
            Self::Decimal { digits, scale } => Some((digits, scale)),
            Self::Integer { bits: 128, .. } => Some((MAX_DIGITS, 0)),
            Self::Integer { .. } => Some((self.range().1.ilog10() as u8 + 1, 0)),
            _ => None,
        }
    }

    /// The least and greatest value of an integer, or of a decimal without its point.
    pub(super) fn range(&self) -> (i128, i128) {
        match *self {
            Self::Integer { bits, signed: true } => (i128::MIN >> (128 - bits), i128::MAX >> (128 - bits)),
            Self::Integer { bits, signed: false } => (0, (1 << bits) - 1),
            Self::Decimal { digits, .. } => (1 - power_of_ten(digits), power_of_ten(digits) - 1),
            _ => (i128::MIN, i128::MAX),
        }
    }
}

pub(super) fn power_of_ten(exponent: u8) -> i128 {
    10_i128.pow(exponent.into())
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer { bits, signed } => write!(f, "{}INT{bits}", if *signed { "" } else { "U" }),
            Self::Decimal { digits, scale } => write!(f, "DECIMAL({digits}, {scale})"),
            Self::Bytes(name) => f.write_str(name),
            Self::Time(_) => f.write_str("TIME"),
            Self::Timestamp { zoned, .. } => f.write_str(if *zoned { "TIMESTAMPTZ" } else { "TIMESTAMP" }),
            Self::List(item) => write!(f, "{item}[]"),
            Self::Struct(_) => f.write_str("STRUCT"),
            Self::Other(storage) => write!(f, "{storage}"),
            Self::Unknown(name) => write!(f, "{name:?}"),
            _ => f.write_str(&format!("{self:?}").to_uppercase()),
        }
    }
}
