//! Results that carry an extension type.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::arrow::array::{ArrayRef, RecordBatch};
use anabranch_core::arrow::datatypes::{DataType, Field, Schema};
use anabranch_core::*;

use super::{One, array, assert_refused, call_on, table};
use crate::support::*;

fn extension(field: &Field) -> Option<(&str, &str)> {
    Some((field.extension_type_name()?, field.extension_type_metadata().unwrap_or_default()))
}

fn json() -> Function {
    Function::from_fn("f", ["n"], |n: i64| format!("[{n}]")).with_extension_type("arrow.json", "")
}

#[tokio::test]
async fn a_scalars_result_has_it_in_the_listing_and_in_every_batch() {
    assert_eq!(extension(&json().return_field().unwrap()), Some(("arrow.json", "")));
    for call in [Call::new("f"), Call::new("f").on_error(OnError::Column)] {
        let replies = replies(&runtime([json()]), call, vec![batch([7])]).await.unwrap();
        let schema = replies[0].batch.schema();
        let marked =
            Vec::from_iter(schema.fields().iter().filter_map(|it| Some((&**it.name(), extension(it)?))));
        assert_eq!(marked, [("result", ("arrow.json", ""))]);
        assert_eq!(replies[0].batch.column(0), &array(["[7]".to_owned()]));
    }
}

struct Total;

impl Aggregate for Total {
    type Args = One<i64>;
    type State = i64;
    type Returns = i64;

    fn update(&self, cx: &Context<One<i64>>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        for (row, value) in cx.args().value.values(input).enumerate() {
            *groups.state(row) += value?.unwrap_or(0);
        }
        Ok(())
    }

    fn merge(&self, _: &Context<One<i64>>, total: &mut i64, other: &i64) -> Result<()> {
        *total += other;
        Ok(())
    }

    fn finish(&self, _: &Context<One<i64>>, totals: &[Option<&i64>]) -> Result<ArrayRef> {
        i64::array(totals.iter().map(|total| total.copied()))
    }
}

#[tokio::test]
async fn an_aggregates_result_has_it_and_its_groups_do_not() {
    let runtime = runtime([Function::aggregate("f", Total).with_extension_type("acme.money", "EUR")]);
    let input = table([array([1_i64, 1]), array([2_i64, 3])]);
    let output = call_on(&runtime, Call::new("f").group_by(["c0"]), input).await.unwrap();
    let marks = Vec::from_iter(output.schema_ref().fields().iter().map(|field| extension(field)));
    assert_eq!((marks, column(&output, 1)), (vec![None, Some(("acme.money", "EUR"))], vec![5]));
}

#[derive(Args)]
struct MarkArgs {
    value: Column<Any>,
    name: String,
}

struct Mark;

impl ScalarFunction for Mark {
    type Args = MarkArgs;
    type Returns = Any;

    async fn bind(&self, bind: &mut Bind<MarkArgs>) -> Result<DataType> {
        bind.set_extension_type(bind.args().name.clone(), "{}");
        Ok(bind.input_schema().field(0).data_type().clone())
    }

    async fn call(&self, cx: &Context<MarkArgs>, input: RecordBatch) -> Result<ArrayRef> {
        Ok(cx.args().value.of(&input).clone())
    }
}

#[tokio::test]
async fn bind_may_choose_it() {
    let runtime = runtime([Function::scalar("f", Mark)]);
    let mark = |name| call_on(&runtime, Call::new("f").positional(name), batch([1]));
    assert_eq!(extension(mark("acme.id").await.unwrap().schema().field(0)), Some(("acme.id", "{}")));
    assert_fails(mark("arrow.uuid").await, "invalid_output", "arrow.uuid is on the wrong type");
}

#[derive(RowValue)]
struct Row<T> {
    #[field(rename = "ID", extension = "arrow.uuid")]
    id: T,
}

#[tokio::test]
async fn a_field_has_it_in_a_struct_and_as_a_column() {
    let rows = runtime([Function::from_iter_fn("f", ["n"], |n: i64| vec![Row { id: [n as u8; 16] }])]);
    let output = call_on(&rows, Call::new("f"), batch([1])).await.unwrap();
    assert_eq!(extension(output.schema().field_with_name("ID").unwrap()), Some(("arrow.uuid", "")));
    let Some(DataType::Struct(fields)) = Row::<[u8; 16]>::data_type() else { panic!("it is no struct") };
    assert_eq!(&fields, output.schema().fields());
}

#[tokio::test]
async fn it_is_refused_on_the_wrong_type_or_kind() {
    let register = |function| Runtime::builder().function(function).build();
    assert_refused(register(json().with_extension_type("arrow.uuid", "")), "arrow.uuid is on the wrong type");
    assert_refused(
        register(Function::from_fn("f", [], || Box::<[_]>::from([Row { id: 1_i64 }]))),
        "is on the wrong type",
    );
    assert_refused(
        register(partials(&Hook::none()).with_extension_type("acme.id", "")),
        "only a scalar or an",
    );
    let rows = runtime([Function::from_iter_fn("f", ["n"], |id: i64| vec![Row { id }])]);
    assert_fails(call_on(&rows, Call::new("f"), batch([1])).await, "invalid_output", "is on the wrong type");
}

#[tokio::test]
async fn an_input_is_read_by_its_meaning_and_not_by_its_storage() {
    let runtime = runtime([Function::from_fn("f", ["id"], |id: [u8; 16]| i64::from(id[15]))]);
    let marked = |name: &str, metadata: &str| {
        let keys = [("ARROW:extension:name", name), ("ARROW:extension:metadata", metadata)];
        let field = Field::new("id", DataType::FixedSizeBinary(16), true)
            .with_metadata(HashMap::from(keys.map(|(key, value)| (key.to_owned(), value.to_owned()))));
        let input = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![array([[9_u8; 16]])]);
        call_on(&runtime, Call::new("f"), input.unwrap())
    };
    assert_eq!(column(&marked("arrow.uuid", "").await.unwrap(), 0), [9]);
    assert_refused(
        marked("arrow.opaque", r#"{"type_name":"hugeint","vendor_name":"DuckDB"}"#).await,
        "HUGEINT",
    );
}
