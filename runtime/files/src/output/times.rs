//! Dates, times and durations as text, or else an error. Arrow would write the error in place of the value.

use anabranch_values::per_second;
use arrow::array::timezone::Tz;
use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{DateTime, Offset, SecondsFormat, Utc};

pub(super) const TOO_LARGE: &str =
    "it has a date, time or duration that text cannot hold; write Parquet or Arrow";

pub(super) struct Times<'a> {
    formatter: ArrayFormatter<'a>,
    /// A zoned timestamp's ticks, how many of them make a second, and its zone.
    zoned: Option<(Int64Array, i64, Tz)>,
    text: String,
}

impl<'a> Times<'a> {
    pub(super) fn new(array: &'a dyn Array) -> Result<Self, ArrowError> {
        let zoned = match array.data_type() {
            DataType::Timestamp(unit, Some(zone)) => Some((
                cast(array, &DataType::Int64)?.as_primitive().clone(),
                per_second(*unit),
                zone.parse()?,
            )),
            _ => None,
        };
        Ok(Self {
            formatter: ArrayFormatter::try_new(array, &FormatOptions::new())?,
            zoned,
            text: String::new(),
        })
    }

    pub(super) fn text(&mut self, row: usize) -> Option<&str> {
        self.text.clear();
        match self.with_odd_offset(row) {
            Some(instant) => self.text = instant.to_rfc3339_opts(SecondsFormat::AutoSi, true),
            None => self.formatter.value(row).write(&mut self.text).ok()?,
        }
        Some(self.text.as_str()).filter(|text| *text != "<invalid>")
    }

    /// Zones once had offsets with seconds, which the text form would round. Such a time is written in UTC.
    fn with_odd_offset(&self, row: usize) -> Option<DateTime<Utc>> {
        let (ticks, per_second, zone) = self.zoned.as_ref()?;
        let (seconds, rest) =
            (ticks.value(row).div_euclid(*per_second), ticks.value(row).rem_euclid(*per_second));
        let instant = DateTime::from_timestamp(seconds, (rest * (1_000_000_000 / per_second)) as u32)?;
        (instant.with_timezone(zone).offset().fix().local_minus_utc() % 60 != 0).then_some(instant)
    }
}
