//! Counting distinct values in little memory, with Apache DataSketches' HyperLogLog.

use std::sync::Arc;

use anabranch_core::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use anabranch_core::arrow::datatypes::{DataType, Field, IntervalUnit};
use anabranch_core::arrow::row::{RowConverter, SortField};
use anabranch_core::{Aggregate, Any, Args, Bind, Column, Context, Error, Function, Groups, Result};
use anabranch_values::has_type;
use datasketches::hash::value::raw_bytes;
use datasketches::hll::{Coupon, HllSketch, HllType, HllUnion};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::values::{canonical, check_comparable, plain};

/// 2^14 registers give a standard error of 0.8%. A sketch of few values is small, and all but exact.
const LOG_REGISTERS: u8 = 14;

/// `approx_distinct(value)`: about how many distinct values a group has, NULL aside.
pub fn approx_distinct() -> Function {
    Function::aggregate("approx_distinct", ApproxDistinct)
        .with_description("Estimates the number of distinct values, with a standard error of 0.8%.")
        .with_example("SELECT approx_distinct(range % 100) FROM range(10000)", "About 100.")
}

/// Whether hours were carried into days, and days into months, before intervals were hashed.
///
/// Release 0.1.0 did not carry them, so one interval would count twice in a sketch that has both forms.
#[derive(Clone, Copy, PartialEq)]
enum Intervals {
    /// Also for a sketch of any other type.
    AsSent,
    Carried,
    Mixed,
}

// Stored before a sketch of intervals. A sketch's own first byte is never below 2.
const CARRIED: u8 = 0;
const MIXED: u8 = 1;

pub(crate) struct Distinct {
    sketch: HllSketch,
    /// `None` until there is a value.
    intervals: Option<Intervals>,
}

impl Distinct {
    /// `is_carried` is what [`has_carried_intervals`] says of the value's column.
    fn add(&mut self, value: Coupon, is_carried: bool) {
        self.note(if is_carried { Intervals::Carried } else { Intervals::AsSent });
        self.sketch.update_with_coupon(value);
    }

    /// Adds the values of a [`plain`] column.
    pub(crate) fn add_column(&mut self, field: &Field, column: &ArrayRef) -> Result<()> {
        let mut values = Vec::with_capacity(column.len());
        for_each_value(field, column, |_, value| values.push(coupon(value)))?;
        if let Some((&first, others)) = values.split_first() {
            self.add(first, has_carried_intervals(field));
            self.sketch.update_with_coupons(others.iter().copied());
        }
        Ok(())
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        let mut union = HllUnion::new(LOG_REGISTERS).expect("the size is valid");
        union.update(&self.sketch);
        union.update(&other.sketch);
        self.sketch = union.to_sketch(HllType::Hll8);
        other.intervals.into_iter().for_each(|intervals| self.note(intervals));
    }

    /// This estimator reads the registers alone, so the order of the values does not matter.
    pub(crate) fn estimate(&self) -> Option<i64> {
        (self.intervals != Some(Intervals::Mixed)).then(|| self.sketch.composite_estimate().round() as i64)
    }

    fn note(&mut self, intervals: Intervals) {
        if *self.intervals.get_or_insert(intervals) != intervals {
            self.intervals = Some(Intervals::Mixed);
        }
    }

    fn encode(&self) -> Vec<u8> {
        match self.intervals {
            Some(Intervals::Carried) => [vec![CARRIED], self.sketch.serialize()].concat(),
            Some(Intervals::Mixed) => [vec![MIXED], self.sketch.serialize()].concat(),
            Some(Intervals::AsSent) | None => self.sketch.serialize(),
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let (intervals, sketch) = match bytes {
            [CARRIED, sketch @ ..] => (Intervals::Carried, sketch),
            [MIXED, sketch @ ..] => (Intervals::Mixed, sketch),
            sketch => (Intervals::AsSent, sketch),
        };
        let sketch = HllSketch::deserialize(sketch).map_err(Error::failed)?;
        Ok(Self { intervals: (!sketch.is_empty()).then_some(intervals), sketch })
    }
}

impl Default for Distinct {
    fn default() -> Self {
        Self {
            sketch: HllSketch::new(LOG_REGISTERS, HllType::Hll8).expect("the size is valid"),
            intervals: None,
        }
    }
}

impl Serialize for Distinct {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.encode())
    }
}

