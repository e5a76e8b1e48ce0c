//! Decimals, dates and times as constants.

use anabranch_core::arrow::array::{ArrayRef, RecordBatch};
use anabranch_core::chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};
use anabranch_core::*;

use super::{array, assert_refused, call_on, table};
use crate::support::runtime;

fn read<T: Constant + std::fmt::Debug>(value: impl Into<Value>) -> Result<String> {
    value.into().get::<T>().map(|value| format!("{value:?}"))
}

#[test]
fn text_is_read_to_its_last_digit() {
    assert_eq!(read::<NaiveDate>("2024-02-29").unwrap(), "2024-02-29");
    assert_eq!(read::<NaiveTime>("01:02:03.000004000").unwrap(), "01:02:03.000004");
    assert_eq!(read::<NaiveDateTime>("9999-12-31 23:59:59.999999").unwrap(), "9999-12-31T23:59:59.999999");
    assert_eq!(read::<DateTime<Utc>>("2024-01-01T05:30:00+05:30").unwrap(), "2024-01-01T00:00:00Z");
    assert_eq!(read::<DateTime<Utc>>("2024-01-01 05:30:00").unwrap(), "2024-01-01T05:30:00Z");
    let finest = "2024-01-01T00:00:00.000000001";
    assert_eq!(read::<Nanos<NaiveDateTime>>(finest).unwrap(), format!("Nanos({finest})"));
    assert_eq!(read::<Decimal<38, 20>>("19.99").unwrap(), "19.99000000000000000000");
}

#[test]
fn text_that_would_lose_something_is_refused() {
    assert_refused(read::<NaiveDate>("2024-02-29 01:00:00"), "exactly");
    assert_refused(read::<NaiveDate>("2023-02-29"), "2023-02-29");
    assert_refused(read::<NaiveDateTime>("2024-01-01T00:00:00Z"), "with a zone");
    assert_refused(read::<NaiveDateTime>("2024-01-01T00:00:00.0000001"), "exactly");
    assert_refused(read::<NaiveDateTime>("9999-01-01T00:00:00.0000001"), "exactly");
    assert_refused(read::<Nanos<NaiveDateTime>>("2024-01-01T00:00:00.0000000001"), "exactly");
    assert_refused(read::<Nanos<NaiveTime>>("00:00:00.0000000001"), "exactly");
    assert_refused(read::<Decimal<9, 2>>("0.001"), "exactly");
}

#[test]
fn numbers_and_typed_values_are_converted() {
    assert_eq!(read::<Decimal<38, 18>>(8.2).unwrap(), "8.200000000000000000");
    assert_eq!(read::<Option<Decimal<9, 2>>>(7).unwrap(), "Some(7.00)");
    assert_refused(read::<Decimal<9, 2>>(0.125), "exactly");
    let value = |column| Value::from_array(column).unwrap();
    assert_eq!(value(array([Nanos(TimeDelta::hours(1))])).get::<TimeDelta>().unwrap(), TimeDelta::hours(1));
    assert_eq!(
        read::<Vec<NaiveDate>>(value(array([vec!["2024-02-29".to_owned()]]))).unwrap(),
        "[2024-02-29]"
    );
}

#[derive(Args)]
struct FeeArgs {
    day: Column<NaiveDate>,
    #[arg(default = "2024-01-01")]
    since: NaiveDate,
    #[arg(default = "0.50", gt = 0)]
    daily: Decimal<9, 2>,
}

struct Fee;

impl ScalarFunction for Fee {
    type Args = FeeArgs;
    type Returns = Decimal<9, 2>;

    async fn call(&self, cx: &Context<FeeArgs>, input: RecordBatch) -> Result<ArrayRef> {
        let FeeArgs { day, since, daily } = cx.args();
        let fees = day.values(&input).map(|day| Ok(day?.map(|day| *daily * (day - *since).num_days())));
        RowValue::array(fees.collect::<Result<Vec<_>>>()?)
    }
}

#[tokio::test]
async fn they_have_defaults_and_bounds() {
    let runtime = runtime([Function::scalar("fee", Fee)]);
    let fee = async |call| {
        let output = call_on(&runtime, call, table([array(NaiveDate::from_ymd_opt(2024, 1, 4))])).await?;
        Ok(Value::from_array(output.column(0).clone())?.to_string())
    };
    assert_eq!(fee(Call::new("fee")).await.unwrap(), "1.50");
    assert_eq!(fee(Call::new("fee").arg("since", "2023-12-31").arg("daily", 0.1)).await.unwrap(), "0.40");
    assert_refused(fee(Call::new("fee").arg("daily", "0.00")).await, "must be > 0, but is 0.00");
}
