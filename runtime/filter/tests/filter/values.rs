//! DuckDB's value rules. An outcome is written with a letter for each row: T, F, or N for NULL.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_filter::{Error, ErrorKind, Expr, Filter, History, col};
use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType::*, *};

/// A table of the one column `x`.
struct Table(Field, ArrayRef);

impl Table {
    fn new(array: ArrayRef) -> Self {
        Self(Field::new("x", array.data_type().clone(), true), array)
    }

    fn of(data_type: DataType, values: &str) -> Self {
        Self::new(of(data_type, values))
    }

    fn extension(self, name: &str) -> Self {
        let metadata = HashMap::from([("ARROW:extension:name".to_owned(), name.to_owned())]);
        Self(self.0.with_metadata(metadata), self.1)
    }

    fn duckdb(self, type_name: &str) -> Self {
        let details = format!(r#"{{"type_name": "{type_name}", "vendor_name": "DuckDB"}}"#);
        let metadata = [("ARROW:extension:name", "arrow.opaque"), ("ARROW:extension:metadata", &details)];
        Self(
            self.0.with_metadata(HashMap::from(
                metadata.map(|(key, value)| (key.to_owned(), value.to_owned())),
            )),
            self.1,
        )
    }

    fn passing(&self, condition: Expr) -> Result<Vec<bool>, Error> {
        let history = History::bind(&Filter::from(condition), &Schema::new(vec![self.0.clone()]))?;
        let mask = history.predicates().evaluate(self.1.len(), |_| Some(&self.1))?;
        Ok(mask.map_or(vec![true; self.1.len()], |mask| mask.values().iter().collect()))
    }

    fn outcome(&self, condition: Expr) -> String {
        let rows =
            self.passing(condition.clone()).unwrap().into_iter().zip(self.passing(!condition).unwrap());
        let letter = |row| match row {
            (true, false) => 'T',
            (false, true) => 'F',
            (false, false) => 'N',
            (true, true) => panic!("a row passes both a condition and its opposite"),
        };
        rows.map(letter).collect()
    }

    fn error(&self, condition: Expr) -> ErrorKind {
        self.passing(condition).unwrap_err().kind()
    }
}

fn x() -> Expr {
    col("x")
}

fn text(values: &[&str]) -> ArrayRef {
    Arc::new(values.iter().map(|&value| (value != "NULL").then_some(value)).collect::<StringArray>())
}

/// Parses values that are separated by spaces.
fn of(data_type: DataType, values: &str) -> ArrayRef {
    let values = text(&values.split_whitespace().collect::<Vec<_>>());
    let array = cast(&values, &data_type).unwrap();
    assert_eq!(array.logical_null_count(), values.null_count());
    array
}

fn lists(lengths: &[usize], items: ArrayRef) -> ArrayRef {
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths.iter().copied()), items, None))
}

fn dictionary() -> DataType {
    Dictionary(Box::new(UInt8), Box::new(Utf8))
}

#[test]
fn every_layout_has_comparisons_sets_and_null_tests() {
    let numbers = [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float32, Float64];
    let decimals = [Decimal32(4, 1), Decimal64(12, 2), Decimal128(38, 10), Decimal256(20, 0)];
    let bytes = [Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView, dictionary()];
    let mut cases: Vec<_> =
        numbers.into_iter().chain(decimals).chain(bytes).map(|to| of(to, "9 1 2 3 NULL")).collect();
    let zoned = Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let dates = "2030-01-01 1969-01-01 2000-01-01 2024-01-01 NULL";
    cases.extend([Date32, Date64, Timestamp(TimeUnit::Second, None), zoned].map(|to| of(to, dates)));
    let times = "09:00:00 01:00:00 02:00:00 03:00:00 NULL";
    cases.extend([Time32(TimeUnit::Second), Time64(TimeUnit::Nanosecond)].map(|to| of(to, times)));
    let counts = of(Int64, "9 1 2 3 NULL");
    let runs =
        RunEndEncoded(Field::new("run_ends", Int32, false).into(), Field::new("values", Int64, true).into());
    cases.extend([Duration(TimeUnit::Second), runs].map(|to| cast(&counts, &to).unwrap()));
    for array in cases {
        let (table, two, name) = (Table::new(array.slice(1, 4)), array.slice(2, 1), array.data_type());
        if *name != dictionary() {
            assert_eq!(table.outcome(x().le(two.clone())), "TTFN", "{name}");
        }
        assert_eq!(table.outcome(x().is_distinct_from(two.clone())), "TFTT", "{name}");
        assert_eq!(table.outcome(x().is_in_array(two)), "FTFN", "{name}");
        assert_eq!(table.outcome(x().is_null()), "FFFT", "{name}");
    }
}

