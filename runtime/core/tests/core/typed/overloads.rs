//! Overloads that differ by what they accept, or by the new types.

use std::marker::PhantomData;

use anabranch_core::arrow::array::{ArrayRef, RecordBatch};
use anabranch_core::arrow::datatypes::DataType;
use anabranch_core::chrono::{DateTime, NaiveDateTime, Utc};
use anabranch_core::*;

use super::{One, array, assert_refused, call_on, table};
use crate::support::*;

macro_rules! accepting {
    ($($name:ident: $test:path;)*) => {$(
        #[derive(Args)]
        struct $name {
            #[arg(accepts = $test)]
            _value: Column<Any>,
        }
    )*};
}

accepting! {
    Numeric: DataType::is_numeric;
    Integer: DataType::is_integer;
    Temporal: DataType::is_temporal;
}

/// Gives its own name for every row.
struct Named<A>(&'static str, PhantomData<A>);

impl<A: Args> ScalarFunction for Named<A> {
    type Args = A;
    type Returns = String;

    async fn call(&self, _: &Context<A>, input: RecordBatch) -> Result<ArrayRef> {
        Ok(array(vec![self.0.to_owned(); input.num_rows()]))
    }
}

fn named<A: Args>(name: &'static str) -> Function {
    Function::scalar("f", Named::<A>(name, PhantomData))
}

async fn chosen(overloads: &[Function], value: impl RowValue) -> Result<String> {
    let output = call_on(&runtime(overloads.to_vec()), Call::new("f"), table([array([value])])).await?;
    Value::from_array(output.column(0).clone())?.get()
}

#[tokio::test]
async fn a_declared_type_beats_a_test_which_beats_any_type() {
    let mut overloads = [
        named::<One<Any>>("any"),
        named::<Numeric>("numeric"),
        named::<Temporal>("temporal"),
        named::<One<i64>>("i64"),
    ];
    for _ in 0..overloads.len() {
        assert_eq!(chosen(&overloads, 1_i32).await.unwrap(), "i64");
        assert_eq!(chosen(&overloads, 1.5).await.unwrap(), "numeric");
        assert_eq!(chosen(&overloads, NaiveDateTime::default()).await.unwrap(), "temporal");
        assert_eq!(chosen(&overloads, true).await.unwrap(), "any");
        overloads.rotate_left(1);
    }
}

#[tokio::test]
async fn a_type_that_passes_both_tests_or_neither_is_refused() {
    let overloads = [named::<Numeric>("numeric"), named::<Integer>("integer")];
    assert_eq!(chosen(&overloads, 1.5).await.unwrap(), "numeric");
    assert_fails(chosen(&overloads, 1_i64).await, "ambiguous_call", "equally well");
    for test in ["is_numeric", "is_integer"] {
        assert_refused(chosen(&overloads, true).await, &format!("has the type Boolean, which fails {test}"));
    }
}

#[tokio::test]
async fn an_engine_must_be_able_to_take_them_for_one() {
    let beside_numeric = |other| Runtime::builder().functions([named::<Numeric>(""), other]).build();
    assert_refused(beside_numeric(named::<Numeric>("")), "registered twice");
    for unlike in [
        named::<Temporal>("").with_null_handling(),
        named::<Temporal>("").with_stability(Stability::Volatile),
    ] {
        assert_refused(beside_numeric(unlike), "differ only by `accepts`");
    }
}

#[tokio::test]
async fn zones_units_and_scales_tell_overloads_apart() {
    let overloads = [
        named::<One<NaiveDateTime>>("local"),
        named::<One<Nanos<NaiveDateTime>>>("fine"),
        named::<One<DateTime<Utc>>>("zoned"),
        named::<One<Decimal<9, 2>>>("cents"),
        named::<One<f64>>("float"),
    ];
    assert_eq!(chosen(&overloads, NaiveDateTime::default()).await.unwrap(), "local");
    assert_eq!(chosen(&overloads, Nanos(NaiveDateTime::default())).await.unwrap(), "fine");
    assert_eq!(chosen(&overloads, Nanos(DateTime::UNIX_EPOCH)).await.unwrap(), "zoned");
    assert_eq!(chosen(&overloads, Decimal::<9, 2>::default()).await.unwrap(), "cents");
    assert_eq!(chosen(&overloads, 1.5).await.unwrap(), "float");
}
