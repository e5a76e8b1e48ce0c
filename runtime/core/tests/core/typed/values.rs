//! Each type, into a closure and out of it.

use std::sync::Arc;

use anabranch_core::arrow::array::*;
use anabranch_core::arrow::datatypes::{DataType, Int64Type};
use anabranch_core::chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};
use anabranch_core::testing::Check;
use anabranch_core::{Call, Decimal, Function, Nanos, OnError, RowFn, RowValue};

use super::{apply, array, assert_refused, call_on, field_of, table, through};
use crate::support::runtime;

/// A column of one value and a NULL reads as what `Debug` shows, and is written back unchanged.
macro_rules! assert_crosses {
    ($native:ty, $column:expr, $shown:expr) => {
        let column: ArrayRef = Arc::new($column);
        let show = Function::from_fn("show", ["x"], |x: $native| format!("{x:?}"));
        let shown = apply(show, column.clone()).await.unwrap();
        assert_eq!(shown.as_string::<i32>(), &StringArray::from(vec![Some($shown), None]));
        let same = Function::from_fn("same", ["x"], |x: $native| x);
        assert_eq!(same.params()[0].data_type(), Some(column.data_type()));
        assert_eq!(&apply(same, column.clone()).await.unwrap(), &column);
    };
}

#[tokio::test]
async fn plain_types_cross_unchanged() {
    assert_crosses!(bool, BooleanArray::from(vec![Some(true), None]), "true");
    assert_crosses!(i32, Int32Array::from(vec![Some(i32::MIN), None]), "-2147483648");
    assert_crosses!(i64, Int64Array::from(vec![Some(i64::MIN), None]), "-9223372036854775808");
    assert_crosses!(u32, UInt32Array::from(vec![Some(u32::MAX), None]), "4294967295");
    assert_crosses!(u64, UInt64Array::from(vec![Some(u64::MAX), None]), "18446744073709551615");
    assert_crosses!(f32, Float32Array::from(vec![Some(-0.0), None]), "-0.0");
    assert_crosses!(f64, Float64Array::from(vec![Some(f64::NAN), None]), "NaN");
    assert_crosses!(String, StringArray::from(vec![Some("é"), None]), "\"é\"");
    assert_crosses!(Vec<u8>, BinaryArray::from(vec![Some(&[0, 255][..]), None]), "[0, 255]");
    let pair = FixedSizeBinaryArray::try_from_sparse_iter_with_size([Some([1, 2]), None].into_iter(), 2);
    assert_crosses!([u8; 2], pair.unwrap(), "[1, 2]");
    let price = Decimal128Array::from(vec![Some(-5), None]).with_precision_and_scale(18, 2);
    assert_crosses!(Decimal<18, 2>, price.unwrap(), "-0.05");
}

#[tokio::test]
async fn times_cross_unchanged() {
    let (micros, nanos) = (|| TimestampMicrosecondArray::from(vec![Some(-1), None]), || vec![Some(-1), None]);
    assert_crosses!(DateTime<Utc>, micros().with_timezone("UTC"), "1969-12-31T23:59:59.999999Z");
    assert_crosses!(NaiveDateTime, micros(), "1969-12-31T23:59:59.999999");
    assert_crosses!(NaiveDate, Date32Array::from(vec![Some(19_782), None]), "2024-02-29");
    assert_crosses!(
        NaiveTime,
        Time64MicrosecondArray::from(vec![Some(86_399_999_999), None]),
        "23:59:59.999999"
    );
    let back = "TimeDelta { secs: -1, nanos: 999999000 }";
    assert_crosses!(TimeDelta, DurationMicrosecondArray::from(vec![Some(-1), None]), back);

    let zoned = TimestampNanosecondArray::from(vec![Some(i64::MIN), None]).with_timezone("UTC");
    assert_crosses!(Nanos<DateTime<Utc>>, zoned, "Nanos(1677-09-21T00:12:43.145224192Z)");
    let last = "Nanos(1969-12-31T23:59:59.999999999)";
    assert_crosses!(Nanos<NaiveDateTime>, TimestampNanosecondArray::from(nanos()), last);
    assert_crosses!(
        Nanos<NaiveTime>,
        Time64NanosecondArray::from(vec![Some(1), None]),
        "Nanos(00:00:00.000000001)"
    );
    let back = "Nanos(TimeDelta { secs: -1, nanos: 999999999 })";
    assert_crosses!(Nanos<TimeDelta>, DurationNanosecondArray::from(nanos()), back);
}

#[derive(Debug, RowValue)]
struct Point {
    x: i64,
    #[field(rename = "Label")]
    label: Option<String>,
}

#[derive(Debug, RowValue)]
struct Path<T> {
    r#type: Option<Point>,
    steps: Vec<Option<T>>,
}