#[test]
fn zeros_are_equal_and_nans_are_equal_and_greatest() {
    let values = vec![-0.0, 0.0, -f64::NAN, f64::from_bits(f64::NAN.to_bits() + 1), f64::INFINITY];
    let table = Table::new(Arc::new(Float64Array::from(values)));
    assert_eq!(table.outcome(x().eq(0.0)), "TTFFF");
    assert_eq!(table.outcome(x().gt(f64::INFINITY)), "FFTTF");
    assert_eq!(table.outcome(x().is_in([-0.0, f64::NAN])), "TTTTF");
    assert_eq!(table.outcome((x() - x()).gt(0.0)), "FFTTT");
    assert_eq!(table.outcome(Expr::from(lists(&[1], of(Float64, "-0.0"))).list_contains(x())), "TTFFF");
}

#[test]
fn null_in_a_set_makes_a_miss_unknown_and_an_empty_set_is_false() {
    for to in [Int32, Utf8] {
        let table = Table::of(to.clone(), "1 2 NULL");
        assert_eq!(table.outcome(x().is_in_array(of(to.clone(), "1 NULL"))), "TNN");
        assert_eq!(table.outcome(x().is_in_array(of(to, ""))), "FFF");
        assert_eq!(table.outcome(x().is_in_array(new_null_array(&Null, 1))), "NNN");
    }
}

#[test]
fn mixed_numbers_are_widened() {
    assert_eq!(Table::of(UInt64, "18446744073709551615 0").outcome(x().gt(-1_i64)), "TT");
    assert_eq!(Table::of(Int8, "44 1").outcome(x().is_in([300, 1])), "FT");
    assert_eq!(Table::of(Int32, "16777217").outcome(x().eq(16_777_216_f32)), "T");
    assert_eq!(Table::of(Decimal128(4, 1), "1.5 2.0").outcome(x().eq(2)), "FT");
}

#[test]
fn integers_and_decimals_fail_on_overflow_and_floats_do_not() {
    for table in [Table::of(Int8, "12"), Table::of(Decimal128(18, 0), "1000000000")] {
        assert_eq!(table.error((x() * x()).is_null()), ErrorKind::Evaluation);
    }
    assert_eq!(Table::of(Int8, "-128").error((-x()).is_null()), ErrorKind::Evaluation);
    assert_eq!(Table::of(UInt8, "1").outcome((-x()).eq(255)), "T");
    assert_eq!(Table::of(Float64, "1e300").outcome((x() * x()).eq(f64::INFINITY)), "T");
    let product = (x() * of(Decimal128(6, 2), "0.25")).eq(of(Decimal128(10, 3), "249.975"));
    assert_eq!(Table::of(Decimal128(4, 1), "999.9").outcome(product), "T");
}

#[test]
fn casts_round_as_in_duckdb() {
    for (from, value, to, expected) in [
        (Float64, "2.5", Int32, "2"),
        (Float64, "2.7", Int32, "3"),
        (Float64, "3.5", Int32, "4"),
        (Decimal128(4, 1), "2.5", Int32, "3"),
        (Decimal128(4, 1), "-2.5", Int32, "-3"),
        (Float64, "0.25", Decimal128(4, 1), "0.3"),
        (Int32, "-12", Utf8, "-12"),
    ] {
        assert_eq!(Table::of(from, value).outcome(x().cast(to.clone()).eq(of(to, expected))), "T", "{value}");
    }
}

#[test]
fn a_cast_out_of_range_fails() {
    for (value, to) in
        [("NaN", Int64), ("127.6", Int8), ("-0.4", UInt8), ("1e300", Float32), ("999.96", Decimal128(4, 1))]
    {
        assert_eq!(Table::of(Float64, value).error(x().cast(to).is_null()), ErrorKind::Evaluation, "{value}");
    }
}

#[test]
fn a_condition_does_not_fail_on_rows_that_an_earlier_one_settled() {
    let (table, seven) = (Table::of(Int64, "7 8 1000"), || x().cast(Int8).eq(7));
    assert_eq!(table.passing(x().lt(100).and(seven())).unwrap(), [true, false, false]);
    assert_eq!(table.passing(x().ge(100).or(seven())).unwrap(), [true, false, true]);
    assert_eq!(table.error(x().ge(100).and(seven())), ErrorKind::Evaluation);
}

#[test]
fn intervals_carry_days_and_months() {
    let intervals = |values: &[&str]| cast(&text(values), &Interval(IntervalUnit::MonthDayNano)).unwrap();
    let table = Table::new(intervals(&["1 month", "30 days", "720 hours", "31 days", "29 days"]));
    assert_eq!(table.outcome(x().is_in_array(intervals(&["30 days"]))), "TTTFF");
    assert_eq!(table.outcome(x().gt(intervals(&["1 month"]))), "FFFTF");
}

#[test]
fn a_dictionary_is_text_against_text_and_an_enum_against_an_enum() {
    let (table, sizes) =
        (Table::of(dictionary(), "large small NULL"), of(dictionary(), "small medium large"));
    assert_eq!(table.outcome(x().lt("medium")), "TFN");
    assert_eq!(table.outcome(x().lt(sizes.slice(1, 1))), "FTN");
    assert_eq!(table.error(x().lt(of(dictionary(), "small"))), ErrorKind::Evaluation);
    assert_eq!(table.error(x().lt(x())), ErrorKind::Unsupported);
}

