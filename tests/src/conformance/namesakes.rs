//! Functions that have one name in two schemas or catalogs, and say which of the two was reached.

use anabranch::arrow::array::{ArrayRef, AsArray, RecordBatch};
use anabranch::arrow::datatypes::{DataType, Schema};
use anabranch::futures::TryStreamExt;
use anabranch::{
    Aggregate, Batches, Bind, Buffering, Context, Function, Groups, Output, Result, Spool, States, TableInOut,
};

use crate::aggregates::{Sum, Values};
use crate::columns::{cast, schema, texts};

/// What the schemas `main` and `data` both have.
pub const IN_BOTH_SCHEMAS: [&str; 4] =
    ["test_same_name_bind", "test_same_name_transform", "test_same_name_buffered", "test_same_name_agg"];
pub const TWINS: [&str; 2] = ["twin_a", "twin_b"];

/// The runtime's name for the function that a place has under `name`.
pub fn placed(place: &str, name: &str) -> String {
    if place == "main" { name.to_owned() } else { format!("{name}_of_{place}") }
}

pub fn all() -> Vec<Function> {
    let scalar = |place: &'static str, name| {
        Function::from_fn(&placed(place, name), ["value"], move |value: i64| format!("{place}:{value}"))
    };
    let [bind, transform, buffered, aggregate] = IN_BOTH_SCHEMAS;
    let in_schema = |place| {
        [
            scalar(place, bind),
            Function::table_in_out(&placed(place, transform), Label(place)),
            Function::buffering(&placed(place, buffered), Label(place)),
            Function::aggregate(&placed(place, aggregate), Label(place)),
        ]
    };
    let twins = TWINS.map(|twin| scalar(twin, "test_same_name_catalog"));
    let all = ["main", "data"].into_iter().flat_map(in_schema).chain(twins);
    all.map(|function| function.with_description("Puts its schema or its catalog before a value.")).collect()
}

struct Label(&'static str);

impl Label {
    fn before(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let values = cast(values, &DataType::Utf8)?;
        Ok(texts(
            values.as_string::<i32>().iter().map(|value| format!("{}:{}", self.0, value.unwrap_or("NULL"))),
        ))
    }
}

impl TableInOut for Label {
    type Args = ();
    type State = ();

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        Ok(schema([("label", DataType::Utf8)]))
    }

    async fn process(&self, cx: &Context<()>, (): &mut (), input: RecordBatch) -> Result<Output> {
        Ok(cx.batch([self.before(input.column(0))?])?.into())
    }
}

impl Buffering for Label {
    type Args = ();
    type State = Vec<String>;

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        Ok(schema([("label", DataType::Utf8)]))
    }

    async fn process(
        &self,
        _: &Context<()>,
        labels: &mut Vec<String>,
        _: &mut Spool,
        input: RecordBatch,
    ) -> Result<()> {
        labels.extend(self.before(input.column(0))?.as_string::<i32>().iter().flatten().map(str::to_owned));
        Ok(())
    }

    async fn finalize(&self, cx: &Context<()>, states: States<Vec<String>>) -> Result<Batches> {
        Ok(cx.batch([texts(states.try_concat().await?)])?.into())
    }
}

impl Aggregate for Label {
    type Args = Values;
    type State = i64;
    type Returns = String;

    fn update(&self, cx: &Context<Values>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        Sum.update(cx, groups, input)
    }

    fn merge(&self, cx: &Context<Values>, sum: &mut i64, other: &i64) -> Result<()> {
        Sum.merge(cx, sum, other)
    }

    fn finish(&self, cx: &Context<Values>, sums: &[Option<&i64>]) -> Result<ArrayRef> {
        self.before(&Sum.finish(cx, sums)?)
    }
}
