//! Rows that fail alone, and failures that are no row's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anabranch_core::arrow::array::{Array, AsArray, RecordBatch, StringArray, UInt64Array};
use anabranch_core::arrow::datatypes::{Int64Type, Schema};
use anabranch_core::*;

use crate::support::*;

const BAD: [i64; 3] = [0, 4321, 9999];

#[derive(Args)]
struct Number {
    n: Column<i64>,
}

/// Echoes a batch, unless the check fails for all of it.
struct Whole<F>(F, Hook);

impl<F: Fn(&[i64]) -> Result<()> + Send + Sync + 'static> RowTransform for Whole<F> {
    type Args = Number;
    type Cursor = ();

    async fn bind(&self, _: &mut Bind<Number>) -> Result<Schema> {
        Ok(Schema::clone(&schema()))
    }

    async fn process(&self, cx: &Context<Number>, (): &mut (), input: RecordBatch) -> Result<Output> {
        self.1.fire().await?;
        self.0(cx.args().n.of(&input).values()).map(|()| input.into())
    }
}

fn whole(hook: &Hook, check: impl Fn(&[i64]) -> Result<()> + Send + Sync + 'static) -> Function {
    Function::row_transform("f", Whole(check, hook.clone()))
}

fn refuse_bad(numbers: &[i64]) -> Result<()> {
    match numbers.iter().find(|n| BAD.contains(n)) {
        Some(4321) => std::panic::resume_unwind(Box::new("boom")),
        Some(_) => Err(Error::invalid("no good")),
        None => Ok(()),
    }
}

async fn table(runtime: &Runtime, call: Call, input: Vec<RecordBatch>) -> Result<RecordBatch> {
    runtime.call(call, input[0].schema(), source(input)).await?.concat().await
}

fn with_errors() -> Call {
    Call::new("f").on_error(OnError::Column)
}

#[tokio::test]
async fn bad_rows_stand_alone_whatever_the_batch_size() {
    let by_row = Function::from_fn("f", ["n"], |n: i64| refuse_bad(&[n]).map(|()| n));
    for function in [whole(&Hook::none(), refuse_bad), by_row] {
        for rows in [7, 2048, 10_000] {
            let table =
                table(&runtime([function.clone()]), with_errors(), batches(0..10_000, rows)).await.unwrap();
            let expected = (0..10_000).map(|n| (!BAD.contains(&n)).then_some(n));
            assert!(table.column(0).as_primitive::<Int64Type>().iter().eq(expected));
            let errors =
                (0..).zip(table["error"].as_string::<i32>()).filter_map(|(n, error)| Some((n, error?)));
            let (rows, messages): (Vec<i64>, Vec<_>) = errors.unzip();
            assert_eq!((&rows[..], messages[0], messages[1].contains("boom")), (&BAD[..], "no good", true));
        }
    }
}

#[tokio::test]
async fn by_default_a_failure_names_its_row_and_the_start_of_its_value() {
    let error =
        run(&runtime([whole(&Hook::none(), refuse_bad)]), Call::new("f"), batches(5000..12_000, 3000)).await;
    assert_eq!(error.as_ref().unwrap_err().row(), Some(4999));
    assert_fails(error, "invalid_argument", "no good (row 4999: n = 9999)");

    let picky = runtime([Function::from_fn("f", ["text"], |text: &str| match text.len() {
        0..9 => Ok(1_i64),
        _ => Err(Error::invalid("long")),
    })]);
    for (text, shown) in [
        (format!("a\n{}", "é".repeat(999)), format!("text = \"a\\n{}\"...)", "é".repeat(58))),
        ("https://ada:hunter2@host/path?key=hunter2".into(), "text = \"https://host/path\"...)".into()),
    ] {
        let input = RecordBatch::try_from_iter([("text", Arc::new(StringArray::from(vec!["", &text])) as _)]);
        assert_fails(table(&picky, Call::new("f"), vec![input.unwrap()]).await, "invalid_argument", &shown);
    }
}

#[tokio::test]
async fn a_value_that_cannot_be_converted_is_a_failure_of_its_row() {
    let input =
        RecordBatch::try_from_iter([("n", Arc::new(UInt64Array::from(vec![1, u64::MAX, 3])) as _)]).unwrap();
    let runtime = runtime([Function::from_fn("f", ["n"], |n: i64| n)]);
    assert_eq!(table(&runtime, Call::new("f"), vec![input.clone()]).await.unwrap_err().row(), Some(1));
    let table = table(&runtime, with_errors(), vec![input]).await.unwrap();
    assert_eq!(Vec::from_iter(table.column(0).as_primitive::<Int64Type>()), [Some(1), None, Some(3)]);
    assert_eq!(table["error"].null_count(), 2);
}

