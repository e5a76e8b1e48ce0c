//! Bounds and ranges never exclude a row that passes, and do exclude what plainly cannot.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::RangeBounds;
use std::sync::Arc;

use anabranch_filter::{ColumnRange, Expr, Filter, FromValue, History, Literal, col};
use arrow::array::{ArrayRef, Date32Array, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::support::*;

fn over(data_type: DataType, expr: Expr) -> History {
    History::bind(&expr.into(), &Schema::new(vec![Field::new("n", data_type, true)])).unwrap()
}

#[test]
fn bounds_follow_the_predicates() {
    let n = || col("n");
    for (expr, expected) in [
        (n().gt(2).and(n().le(7)).and(n().ge(2)), (Excluded(2), Included(7))),
        (Expr::from(3).lt(n()), (Excluded(3), Unbounded)),
        (!n().lt(1).or(n().gt(4)), (Included(1), Included(4))),
        (n().eq(1).or(n().eq(8)), (Included(1), Included(8))),
        (n().gt(2).and(n().is_in([Some(9), None, Some(1), Some(4)])), (Included(4), Included(9))),
        (n().gt(5).and(n().lt(5)), (Included(0), Excluded(0))),
        (n().lt(1).or(n().gt(4)), (Unbounded, Unbounded)),
        ((n() + 1).gt(4), (Unbounded, Unbounded)),
    ] {
        let history = bind(Filter::new().advisory("p", expr)).unwrap();
        assert_eq!(history.predicates().bounds::<i64>("n"), expected, "{}", history.predicates());
        assert_eq!(history.predicates().bounds::<i64>("other"), (Unbounded, Unbounded));
    }
}

#[test]
fn bounds_come_in_the_columns_type() {
    let text = over(DataType::Utf8View, col("n").starts_with("ab"));
    assert_eq!(text.predicates().bounds("n"), (Included("ab".to_owned()), Excluded("ac".to_owned())));
    let day: ArrayRef = Arc::new(Date32Array::from(vec![20_000]));
    let dates = over(DataType::Date32, col("n").ge(day.clone()));
    assert_eq!(dates.predicates().bounds("n"), (Included(day), Unbounded));
    assert_eq!(dates.predicates().bounds::<i64>("n"), (Unbounded, Unbounded));
}

#[test]
fn a_range_that_cannot_match_is_ruled_out() {
    let may_match = |expr: Expr, range| bind(expr).unwrap().predicates().may_match("n", &range);
    let tens = || ColumnRange::new().min(10).max(19);
    assert!(may_match(col("n").ge(19), tens()));
    assert!(!may_match(col("n").gt(19), tens()));
    assert!(!may_match(col("n").lt(10).or(col("n").gt(19)), tens()));
    assert!(!may_match(col("n").ne(4), ColumnRange::new().min(4).max(4)));
    assert!(may_match(col("n").is_null(), tens()));
    assert!(!may_match(col("n").is_null(), tens().nullable(false)));
    assert!(may_match(col("n").gt(19), tens().max(None::<i64>)));
}

const BIG: i64 = 1 << 53;
const INTEGERS: [i64; 9] = [i64::MIN, -1, 0, 1, 2, 1 << 24, (1 << 24) + 1, BIG, BIG + 1];
const FLOATS: [f64; 10] =
    [f64::NEG_INFINITY, -1.0, -0.0, 0.0, 0.1, 2.0, (1 << 24) as f64, BIG as f64, f64::NAN, -f64::NAN];
const TEXTS: [&str; 8] = ["", "a", "a\u{d7ff}", "a\u{e000}", "ab", "abc", "b", "é"];

fn with_null<T: Copy>(values: &[T]) -> Vec<Option<T>> {
    values.iter().copied().map(Some).chain([None]).collect()
}

/// Conditions that compare `n`, or the other column `m`, with these values.
fn conditions<T: Literal + Copy + std::fmt::Debug + 'static>(values: &[T]) -> BoxedStrategy<Expr> {
    let comparisons: Vec<fn(Expr, Expr) -> Expr> = vec![
        Expr::eq,
        Expr::ne,
        Expr::lt,
        Expr::le,
        Expr::gt,
        Expr::ge,
        Expr::is_distinct_from,
        Expr::is_not_distinct_from,
    ];
    let column = || select(vec!["n", "n", "n", "m"]).prop_map(col);
    prop_oneof![
        6 => (select(comparisons), column(), select(with_null(values)), any::<bool>()).prop_map(
            |(op, column, value, swap)| if swap { op(value.into(), column) } else { op(column, value.into()) }
        ),
        2 => (column(), subsequence(with_null(values), 0..4)).prop_map(|(column, set)| column.is_in(set)),
        1 => (column(), subsequence(with_null(values), 0..4)).prop_map(|(column, items)| {
            let items = T::array(items).unwrap();
            let item = Field::new_list_field(items.data_type().clone(), true).into();
            let list = ListArray::new(item, OffsetBuffer::from_lengths([items.len()]), items, None);
            Expr::from(Arc::new(list) as ArrayRef).list_contains(column)
        }),
        1 => column().prop_map(Expr::is_null),
        1 => column().prop_map(Expr::is_not_null),
    ]
    .boxed()
}