#[test]
fn a_field_of_a_null_struct_is_null() {
    let (fields, nulls) = (vec![Field::new("n", Int32, true)], NullBuffer::from(vec![true, false, true]));
    let table =
        Table::new(Arc::new(StructArray::new(fields.into(), vec![of(Int32, "1 1 NULL")], Some(nulls))));
    assert_eq!(table.outcome(x().field("n").eq(1)), "TNN");
    assert_eq!(table.outcome(x().field("n").is_null()), "FTT");
}

#[test]
fn text_functions_match_literally_in_every_layout() {
    for layout in [Utf8, LargeUtf8, Utf8View, dictionary()] {
        let table = Table::of(layout, "a%c abc A%c NULL");
        assert_eq!(table.outcome(x().starts_with("a%")), "TFFN");
        assert_eq!(table.outcome(x().ends_with("%c")), "TFTN");
        assert_eq!(table.outcome(x().contains("")), "TTTN");
        assert_eq!(table.outcome(x().contains(text(&["NULL"]))), "NNNN");
    }
}

#[test]
fn lists_pass_over_nulls_in_a_search_and_sort_them_last() {
    let table = Table::new(lists(&[1, 2, 2, 0], of(Int32, "5 1 NULL 1 2")).slice(1, 3));
    assert_eq!(table.outcome(x().list_contains(2_i64)), "FTF");
    assert_eq!(table.outcome(x().list_contains(of(Int64, "NULL"))), "NNN");
    assert_eq!(table.outcome(x().gt(lists(&[2], of(Int32, "1 2")))), "TFF");
    assert_eq!(table.outcome(x().is_in_array(lists(&[2], of(Int32, "1 NULL")))), "TFF");
}

#[test]
fn extension_types_are_known_or_malformed() {
    let flags = Table::of(Int8, "0 1 -7 NULL").extension("arrow.bool8");
    assert_eq!(flags.outcome(x()), "FTTN");
    assert_eq!(flags.outcome(x().is_in([true])), "FTTN");
    assert_eq!(Table::of(Int8, "1").extension("example.money").error(x().is_null()), ErrorKind::Malformed);
}

#[test]
fn an_extension_type_is_compared_with_what_duckdb_sends_for_it_by_default() {
    let sixteen = |values: [[u8; 16]; 3]| {
        Table::new(Arc::new(FixedSizeBinaryArray::try_from_iter(values.iter()).unwrap()))
    };
    let ids = sixteen([1, 0xab, 1 << 127].map(u128::to_be_bytes)).extension("arrow.uuid");
    assert_eq!(ids.outcome(x().eq("00000000-0000-0000-0000-0000000000AB")), "FTF");
    assert_eq!(ids.outcome(x().gt("{7fffffffffffffffffffffffffffffff}")), "FFT");
    assert_eq!(ids.outcome(x().is_in(["00000000-0000-0000-0000-000000000001"])), "TFF");
    for text in ["", "1", "+0000000000000000000000000000001", "g0000000000000000000000000000001"] {
        assert_eq!(ids.error(x().eq(text)), ErrorKind::Evaluation);
    }

    let wide = |digits| of(Decimal128(38, 0), digits);
    let signed = sixteen([-1, 256, 1 << 100].map(i128::to_le_bytes)).duckdb("hugeint");
    assert_eq!(signed.outcome(x().gt(wide("255"))), "FTT");
    let unsigned = sixteen([0, 256, u128::MAX].map(u128::to_le_bytes)).duckdb("uhugeint");
    assert_eq!(unsigned.outcome(x().gt(wide("255"))), "FTT");
    assert_eq!(unsigned.error(x().eq(wide("-1"))), ErrorKind::Evaluation);
}

#[test]
fn type_errors_are_malformed_and_inexact_operations_are_unsupported() {
    let table = Table::of(Utf8, "1");
    for condition in [x(), x().lt(1), x().contains(1), (x() + x()).is_null()] {
        assert_eq!(table.error(condition), ErrorKind::Malformed);
    }
    for to in [Date32, Int32] {
        assert_eq!(table.error(x().cast(to).is_null()), ErrorKind::Unsupported);
    }
    assert_eq!(table.error(x().cast(Date32).is_null().and(x())), ErrorKind::Malformed);
}

#[test]
fn untyped_nulls_and_empty_batches_are_handled() {
    let nulls = Table::new(new_null_array(&Null, 2));
    for condition in [x(), x().eq(x()), x().lt(1), x().is_in([1]), x().contains("a"), x().list_contains(x())]
    {
        assert_eq!(nulls.outcome(condition), "NN");
    }
    assert_eq!(nulls.outcome(x().is_not_distinct_from(x())), "TT");
    assert_eq!(Table::of(Int8, "").outcome((x() + 1).gt(2).or(x().is_in([1]))), "");
}
