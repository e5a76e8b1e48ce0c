//! Each option of a check finds its own kind of mistake, and only on request.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use anabranch_core::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, UInt64Array};
use anabranch_core::arrow::compute::{cast, take_record_batch};
use anabranch_core::arrow::datatypes::{DataType, Field, Schema};
use anabranch_core::chrono::DateTime;
use anabranch_core::filter::{ColumnRange, col};
use anabranch_core::testing::Check;
use anabranch_core::*;

use crate::support::*;

type Extra = fn(Check) -> Check;

const EXTRAS: [(&str, Extra); 4] = [
    ("pushdown", Check::with_pushdown),
    ("empty_batches", Check::with_empty_batches),
    ("encodings", Check::with_encodings),
    ("large_state", Check::with_large_state),
];

fn with_all(check: Check) -> Check {
    EXTRAS.iter().fold(check, |check, (_, extra)| extra(check))
}

async fn outcome(check: Check, input: Option<&RecordBatch>) -> Result<RecordBatch> {
    match input {
        Some(input) => check.run(input).await,
        None => check.scan().await,
    }
}

/// The check passes with all the other options, and with this one fails with each of the `fragments`.
async fn assert_found_only_by(
    option: &str,
    function: Function,
    input: Option<&RecordBatch>,
    fragments: &[&str],
) {
    let check = |is_on: bool| {
        let extras = EXTRAS.iter().filter(|(name, _)| (*name == option) == is_on);
        extras.fold(Check::new(function.clone()).substreams([1]), |check, (_, extra)| extra(check))
    };
    outcome(check(false), input).await.unwrap();
    let found = outcome(check(true), input).await;
    fragments.iter().for_each(|fragment| assert_fails(found.clone(), "check_failed", fragment));
}

#[derive(Clone, Copy, PartialEq)]
enum Pruning {
    Sound,
    ForgetsTheLastId,
    ForgetsItsNulls,
    SkipsWhatAnotherColumnNeeds,
}

/// Scans the ids below 30 and their halves, which are NULL for odd ones.
impl TableFunction for Pruning {
    type Args = ();
    type Piece = Range<i64>;

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        Ok(Schema::new(["id", "half"].map(|name| Field::new(name, DataType::Int64, true)).to_vec()))
    }

    async fn plan(&self, _: &Context<()>) -> Result<Vec<Range<i64>>> {
        Ok(vec![0..10, 10..20, 20..30])
    }

    async fn next(&self, cx: &Context<()>, piece: &mut Range<i64>) -> Result<Option<Output>> {
        let last = piece.end - if *self == Self::ForgetsTheLastId && piece.start == 10 { 2 } else { 1 };
        let halves = ColumnRange::new().nullable(*self != Self::ForgetsItsNulls);
        let may_match = cx.filters().may_match("id", &ColumnRange::new().min(piece.start).max(last))
            && cx.filters().may_match("half", &halves);
        if piece.is_empty() || !may_match {
            return Ok(None);
        }
        let is_skipped = *self == Self::SkipsWhatAnotherColumnNeeds && !cx.needs_column(0);
        let ids = Vec::from_iter(piece.map(|id| if is_skipped { 0 } else { id }));
        let halves = i64::array(ids.iter().map(|id| (id % 2 == 0).then_some(id / 2)))?;
        Ok(Some(cx.batch([Arc::new(Int64Array::from(ids)) as _, halves])?.into()))
    }
}

fn ids(pruning: Pruning) -> Function {
    Function::table("ids", pruning)
        .with_filter_pushdown()
        .with_projection_pushdown()
        .with_deterministic_output()
}

#[tokio::test]
async fn pushdown_finds_rows_and_columns_that_were_wrongly_skipped() {
    for (mistake, fragment) in [
        (Pruning::ForgetsTheLastId, "under the filter id = 19, it gave 0 rows"),
        (Pruning::ForgetsItsNulls, "under the filter half IS NULL, it gave 0 rows"),
        (Pruning::SkipsWhatAnotherColumnNeeds, "it gave the row (0)"),
    ] {
        assert_found_only_by("pushdown", ids(mistake), None, &[fragment]).await;
    }
}

#[tokio::test]
async fn pushdown_adds_to_the_calls_own_filter_and_columns() {
    assert_eq!(with_all(Check::new(ids(Pruning::Sound))).scan().await.unwrap().num_rows(), 30);
    let check =
        Check::new(ids(Pruning::Sound)).call(|call| call.filter(col("id").lt(15_i64)).columns(["id"]));
    assert_eq!(column(&with_all(check).scan().await.unwrap(), 0), Vec::from_iter(0..15));
}

