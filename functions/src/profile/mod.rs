//! `profile`: what is in each column of a table, in one pass and in little memory.

mod quantiles;
mod summary;

use std::sync::Arc;

use anabranch_core::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use anabranch_core::arrow::compute::cast;
use anabranch_core::arrow::datatypes::{DataType, Field, Schema};
use anabranch_core::arrow::util::display::{ArrayFormatter, FormatOptions};
use anabranch_core::{Batches, Bind, Buffering, Context, Function, Level, Result, Spool, States, Value};
use anabranch_values::Extension;
use futures::TryStreamExt;

use self::summary::Summary;
use crate::extension::{self, type_name};
use crate::values::value_field;

const PERCENTS: [u8; 5] = [25, 50, 75, 95, 99];

/// `profile(TABLE)`: a row for each column, with its counts, bounds, mean, distinct values and quantiles.
pub fn profile() -> Function {
    Function::buffering("profile", Profile)
        .with_description("Describes each column: counts, bounds and mean exactly, and distinct values and quantiles to about 1%.")
        .with_example("SELECT * FROM profile((FROM range(1000)))", "One row, for the one column.")
}

struct Profile;

impl Buffering for Profile {
    type Args = ();
    type State = Vec<Summary>;

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        use DataType::{Float64, Int64, Utf8};
        let facts = [
            ("column", Utf8),
            ("type", Utf8),
            ("rows", Int64),
            ("nulls", Int64),
            ("min", Utf8),
            ("max", Utf8),
            ("mean", Float64),
            ("distinct", Int64),
        ];
        let facts = facts.map(|(name, data_type)| Field::new(name, data_type, true));
        let quantiles = PERCENTS.map(|percent| Field::new(format!("p{percent}"), Float64, true));
        Ok(Schema::new([&facts[..], &quantiles].concat()))
    }

    async fn process(
        &self,
        cx: &Context<()>,
        summaries: &mut Vec<Summary>,
        _: &mut Spool,
        input: RecordBatch,
    ) -> Result<()> {
        summaries.resize_with(input.num_columns(), Summary::default);
        let columns = cx.input_schema().fields().iter().zip(input.columns());
        summaries
            .iter_mut()
            .zip(columns)
            .try_for_each(|(summary, (field, column))| summary.add(field, column))
    }

    async fn finalize(&self, cx: &Context<()>, mut states: States<Vec<Summary>>) -> Result<Batches> {
        let fields = cx.input_schema().fields();
        let mut summaries: Vec<_> = fields.iter().map(|_| Summary::default()).collect();
        while let Some(state) = states.try_next().await? {
            for ((summary, field), part) in summaries.iter_mut().zip(fields).zip(state) {
                summary.merge(field, part)?;
            }
        }
        let each = || summaries.iter().zip(fields);
        for (_, field) in each().filter(|(summary, field)| summary.is_incomplete(field)) {
            let name = field.name();
            cx.log(
                Level::Warn,
                format!("an earlier release began the profile of `{name}`, so some of it is NULL"),
            );
        }
        let counts =
            |count: fn(&Summary) -> i64| Arc::new(Int64Array::from_iter_values(summaries.iter().map(count)));
        let bounds = |bound: for<'a> fn(&'a Summary, &Field) -> Option<&'a Value>| {
            let texts = each().map(|(summary, field)| bound(summary, field).map(|value| text(field, value)));
            texts.map(Option::transpose).collect::<Result<StringArray>>().map(Arc::new)
        };
        let facts: [ArrayRef; 8] = [
            Arc::new(StringArray::from_iter_values(fields.iter().map(|field| field.name()))),
            Arc::new(StringArray::from_iter_values(fields.iter().map(|field| type_name(field)))),
            counts(|summary| summary.rows),
            counts(|summary| summary.nulls),
            bounds(Summary::min)?,
            bounds(Summary::max)?,
            Arc::new(each().map(|(summary, field)| summary.mean(field)).collect::<Float64Array>()),
            Arc::new(each().map(|(summary, field)| summary.distinct(field)).collect::<Int64Array>()),
        ];
        let quantiles = PERCENTS.map(|percent| {
            Arc::new(
                each().map(|(summary, field)| summary.quantile(field, percent)).collect::<Float64Array>(),
            ) as _
        });
        Ok(cx.batch(facts.into_iter().chain(quantiles))?.into())
    }
}

/// A time that no calendar has, such as DuckDB's `infinity`, is shown as the number that is stored.
fn text(field: &Field, value: &Value) -> Result<String> {
    if let Some(extension) = Extension::of(value_field(field)) {
        return extension::text(extension, value.array());
    }
    let show =
        |array: &ArrayRef| ArrayFormatter::try_new(array, &FormatOptions::new())?.value(0).try_to_string();
    Ok(show(value.array())
        .or_else(|_| show(&cast(value.array(), &DataType::Int64)?))
        .unwrap_or_else(|_| value.to_string()))
}