impl<'de> Deserialize<'de> for Distinct {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(&Vec::<u8>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// What a sketch keeps of a value. It is inlined, so that a known width shortens the hash.
#[inline(always)]
fn coupon(value: &[u8]) -> Coupon {
    Coupon::from_value(raw_bytes::from_slice(value))
}

fn has_carried_intervals(field: &Field) -> bool {
    has_type(field.data_type(), |leaf| {
        matches!(leaf, DataType::Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano))
    })
}

/// Visits each row of a [`plain`] column that is not NULL, with bytes that stand for its value.
fn for_each_value(field: &Field, column: &ArrayRef, mut visit: impl FnMut(usize, &[u8])) -> Result<()> {
    let column = &canonical(field, column)?;
    let nulls = column.logical_nulls();
    let rows = (0..column.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
    match (column.data_type(), column.data_type().primitive_width()) {
        (_, Some(width)) => {
            let data = column.to_data();
            let values = &data.buffers()[0][data.offset() * width..];
            match width {
                8 => rows.for_each(|row| visit(row, &values[row * 8..][..8])),
                _ => rows.for_each(|row| visit(row, &values[row * width..][..width])),
            }
        }
        (DataType::Utf8, _) => {
            let texts = column.as_string::<i32>();
            rows.for_each(|row| visit(row, texts.value(row).as_bytes()))
        }
        (DataType::LargeUtf8, _) => {
            let texts = column.as_string::<i64>();
            rows.for_each(|row| visit(row, texts.value(row).as_bytes()))
        }
        (DataType::Binary, _) => rows.for_each(|row| visit(row, column.as_binary::<i32>().value(row))),
        (DataType::Boolean, _) => rows.for_each(|row| visit(row, &[column.as_boolean().value(row).into()])),
        (other, _) => {
            let encoded = RowConverter::new(vec![SortField::new(other.clone())])?
                .convert_columns(std::slice::from_ref(column))?;
            rows.for_each(|row| visit(row, encoded.row(row).data()));
        }
    }
    Ok(())
}

#[derive(Args)]
struct ApproxDistinctArgs {
    /// The values to count.
    value: Column<Any>,
}

struct ApproxDistinct;

impl Aggregate for ApproxDistinct {
    type Args = ApproxDistinctArgs;
    type State = Distinct;
    type Returns = i64;

    async fn bind(&self, bind: &mut Bind<Self::Args>) -> Result<DataType> {
        check_comparable(bind.input_schema().field(0)).map(|()| DataType::Int64)
    }

    fn update(
        &self,
        cx: &Context<Self::Args>,
        groups: &mut Groups<Distinct>,
        input: &RecordBatch,
    ) -> Result<()> {
        let (field, column) = plain(cx.input_schema().field(0), cx.args().value.of(input))?;
        let is_carried = has_carried_intervals(&field);
        for_each_value(&field, &column, |row, value| groups.state(row).add(coupon(value), is_carried))
    }

    fn merge(&self, _: &Context<Self::Args>, distinct: &mut Distinct, other: &Distinct) -> Result<()> {
        distinct.merge(other);
        Ok(())
    }

    fn finish(&self, _: &Context<Self::Args>, states: &[Option<&Distinct>]) -> Result<ArrayRef> {
        let estimates = states.iter().map(|state| state.map_or(Some(0), Distinct::estimate));
        let estimates = estimates.collect::<Option<Vec<_>>>().ok_or_else(|| {
            Error::invalid(
                "an earlier release counted some of these intervals in another way; run the call again",
            )
        })?;
        Ok(Arc::new(Int64Array::from(estimates)))
    }

    fn state_size(&self, distinct: &Distinct) -> usize {
        distinct.sketch.estimated_size()
    }
}

#[cfg(test)]
mod tests {
    use anabranch_core::arrow::array::{
        FixedSizeBinaryArray, LargeBinaryArray, ListArray, StringArray, StructArray,
    };
    use anabranch_core::arrow::datatypes::Int16Type;

    use super::*;

    /// A stored sketch holds hashes of these bytes. Were Arrow's row format to change, a value that was counted
    /// before an upgrade would count again after it. The functions' state version must then go up.
    #[test]
    fn the_bytes_that_stand_for_a_value_do_not_change() {
        let list = Arc::new(ListArray::from_iter_primitive::<Int16Type, _, _>([Some([Some(1), None])]));
        let text: ArrayRef = Arc::new(StringArray::from(vec!["a"]));
        let columns: [(ArrayRef, &str); 4] = [
            (Arc::new(LargeBinaryArray::from_vec(vec![b"ab"])), "02616200000000000002"),
            (Arc::new(FixedSizeBinaryArray::try_from_iter([b"ab"].iter()).unwrap()), "016162"),
            (Arc::new(StructArray::try_from(vec![("s", text)]).unwrap()), "0102610000000000000001"),
            (list, "020180010000000000030200000000000000000301"),
        ];
        let mut found = Vec::new();
        for (column, _) in &columns {
            let field = Field::new("", column.data_type().clone(), true);
            for_each_value(&field, column, |_, bytes| found.push(hex::encode(bytes))).unwrap();
        }
        assert_eq!(found, columns.map(|(_, bytes)| bytes));
    }

    #[test]
    fn intervals_that_were_hashed_in_two_ways_give_no_estimate() {
        let stored = |is_carried| {
            let mut distinct = Distinct::default();
            distinct.add(coupon(b"a day"), is_carried);
            distinct.encode()
        };
        let (old, new) = (stored(false), stored(true));
        assert_eq!(new, [&[0], &old[..]].concat());
        for (a, b, estimate) in [(&old, &old, Some(1)), (&new, &new, Some(1)), (&old, &new, None)] {
            let mut merged = Distinct::decode(&Distinct::default().encode()).unwrap();
            [a, b].iter().for_each(|part| merged.merge(&Distinct::decode(part).unwrap()));
            assert_eq!(Distinct::decode(&merged.encode()).unwrap().estimate(), estimate);
        }
    }
}