#[tokio::test]
async fn a_failure_that_is_no_rows_is_not_halved_into_thousands_of_calls() {
    let hook = Hook::none();
    let broken = runtime([whole(&hook, |_| Err(Error::failed("the key has expired")))]);
    assert_fails(
        table(&broken, with_errors(), batches(0..50_000, 50_000)).await,
        "handler_failed",
        "fail alike",
    );
    // Slices fail side by side, so the count depends on their order. Halving down to each row would take 100,000.
    assert!(hook.calls() < 1000, "{} calls", hook.calls());
    let all = table(&broken, with_errors().max_errors(MaxErrors::Percent(100.0)), batches(0..500, 500)).await;
    assert_eq!(all.unwrap()["error"].null_count(), 0);

    let hook = Hook::none();
    let full = runtime([whole(&hook, |_| {
        Err(Error::new(ErrorKind::ResourceExhausted, "memory_exhausted", "full"))
    })]);
    assert_fails(table(&full, with_errors(), batches(0..30, 30)).await, "memory_exhausted", "full");
    assert_eq!(hook.calls(), 1);
}

#[tokio::test]
async fn past_max_errors_the_call_fails() {
    let tenth =
        Function::from_fn(
            "f",
            ["n"],
            |n: i64| if n % 10 == 0 { Err(Error::invalid("no good")) } else { Ok(n) },
        );
    let runtime = runtime([tenth]);
    for (most, passes) in [("20", true), ("19", false), ("10%", true), ("9.9%", false)] {
        let outcome =
            table(&runtime, with_errors().max_errors(most.parse().unwrap()), batches(0..200, 3)).await;
        match passes {
            true => assert_eq!(outcome.unwrap()["error"].null_count(), 180),
            false => assert_fails(outcome, "too_many_errors", "most often: no good"),
        }
    }
    for text in ["", "-1", "1.5", "101%", "NaN%", "some"] {
        assert_fails(text.parse::<MaxErrors>(), "invalid_argument", "max_errors");
    }
}

#[tokio::test]
async fn a_function_without_restarts_sees_no_row_twice() {
    for (call, succeeds) in [(with_errors(), true), (Call::new("f"), false)] {
        let seen = Arc::new(AtomicUsize::new(0));
        let function = whole(&Hook::none(), {
            let seen = seen.clone();
            move |numbers| {
                refuse_bad(numbers).map(|()| 0).and(Ok(seen.fetch_add(numbers.len(), SeqCst))).map(drop)
            }
        });
        let outcome = table(&runtime([function.without_restarts()]), call, batches(0..100, 100)).await;
        assert_eq!((outcome.is_ok(), seen.load(SeqCst)), (succeeds, 100));
    }
}

#[tokio::test]
async fn options_that_do_not_suit_the_function_are_refused() {
    let runtime = runtime([whole(&Hook::none(), refuse_bad), partials(&Hook::none())]);
    for call in [Call::new("f").on_error(OnError::Null), Call::new("partials").on_error(OnError::Column)] {
        assert_fails(table(&runtime, call, batches(1..2, 1)).await, "invalid_argument", "on_error");
    }
}

/// Waits for an hour outside its deadline if `n` is 0.
struct Patient;

impl RowTransform for Patient {
    type Args = Number;
    type Cursor = ();

    async fn bind(&self, _: &mut Bind<Number>) -> Result<Schema> {
        Ok(Schema::clone(&schema()))
    }

    async fn process(&self, cx: &Context<Number>, (): &mut (), input: RecordBatch) -> Result<Output> {
        if column(&input, 0) == [0] {
            cx.count_retry("limited");
            cx.step_aside(tokio::time::sleep(Duration::from_secs(3600))).await;
        }
        Ok(input.into())
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_steps_aside_keeps_neither_its_clock_nor_its_worker_and_is_seen() {
    let runtime = runtime([Function::row_transform("f", Patient).with_max_workers(1)]);
    let (started, timed) = (tokio::time::Instant::now(), Call::new("f").deadline(Duration::from_secs(1)));
    let other = async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        assert_eq!(runtime.open_substreams()[0].counts.retries.commonest, [("limited".to_owned(), 1)]);
        run(&runtime, timed.clone(), vec![batch([1])]).await.map(|_| started.elapsed().as_secs())
    };
    let (waiting, other) = tokio::join!(run(&runtime, timed.clone(), vec![batch([0])]), other);
    assert_eq!((waiting.unwrap(), other.unwrap()), (vec![0], 5));
}