fn lists(lists: impl IntoIterator<Item = Option<Vec<Option<i64>>>>) -> ListArray {
    ListArray::from_iter_primitive::<Int64Type, _, _>(lists)
}

fn points(x: [Option<i64>; 2], is_valid: [bool; 2]) -> StructArray {
    let columns: Vec<ArrayRef> = vec![Arc::new(Int64Array::from_iter(x)), new_null_array(&DataType::Utf8, 2)];
    let fields = vec![field_of("x", &columns[0]), field_of("Label", &columns[1])];
    StructArray::new(fields.into(), columns, Some(is_valid.to_vec().into()))
}

#[tokio::test]
async fn lists_and_structs_cross_unchanged() {
    assert_crosses!(Box<[i64]>, lists([Some(vec![Some(1), Some(2)]), None]), "[1, 2]");
    assert_crosses!(Box<[i64]>, lists([Some(vec![]), None]), "[]");
    assert_crosses!(Box<[Option<i64>]>, lists([Some(vec![None, Some(2)]), None]), "[None, Some(2)]");
    assert_crosses!(Point, points([Some(7), None], [true, false]), "Point { x: 7, label: None }");
}

#[tokio::test]
async fn a_null_keeps_its_depth() {
    let point = |label: Option<&str>| Some(Point { x: 1, label: label.map(String::from) });
    let paths = [
        Some(vec![None, Some(Path { r#type: None, steps: vec![] })]),
        None,
        Some(vec![]),
        Some(vec![Some(Path { r#type: point(None), steps: vec![None, Some(vec![None, point(Some(""))])] })]),
    ];
    type Paths = Vec<Option<Path<Vec<Option<Point>>>>>;
    let shown = StringArray::from_iter(paths.iter().map(|it| it.as_ref().map(|it| format!("{it:?}"))));
    let column = Paths::array(paths).unwrap();
    let as_arrow_sees_it = (0..4).map(|row| anabranch_core::Value::from_array(column.slice(row, 1)).unwrap());
    assert_eq!(
        Vec::from_iter(as_arrow_sees_it.map(|value| value.to_string())),
        [
            "[NULL, {type: NULL, steps: []}]",
            "NULL",
            "[]",
            "[{type: {x: 1, Label: NULL}, steps: [NULL, [NULL, {x: 1, Label: }]]}]"
        ]
    );
    let show = Function::from_fn("show", ["x"], |x: Paths| format!("{x:?}"));
    let check = Check::new(show).with_encodings().with_empty_batches();
    assert_eq!(check.run(&table([column])).await.unwrap().column(0).as_string::<i32>(), &shown);
}

#[tokio::test]
async fn a_null_that_has_no_option_fails_its_own_row() {
    let holey = lists([Some(vec![Some(1)]), Some(vec![None]), None]);
    assert_refused(through::<Vec<i64>>(holey.clone()).await, "an item of a list is NULL");
    assert_refused(through::<Point>(points([Some(1), None], [true; 2])).await, "the field `x` is NULL");

    let sum = runtime([Function::from_fn("sum", ["x"], |x: Vec<i64>| x.iter().sum::<i64>())]);
    let input = table([Arc::new(holey) as _]);
    assert_eq!(call_on(&sum, Call::new("sum"), input.clone()).await.unwrap_err().row(), Some(1));
    let output = call_on(&sum, Call::new("sum").on_error(OnError::Column), input).await.unwrap();
    assert_eq!(output["result"].as_primitive(), &Int64Array::from(vec![Some(1), None, None]));
    assert!(output["error"].as_string::<i32>().iter().map(|it| it.is_some()).eq([false, true, false]));
}

#[tokio::test]
async fn a_stored_value_that_chrono_lacks_is_refused() {
    let range = "infinite or out of range";
    for end in [i32::MAX, -i32::MAX, i32::MIN] {
        assert_refused(through::<NaiveDate>(Date32Array::from(vec![end])).await, range);
    }
    for end in [i64::MAX, -i64::MAX, i64::MIN] {
        assert_refused(through::<NaiveDateTime>(TimestampMicrosecondArray::from(vec![end])).await, range);
        let lengths: ArrayRef = Arc::new(DurationMicrosecondArray::from(vec![end]));
        assert_eq!(&through::<TimeDelta>(lengths.clone()).await.unwrap(), &lengths);
    }
    for outside in [-1, 86_400_000_000, i64::MAX] {
        assert_refused(through::<NaiveTime>(Time64MicrosecondArray::from(vec![outside])).await, range);
    }
}

#[tokio::test]
async fn a_result_that_its_column_cannot_hold_is_refused() {
    assert_refused(TimeDelta::array([Some(TimeDelta::nanoseconds(-1))]), "wrap it in `Nanos`");
    assert_refused(TimeDelta::array([Some(TimeDelta::MAX)]), "out of its column's range");
    assert_refused(Nanos::array([Some(Nanos(NaiveDateTime::MIN))]), "out of its column's range");
    assert_refused(NaiveTime::array([NaiveTime::from_hms_milli_opt(23, 59, 59, 1000)]), "leap second");

    let times_ten =
        || Function::from_fn("f", ["price"], |price: Decimal<3, 2>| Box::<[_]>::from([price * 10]));
    let prices = array([99, 100, -99].map(Decimal::<3, 2>::from_units));
    assert_refused(
        apply(times_ten(), prices.clone()).await,
        "10.00 has too many digits for Decimal128(3, 2) (row 1",
    );
    let output =
        call_on(&runtime([times_ten()]), Call::new("f").on_error(OnError::Null), table([prices])).await;
    let expected = [Some(990), None, Some(-990)].map(|it| Some(vec![Decimal::<3, 2>::from_units(it?)]));
    assert_eq!(output.unwrap().column(0), &RowValue::array(expected).unwrap());
}

#[test]
fn decimals_are_parsed_shown_and_added_exactly() {
    type Money = Decimal<5, 2>;
    for (text, shown) in [("1.5", "1.50"), ("-.05", "-0.05"), ("+7", "7.00"), ("999.99000", "999.99")] {
        assert_eq!(text.parse::<Money>().unwrap().to_string(), shown);
    }
    for text in ["1.005", "1000", "1e-3", "", ".", "-", "1.2.3", "1,5", "NaN"] {
        assert_refused(text.parse::<Money>(), text);
    }
    let [a, b] = [10, 20].map(Money::from_units);
    assert_eq!(
        format!("{:>6}|{}|{}|{}", a + b, a - b, -a * 3, [a, b, b].into_iter().sum::<Money>()),
        "  0.30|-0.10|-0.30|0.50"
    );
    assert_eq!(Decimal::<38, 0>::from_units(i128::MIN).to_string(), i128::MIN.to_string());
    assert_eq!(Decimal::<38, 38>::from_units(1).to_string(), format!("0.{:0>38}", 1));
}

#[tokio::test]
async fn a_decimal_that_overflows_does_not_wrap() {
    let huge = Function::from_fn("f", ["x"], |x: Decimal<38, 0>| x * (1 << 62) * (1 << 62) * 16);
    let error = apply(huge, array([Decimal::<38, 0>::from_units(1)])).await.unwrap_err();
    assert!(error.message().contains("overflow"), "{error}");
}

#[tokio::test]
async fn a_returned_vec_is_inferred_to_be_bytes() {
    let functions = [
        Function::from_fn("f", ["n"], |n: i64| vec![0; n as usize]),
        Function::from_fn("f", ["n"], |n: i64| Some(vec![0; n as usize])),
        Function::from_fn("f", ["n"], |n: i64| usize::try_from(n).map(|n| vec![0; n])),
        Function::from_fn("f", ["n"], |n: i64| (0..n).map(|_| 0).collect::<Vec<_>>()),
        Function::from_fn("f", ["n"], |n: i64| vec![0_u8; n as usize]),
        Function::from_fn("f", ["n"], |n: i64| vec![(n - 2) as _; 2]),
        Function::from_fn("f", ["n"], |n: i64| vec![Default::default(); n as usize]),
        Function::from_fn("f", ["n"], |_: i64| {
            "0,0".split(',').map(str::parse).collect::<Result<Vec<_>, _>>()
        }),
    ];
    for function in functions {
        let bytes = apply(function, array([2_i64])).await.unwrap();
        assert_eq!(bytes.as_binary::<i32>().value(0), [0, 0]);
    }
    let returned = |function: Function| function.return_type().unwrap().to_string();
    assert_eq!(returned(Function::from_fn("f", [], || 1)), "Int32");
    assert_eq!(returned(Function::from_fn("f", [], || 1.5)), "Float64");
    assert_eq!(returned(Function::from_fn("f", [], || Box::<[_]>::from([1.5]))), "List(Float64)");
    assert_eq!(returned(Function::from_fn("f", [], || Box::<[_]>::from([vec![1_i64]]))), "List(List(Int64))");
    assert_eq!(returned(Function::from_fn("f", [], || Box::<[_]>::from([vec![1_u8]]))), "List(Binary)");
}

#[tokio::test]
async fn a_bound_may_spell_out_the_closure() {
    fn wrap<F: RowFn<fn(i64) -> i64, 1>>(closure: F) -> Function {
        Function::from_fn("f", ["n"], closure)
    }
    assert_eq!(&apply(wrap(|n: i64| -n), array([2_i64])).await.unwrap(), &array([-2_i64]));
}
