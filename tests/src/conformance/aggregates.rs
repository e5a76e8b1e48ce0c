//! Aggregates.

use std::sync::Arc;

use anabranch::arrow::array::{ArrayRef, RecordBatch, StringArray};
use anabranch::{Aggregate, Args, Column, Context, Function, Groups, Result};

use crate::columns::{add, floats, integers};

pub fn all() -> [Function; 7] {
    [
        Function::aggregate("vgi_sum", Sum).with_description("Adds up integers."),
        Function::aggregate("vgi_window_sum", Sum).with_description("Is `vgi_sum`."),
        Function::aggregate("vgi_streaming_sum", Sum).with_description("Is `vgi_sum`."),
        Function::aggregate("vgi_window_median", Median).with_description("Gives the median."),
        Function::aggregate("vgi_window_listagg", Joined).with_description("Joins texts with commas."),
        Function::aggregate("vgi_avg", Mean).with_description("Gives the mean of integers."),
        Function::aggregate("vgi_count", Count).with_description("Counts rows.").with_null_handling(),
    ]
}

#[derive(Args)]
pub struct Values {
    /// NULLs are skipped.
    value: Column<i64>,
}

impl Values {
    /// Each value that is not NULL, with its row.
    fn present<'a>(&self, input: &'a RecordBatch) -> impl Iterator<Item = (usize, i64)> + 'a {
        self.value.of(input).iter().enumerate().filter_map(|(row, value)| Some((row, value?)))
    }
}

pub struct Sum;

impl Aggregate for Sum {
    type Args = Values;
    type State = i64;
    type Returns = i64;

    fn update(&self, cx: &Context<Values>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        cx.args().present(input).try_for_each(|(row, value)| add(groups.state(row), value))
    }

    fn merge(&self, _: &Context<Values>, sum: &mut i64, other: &i64) -> Result<()> {
        add(sum, *other)
    }

    fn finish(&self, _: &Context<Values>, sums: &[Option<&i64>]) -> Result<ArrayRef> {
        Ok(integers(sums.iter().map(|sum| sum.copied())))
    }
}

struct Mean;

impl Aggregate for Mean {
    type Args = Values;
    /// The sum and the count.
    type State = (i128, u64);
    type Returns = f64;

    fn update(
        &self,
        cx: &Context<Values>,
        groups: &mut Groups<Self::State>,
        input: &RecordBatch,
    ) -> Result<()> {
        cx.args()
            .present(input)
            .try_for_each(|(row, value)| self.merge(cx, groups.state(row), &(value.into(), 1)))
    }

    fn merge(&self, _: &Context<Values>, (sum, count): &mut Self::State, other: &Self::State) -> Result<()> {
        *sum += other.0;
        *count += other.1;
        Ok(())
    }

    fn finish(&self, _: &Context<Values>, states: &[Option<&Self::State>]) -> Result<ArrayRef> {
        Ok(floats(states.iter().map(|state| state.map(|&(sum, count)| sum as f64 / count as f64))))
    }
}

struct Count;

impl Aggregate for Count {
    type Args = ();
    type State = i64;
    type Returns = i64;

    fn update(&self, _: &Context<()>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        (0..input.num_rows()).try_for_each(|row| add(groups.state(row), 1))
    }

    fn merge(&self, _: &Context<()>, count: &mut i64, other: &i64) -> Result<()> {
        add(count, *other)
    }

    fn finish(&self, _: &Context<()>, counts: &[Option<&i64>]) -> Result<ArrayRef> {
        Ok(integers(counts.iter().map(|count| count.copied().unwrap_or(0))))
    }
}

#[derive(Args)]
struct Numbers {
    /// NULLs are skipped.
    value: Column<f64>,
}

struct Median;

impl Aggregate for Median {
    type Args = Numbers;
    type State = Vec<f64>;
    type Returns = f64;

    fn update(
        &self,
        cx: &Context<Numbers>,
        groups: &mut Groups<Vec<f64>>,
        input: &RecordBatch,
    ) -> Result<()> {
        cx.args().value.of(input).iter().enumerate().for_each(|(row, value)| groups.state(row).extend(value));
        Ok(())
    }

    fn merge(&self, _: &Context<Numbers>, values: &mut Vec<f64>, other: &Vec<f64>) -> Result<()> {
        values.extend(other);
        Ok(())
    }

    fn finish(&self, _: &Context<Numbers>, states: &[Option<&Vec<f64>>]) -> Result<ArrayRef> {
        let median = |mut values: Vec<f64>| {
            values.sort_by(f64::total_cmp);
            let last = values.len().checked_sub(1)?;
            Some(f64::midpoint(values[last / 2], values[values.len() / 2]))
        };
        Ok(floats(states.iter().map(|state| state.cloned().and_then(median))))
    }
}

#[derive(Args)]
struct Texts {
    /// NULLs are skipped.
    value: Column<String>,
}

struct Joined;

impl Aggregate for Joined {
    type Args = Texts;
    type State = Vec<String>;
    type Returns = String;

    fn update(
        &self,
        cx: &Context<Texts>,
        groups: &mut Groups<Vec<String>>,
        input: &RecordBatch,
    ) -> Result<()> {
        let values = cx.args().value.of(input).iter().enumerate();
        values.for_each(|(row, value)| groups.state(row).extend(value.map(str::to_owned)));
        Ok(())
    }

    fn merge(&self, _: &Context<Texts>, values: &mut Vec<String>, other: &Vec<String>) -> Result<()> {
        values.extend_from_slice(other);
        Ok(())
    }

    fn finish(&self, _: &Context<Texts>, states: &[Option<&Vec<String>>]) -> Result<ArrayRef> {
        let joined =
            states.iter().map(|state| state.filter(|values| !values.is_empty()).map(|it| it.join(",")));
        Ok(Arc::new(joined.collect::<StringArray>()))
    }
}
