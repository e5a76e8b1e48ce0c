//! Parses the values of a column into an Arrow array.

use anyhow::{Result, bail};
use arrow::array::{
    ArrayBuilder, ArrayRef, BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder, StringBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};

use super::moment::Moment;
use super::number::{MAX_DIGITS, Number, non_finite};
use super::quote;
use super::record::trim;
use crate::options::{DateOrder, Mark, Type};

/// A type, and how its values are spelled.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    Text,
    Bool,
    Int(Mark),
    Float(Mark),
    /// With its scale.
    Decimal(Mark, i8),
    Date(DateOrder),
    Timestamp {
        order: DateOrder,
        in_nanos: bool,
        in_utc: bool,
    },
}

pub(super) struct Column {
    name: String,
    reading: Reading,
    values: Values,
}

/// Dates and timestamps are integers until a batch ends.
enum Values {
    Text(StringBuilder),
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Decimal(Decimal128Builder),
}

impl Column {
    pub(super) fn new(name: &str, reading: Reading) -> Self {
        // Builders start empty, because a file may have thousands of columns.
        let values = match reading {
            Reading::Text => Values::Text(StringBuilder::with_capacity(0, 0)),
            Reading::Bool => Values::Bool(BooleanBuilder::with_capacity(0)),
            Reading::Float(_) => Values::Float(Float64Builder::with_capacity(0)),
            Reading::Decimal(_, scale) => Values::Decimal(
                Decimal128Builder::with_capacity(0).with_data_type(DataType::Decimal128(MAX_DIGITS, scale)),
            ),
            _ => Values::Int(Int64Builder::with_capacity(0)),
        };
        Self { name: name.to_owned(), reading, values }
    }

    pub(super) fn data_type(&self) -> DataType {
        match self.reading {
            Reading::Text => DataType::Utf8,
            Reading::Bool => DataType::Boolean,
            Reading::Int(_) => DataType::Int64,
            Reading::Float(_) => DataType::Float64,
            Reading::Decimal(_, scale) => DataType::Decimal128(MAX_DIGITS, scale),
            Reading::Date(_) => DataType::Date32,
            Reading::Timestamp { in_nanos, in_utc, .. } => {
                let unit = if in_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                DataType::Timestamp(unit, in_utc.then(|| "UTC".into()))
            }
        }
    }

    /// Sets the value of a row. The rows before it that got none are NULL.
    pub(super) fn push(&mut self, row: usize, value: &str, line: u64) -> Result<()> {
        self.fill_to(row);
        if self.try_push(value).is_none() && !is_missing(trim(value)) {
            bail!(
                "line {line} has {} in column {}, which cannot be read as {}; if it stands for a missing value, \
                 name it with --null",
                quote(value),
                quote(&self.name),
                self.data_type()
            );
        }
        Ok(())
    }

    fn try_push(&mut self, untrimmed: &str) -> Option<()> {
        let value = trim(untrimmed);
        match (&mut self.values, self.reading) {
            (Values::Text(values), _) => values.append_value(untrimmed),
            (Values::Bool(values), _) => values.append_value(boolean(value)?),
            (Values::Int(values), Reading::Int(mark)) => {
                values.append_value(Number::parse(value, mark)?.to_int()?)
            }
            (Values::Int(values), Reading::Date(order)) => {
                values.append_value(Moment::parse(value).filter(|it| it.time.is_none())?.days(order)?.into());
            }
            (Values::Int(values), Reading::Timestamp { order, in_nanos, .. }) => {
                values.append_value(Moment::parse(value)?.ticks(order, in_nanos)?);
            }
            (Values::Float(values), Reading::Float(mark)) => {
                let float = Number::parse(value, mark).and_then(Number::to_float);
                values.append_value(float.or_else(|| non_finite(value))?);
            }
            (Values::Decimal(values), Reading::Decimal(mark, scale)) => {
                values.append_value(Number::parse(value, mark)?.scaled(scale)?);
            }
            _ => return None,
        }
        Some(())
    }

    fn fill_to(&mut self, rows: usize) -> &mut dyn ArrayBuilder {
        macro_rules! filled {
            ($($kind:ident),*) => {
                match &mut self.values {
                    $(Values::$kind(values) => {
                        if values.len() < rows {
                            values.append_nulls(rows - values.len());
                        }
                        values
                    })*
                }
            };
        }
        filled!(Text, Bool, Int, Float, Decimal)
    }

    /// The rows since the last call, of which there are this many.
    pub(super) fn finish(&mut self, rows: usize) -> Result<ArrayRef> {
        Ok(cast(&self.fill_to(rows).finish(), &self.data_type())?)
    }
}

/// Says why a value cannot be of the type that `--type` gave its column, however the other values turn out to be spelled.
pub(super) fn misfit(name: &str, wanted: Type, value: &str) -> Option<String> {
    let reading = |(mark, order)| match wanted {
        Type::Text => Reading::Text,
        Type::Bool => Reading::Bool,
        Type::Int => Reading::Int(mark),
        Type::Float | Type::Decimal => Reading::Float(mark),
        Type::Date => Reading::Date(order),
        Type::Timestamp => Reading::Timestamp { order, in_nanos: false, in_utc: false },
    };
    let readings = [(Mark::Point, DateOrder::Dmy), (Mark::Comma, DateOrder::Mdy)].map(reading);
    let in_nanos = |reading| match reading {
        Reading::Timestamp { order, in_utc, .. } => {
            Some(Reading::Timestamp { order, in_nanos: true, in_utc })
        }
        _ => None,
    };
    let mut readings = readings.into_iter().chain(readings.into_iter().filter_map(in_nanos));
    let fits = is_missing(trim(value))
        || ((wanted != Type::Decimal || non_finite(trim(value)).is_none())
            && readings.any(|reading| Column::new("", reading).try_push(value).is_some()));
    (!fits).then(|| format!("{} in column {} does not fit its --type", quote(value), quote(name)))
}

pub(super) fn boolean(value: &str) -> Option<bool> {
    if value.eq_ignore_ascii_case("true") {
        Some(true)
    } else {
        value.eq_ignore_ascii_case("false").then_some(false)
    }
}

/// What stands for a missing number, date or boolean. Among text it is text: NA is also Namibia.
pub(super) fn is_missing(value: &str) -> bool {
    ["", "NA", "N/A", "#N/A", "NULL", "\\N"].iter().any(|word| value.eq_ignore_ascii_case(word))
}