fn combined(leaves: impl Strategy<Value = Expr> + 'static) -> impl Strategy<Value = Expr> {
    leaves.prop_recursive(3, 8, 2, |inner| {
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(a, b)| a.and(b)),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| a.or(b)),
            inner.prop_map(|a| !a),
        ]
    })
}

/// `values` are in the filters' order.
fn assert_conservative<T: Literal + FromValue + PartialOrd + Clone>(expr: Expr, values: &[T]) {
    let rows: Vec<_> = values.iter().cloned().map(Some).chain([None]).collect();
    let (n, m) = (T::array(rows.clone()).unwrap(), T::array(rows.iter().rev().cloned().collect()).unwrap());
    let batch = RecordBatch::try_from_iter([("m", m), ("n", n)]).unwrap();
    let history = History::bind(&Filter::new().advisory("p", expr), batch.schema_ref()).unwrap();
    let predicates = history.predicates();
    let bounds = predicates.bounds::<T>("n");
    let range = |min: usize, max: usize| ColumnRange::new().min(values[min].clone()).max(values[max].clone());
    let listed = predicates.values("n").inspect(|listed| assert_eq!(listed.null_count(), 0));
    // NaN is `None` here.
    let listed = listed.map(|it| Vec::from_iter((0..it.len()).map(|row| T::from_value(&it.slice(row, 1)))));
    for row in kept_of(&history, &batch).unwrap() {
        if let Some(listed) = &listed {
            let own = rows[row].clone().map(|own| own.partial_cmp(&own).map(|_| own));
            let times = listed.iter().filter(|it| own.as_ref() == Some(it)).count();
            assert_eq!(times, 1, "{predicates} keeps row {row}");
        }
        let Some(value) = &rows[row] else {
            assert!(predicates.may_match("n", &range(0, 0)), "{predicates} keeps NULL");
            continue;
        };
        let is_open_to_nan = value.partial_cmp(value).is_none() && bounds.1 == Unbounded;
        assert!(bounds.contains(value) || is_open_to_nan, "{predicates} keeps row {row}");
        for range in [range(row, row), range(0, row), range(row, values.len() - 1)] {
            assert!(predicates.may_match("n", &range.nullable(false)), "{predicates} keeps row {row}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn no_passing_number_is_excluded(
        expr in combined(prop_oneof![conditions(&INTEGERS), conditions(&FLOATS), conditions(&[0, 2, u64::MAX])]),
    ) {
        assert_conservative(expr.clone(), &INTEGERS);
        assert_conservative(expr.clone(), &[0u8, 1, 2, 255]);
        assert_conservative(expr.clone(), &FLOATS);
        assert_conservative(expr, &FLOATS.map(|value| value as f32));
    }

    #[test]
    fn no_passing_text_is_excluded(
        expr in combined(prop_oneof![
            3 => conditions(&TEXTS),
            1 => select(&TEXTS[..]).prop_map(|prefix| col("n").starts_with(prefix)),
        ]),
    ) {
        let mut texts = TEXTS.map(String::from);
        texts.sort();
        assert_conservative(expr, &texts);
    }
}
