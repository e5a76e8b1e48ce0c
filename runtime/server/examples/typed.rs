//! Functions over Rust's own types: times, decimals, lists and structs, extension types, and overloads.
//!
//! ```text
//! cargo run --example typed -- functions
//! ```

use std::marker::PhantomData;
use std::process::ExitCode;

use anabranch::arrow::array::{ArrayRef, RecordBatch};
use anabranch::arrow::compute::cast;
use anabranch::arrow::datatypes::DataType;
use anabranch::chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use anabranch::{
    Any, Args, Column, ColumnType, Context, Decimal, Function, Result, RowValue, ScalarFunction,
};

fn main() -> ExitCode {
    anabranch::main([
        Function::from_fn("invoice", ["sold", "price", "counts", "terms"], invoice),
        Function::from_fn("later", ["time", "by"], NaiveDateTime::checked_add_signed),
        Function::from_fn("between", ["start", "end"], |start: NaiveDateTime, end: NaiveDateTime| {
            end - start
        }),
        Function::from_async_fn("reversed", ["numbers"], async |mut numbers: Box<[Option<i64>]>| {
            numbers.reverse();
            numbers
        }),
        Function::from_iter_fn("days", ["first", "count"], |first: NaiveDate, count: u32| {
            (1..=count).zip(first.iter_days()).map(|(number, date)| Day { number, date })
        }),
        Function::from_fn("json_list", ["numbers"], |numbers: Vec<i64>| format!("{numbers:?}"))
            .with_extension_type("arrow.json", ""),
        Function::from_fn("uuid_of", ["n"], |n: i64| i128::from(n).to_be_bytes())
            .with_extension_type("arrow.uuid", ""),
        Function::scalar("widen", CastTo::<Integers, i64>(PhantomData)),
        Function::scalar("widen", CastTo::<Floats, f64>(PhantomData)),
        Function::scalar("spell", CastTo::<Integers, String>(PhantomData)),
        Function::scalar("spell", CastTo::<Floats, String>(PhantomData)),
    ])
}

#[derive(RowValue)]
struct Terms {
    days: i32,
    fee: Option<Decimal<18, 2>>,
}

#[derive(RowValue)]
struct Invoice {
    due: DateTime<Utc>,
    total: Decimal<18, 2>,
}

fn invoice(sold: DateTime<Utc>, price: Decimal<18, 2>, counts: Vec<i64>, terms: Terms) -> Invoice {
    let goods: Decimal<18, 2> = counts.into_iter().map(|count| price * count).sum();
    Invoice { due: sold + TimeDelta::days(terms.days.into()), total: goods + terms.fee.unwrap_or_default() }
}

#[derive(RowValue)]
struct Day {
    number: u32,
    date: NaiveDate,
}

#[derive(Args)]
struct Integers {
    #[arg(accepts = DataType::is_signed_integer)]
    #[expect(dead_code, reason = "it is the only column")]
    value: Column<Any>,
}

#[derive(Args)]
struct Floats {
    #[arg(accepts = DataType::is_floating)]
    #[expect(dead_code, reason = "it is the only column")]
    value: Column<Any>,
}

/// Casts what `A` accepts to `T`.
struct CastTo<A, T>(PhantomData<(A, T)>);

impl<A: Args, T: ColumnType + Send + Sync> ScalarFunction for CastTo<A, T> {
    type Args = A;
    type Returns = T;

    async fn call(&self, cx: &Context<A>, input: RecordBatch) -> Result<ArrayRef> {
        Ok(cast(input.column(0), cx.output_schema().field(0).data_type())?)
    }
}