/// Answers a batch with one column of text, and keeps a count of rows.
struct Answer<F>(F);

impl<F: Fn(&mut i64, &ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static> TableInOut for Answer<F> {
    type Args = ();
    type State = i64;

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        Ok(Schema::new(vec![Field::new("answer", DataType::Utf8, true)]))
    }

    async fn process(&self, cx: &Context<()>, rows: &mut i64, input: RecordBatch) -> Result<Output> {
        Ok(cx.batch([cast(&self.0(rows, input.column(0))?, &DataType::Utf8)?])?.into())
    }
}

fn undeclared(answer: impl Fn(&mut i64, &ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static) -> Function {
    Function::table_in_out("answer", Answer(answer))
}

fn answering(answer: impl Fn(&mut i64, &ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static) -> Function {
    undeclared(answer).with_deterministic_output()
}

fn texts() -> RecordBatch {
    let texts =
        StringArray::from_iter((0..12).map(|n| (![0, 5, 10].contains(&n)).then(|| "ab".repeat(n / 2 + 1))));
    RecordBatch::try_from_iter([("text", Arc::new(texts) as _)]).unwrap()
}

#[tokio::test]
async fn empty_batches_find_a_handler_that_needs_a_row() {
    let needs_a_row = answering(|_, column| match column.is_empty() {
        true => Err(Error::failed("no first row")),
        false => Ok(column.clone()),
    });
    assert_found_only_by(
        "empty_batches",
        needs_a_row,
        Some(&texts()),
        &["with empty batches", "no first row"],
    )
    .await;
}

#[tokio::test]
async fn encodings_find_a_downcast_and_a_look_behind_nulls() {
    let downcasts = answering(|_, column| Ok(Arc::new(column.as_string::<i32>().clone())));
    assert_found_only_by(
        "encodings",
        downcasts,
        Some(&texts()),
        &["with 64-bit offsets in its input, it failed"],
    )
    .await;
    let ignores_nulls = answering(|_, column| {
        let texts = cast(column, &DataType::Utf8)?;
        String::array((0..texts.len()).map(|row| Some(texts.as_string::<i32>().value(row).to_owned())))
    });
    assert_found_only_by("encodings", ignores_nulls, Some(&texts()), &["with other values behind its NULLs"])
        .await;
}

struct OnlyPlainText;

impl TableInOut for OnlyPlainText {
    type Args = ();
    type State = ();

    async fn bind(&self, bind: &mut Bind<()>) -> Result<Schema> {
        let is_plain = bind.input_schema().field(0).data_type() == &DataType::Utf8;
        is_plain.then(|| Schema::clone(bind.input_schema())).ok_or_else(|| Error::invalid("plain text only"))
    }

    async fn process(&self, cx: &Context<()>, (): &mut (), input: RecordBatch) -> Result<Output> {
        Ok(cx.batch([Arc::new(input.column(0).as_string::<i32>().clone()) as _])?.into())
    }
}

#[tokio::test]
async fn a_function_may_refuse_an_encoding_in_bind_or_pass_it_on() {
    for sound in [Function::table_in_out("f", OnlyPlainText), Function::table_in_out("f", Echo(Hook::none()))]
    {
        assert_eq!(with_all(Check::new(sound)).run(&texts()).await.unwrap(), texts());
    }
}

fn number_rows(rows: &mut i64, column: &ArrayRef) -> Result<ArrayRef> {
    let first = std::mem::replace(rows, *rows + column.len() as i64);
    i64::array((first..*rows).map(Some))
}

#[tokio::test]
async fn a_large_state_finds_a_function_that_could_not_be_restarted() {
    let advice = ["as of a large state", "declare `with_deterministic_output`"];
    assert_found_only_by("large_state", undeclared(number_rows), Some(&texts()), &advice).await;
    for sound in [answering(number_rows), undeclared(number_rows).without_restarts()] {
        let output = with_all(Check::new(sound).substreams([1])).run(&texts()).await.unwrap();
        assert_eq!(output.column(0), &String::array((0..12).map(|n| Some(n.to_string()))).unwrap());
    }
}

#[tokio::test]
async fn a_large_state_finds_a_function_that_is_not_as_deterministic_as_it_says() {
    // Only a call that comes again after a later one is answered differently.
    let latest = AtomicI64::new(0);
    let remembers = answering(move |rows, column| {
        let numbers = number_rows(rows, column)?;
        let is_first = *rows == column.len() as i64;
        let is_replayed = latest.swap(*rows, Ordering::SeqCst) > *rows && !is_first;
        Ok(if is_replayed { numbers.slice(0, 0) } else { numbers })
    });
    assert_found_only_by("large_state", remembers, Some(&texts()), &["gave other output"]).await;
}

#[tokio::test]
async fn sound_functions_of_other_kinds_pass_with_every_option() {
    let (input, none) = (batch([3, 0, 2, 2, 1]), Hook::none());
    let hoard = Function::buffering("hoard", Hoard(none.clone()));
    let double = Function::from_fn("double", ["n"], |n: i64| 2 * n);
    let count_to = Function::from_iter_fn("count_to", ["n"], |n: i64| 0..n);
    for (function, rows) in [(double, 5), (count_to, 8)] {
        assert_eq!(with_all(Check::new(function)).run(&input).await.unwrap().num_rows(), rows);
    }
    let check = Check::new(hoard).with_pushdown().with_empty_batches().with_large_state();
    assert_eq!(check.run(&input).await.unwrap().num_rows(), 10);
    let check = Check::new(numbers(&none).with_deterministic_output()).call(|call| call.positional(250));
    assert_eq!(with_all(check).scan().await.unwrap().num_rows(), 250);
}

#[derive(RowValue)]
struct Pair {
    left: i64,
    right: Option<String>,
}

fn with_a_null<T: RowValue>(a: T, b: T) -> ArrayRef {
    T::array([Some(a), None, Some(b)]).unwrap()
}

#[tokio::test]
async fn no_type_of_column_raises_a_false_alarm() {
    let texts = with_a_null("a".to_owned(), String::new());
    let columns = [
        with_a_null(true, false),
        with_a_null(f64::NAN, -0.0),
        with_a_null(vec![0_u8], vec![]),
        with_a_null([1_u8; 2], [0; 2]),
        with_a_null(DateTime::UNIX_EPOCH, DateTime::from_timestamp_nanos(1000)),
        with_a_null(Decimal::<9, 2>::from_units(-1), Decimal::default()),
        with_a_null(vec![Some(1_i64), None], vec![]),
        with_a_null(Pair { left: 1, right: None }, Pair { left: 2, right: Some("b".into()) }),
        cast(&texts, &DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into())).unwrap(),
        arrow::array::new_null_array(&DataType::Null, 3),
    ];
    for column in columns {
        let input = RecordBatch::try_from_iter([("x", column)]).unwrap();
        let echo = Check::new(Function::table_in_out("echo", Echo(Hook::none()))).substreams([1]);
        assert_eq!(with_all(echo).run(&input).await.unwrap(), input);
    }
}

struct Rows;

impl Aggregate for Rows {
    type Args = ();
    type State = i64;
    type Returns = i64;

    fn update(&self, _: &Context<()>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        (0..input.num_rows()).for_each(|row| *groups.state(row) += 1);
        Ok(())
    }

    fn merge(&self, _: &Context<()>, rows: &mut i64, other: &i64) -> Result<()> {
        *rows += other;
        Ok(())
    }

    fn finish(&self, _: &Context<()>, counts: &[Option<&i64>]) -> Result<ArrayRef> {
        i64::array(counts.iter().map(|rows| rows.copied()))
    }
}

struct Distinct;

impl Keyed for Distinct {
    type Args = ();

    fn key(&self, (): &()) -> Vec<String> {
        vec!["text".into()]
    }

    async fn process(
        &self,
        _: &Context<()>,
        rows: RecordBatch,
        keys: &[Range<usize>],
    ) -> Result<RecordBatch> {
        Ok(take_record_batch(&rows, &UInt64Array::from_iter_values(keys.iter().map(|key| key.start as u64)))?)
    }
}

#[tokio::test]
async fn keys_and_groups_raise_no_false_alarm() {
    let grouped = Check::new(Function::aggregate("rows", Rows)).call(|call| call.group_by(["text"]));
    assert_eq!(column(&with_all(grouped).run(&texts()).await.unwrap(), 1).iter().sum::<i64>(), 12);
    let distinct = Check::new(Function::keyed("distinct", Distinct));
    assert_eq!(with_all(distinct).run(&texts()).await.unwrap().num_rows(), 7);
}
