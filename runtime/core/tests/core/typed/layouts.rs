//! The same values, however the caller lays them out.

use std::sync::Arc;

use anabranch_core::arrow::array::*;
use anabranch_core::arrow::buffer::OffsetBuffer;
use anabranch_core::arrow::compute::cast;
use anabranch_core::arrow::datatypes::{DataType, Field, Int8Type, Int32Type};
use anabranch_core::chrono::{NaiveDate, TimeDelta};
use anabranch_core::{Decimal, RowValue};

use super::{array, assert_reads, assert_refused, field_of, through};

#[derive(Clone, RowValue)]
struct Item {
    name: String,
    count: Option<i32>,
}

fn item(name: &str, count: Option<i32>) -> Option<Item> {
    Some(Item { name: name.into(), count })
}

fn structs<const N: usize>(columns: [(&str, ArrayRef); N]) -> StructArray {
    StructArray::from(Vec::from(columns.map(|(name, column)| (field_of(name, &column), column))))
}

/// Two values and a NULL are read alike from every slice of a plain column, a dictionary and runs.
async fn assert_any_layout<T: RowValue + Clone>(a: T, b: T, spellings: &[DataType]) {
    let distinct = T::array([Some(a.clone()), None, Some(b.clone())]).unwrap();
    let values = [Some(a.clone()), Some(a), None, Some(b.clone()), Some(b)];
    let plain = T::array(values.clone()).unwrap();
    for spelling in spellings.iter().chain([plain.data_type()]) {
        let distinct = cast(&distinct, spelling).unwrap();
        let layouts: [ArrayRef; 4] = [
            cast(&plain, spelling).unwrap(),
            Arc::new(DictionaryArray::<Int8Type>::new(vec![0, 0, 1, 2, 2].into(), distinct.clone())),
            Arc::new(DictionaryArray::<Int8Type>::new(
                vec![Some(0), Some(0), None, Some(2), Some(2)].into(),
                distinct.clone(),
            )),
            Arc::new(RunArray::<Int32Type>::try_new(&vec![2, 3, 5].into(), &distinct).unwrap()),
        ];
        for layout in layouts {
            for rows in [0..5, 1..4, 2..3, 4..5, 5..5] {
                assert_reads(layout.slice(rows.start, rows.len()), values[rows].to_vec()).await;
            }
        }
    }
}

#[tokio::test]
async fn flat_columns_are_read_from_any_layout() {
    use DataType::*;
    assert_any_layout(true, false, &[]).await;
    assert_any_layout(-1_i64, 100, &[Int8]).await;
    assert_any_layout("longer than a view holds".to_owned(), String::new(), &[LargeUtf8, Utf8View]).await;
    assert_any_layout(vec![1_u8, 2], vec![3, 4], &[LargeBinary, BinaryView, FixedSizeBinary(2)]).await;
    assert_any_layout([1_u8, 2], [3, 4], &[Binary, LargeBinary, BinaryView]).await;
    assert_any_layout(NaiveDate::MIN, NaiveDate::MAX, &[Date64]).await;
    let [a, b] = [-150, 10].map(Decimal::<9, 2>::from_units);
    assert_any_layout(a, b, &[Decimal32(5, 1), Decimal64(18, 6), Decimal256(50, 30)]).await;
    assert_refused(through::<[u8; 2]>(array([vec![1_u8, 2, 3]])).await, "column `value`");
}

#[tokio::test]
async fn nested_columns_are_read_from_any_layout() {
    use DataType::*;
    let element = || Arc::new(Field::new("element", Int8, true));
    let spellings = [List, LargeList, ListView, LargeListView].map(|list| list(element()));
    assert_any_layout(vec![Some(1_i64), None], vec![], &spellings).await;
    assert_any_layout(vec![1_i64, 2], vec![3, 4], &[FixedSizeList(element(), 2)]).await;
    let text = Dictionary(Int32.into(), Utf8.into());
    let loose = Struct(vec![Field::new("name", text, true), Field::new("count", Int64, true)].into());
    assert_any_layout(item("a", None).unwrap(), item("b", Some(2)).unwrap(), std::slice::from_ref(&loose))
        .await;
    assert_any_layout(
        vec![item("a", None), None],
        vec![item("b", Some(2))],
        &[DataType::new_large_list(loose, true)],
    )
    .await;
}

#[tokio::test]
async fn fields_are_found_by_name_and_none_is_dropped() {
    let (name, count) = (|| ("name", array(["a".to_owned()])), || ("count", array([2_i64])));
    assert_reads(structs([count(), name()]), [item("a", Some(2))]).await;
    assert_reads(structs([("count", Arc::new(NullArray::new(1))), name()]), [item("a", None)]).await;
    assert_reads::<Item>(NullArray::new(2), [None, None]).await;
    let extra = ("extra", array([true]));
    for misfit in [structs([name()]), structs([name(), name()]), structs([name(), count(), extra])] {
        assert_refused(through::<Item>(misfit).await, "argument `value` must be Struct(");
    }
    assert_refused(through::<Item>(structs([name(), ("count", array([i64::MAX]))])).await, "(row 0");
}

#[tokio::test]
async fn a_value_that_no_row_has_cannot_fail_the_call() {
    let first_only = || Some(vec![true, false].into());
    let names = array(["a", "b"].map(String::from));
    let (fields, columns, _) = structs([("name", names), ("count", array([1, i64::MAX]))]).into_parts();
    assert_reads(StructArray::new(fields, columns, first_only()), [item("a", Some(1)), None]).await;

    let lengths: ArrayRef = Arc::new(DurationNanosecondArray::from(vec![1000, 1]));
    let (element, first) = (field_of("item", &lengths), TimeDelta::microseconds(1));
    let lists =
        |nulls| ListArray::new(element.clone(), OffsetBuffer::from_lengths([1, 1]), lengths.clone(), nulls);
    assert_reads(lists(first_only()), [Some(vec![first]), None]).await;
    assert_reads(lists(None).slice(0, 1), [Some(vec![first])]).await;
    assert_refused(through::<Vec<TimeDelta>>(lists(None)).await, "(row 1");
    let fixed = FixedSizeListArray::new(element.clone(), 1, lengths.clone(), first_only());
    assert_reads(fixed, [Some(vec![first]), None]).await;
    assert_reads(DictionaryArray::<Int8Type>::new(vec![0].into(), lengths.clone()), [Some(first)]).await;
}
