//! Which of the input's columns go to the function, and which go beside its output.

use std::collections::HashSet;
use std::sync::Arc;

use anabranch_core::Kind;
use anabranch_flight::FunctionInfo;
use anabranch_values::assemble;
use anyhow::{Context, anyhow};
use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array, new_null_array};
use arrow::compute::{TakeOptions, take};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};

use super::signature::{Signature, find_all, listed};
use super::template::Template;
use crate::cli::terminal::printable;

/// The columns that the function gets: its arguments, and then the keys of its groups.
pub(super) struct Picked {
    pub schema: SchemaRef,
    /// The input's columns that it is made of.
    pub indices: Vec<usize>,
    /// Where each of its own comes from.
    sources: Vec<Source>,
}

enum Source {
    /// The next of the indices.
    Column,
    /// The next of them, as many as it has places.
    Template(Template),
    Nulls,
}

impl Picked {
    /// A URL, the named columns, and then the headers, which follow a body.
    pub(super) fn for_requests(
        input: &Schema,
        url: &str,
        named: &[String],
        headers: &[String],
    ) -> anyhow::Result<Self> {
        let url = Template::url(url, input).context("cannot use --url")?;
        let (text, named) = (|name| Field::new(name, DataType::Utf8, true), find_all(input, named)?);
        let (mut indices, mut columns) =
            ([&url.columns[..], &named].concat(), vec![(text("url"), Source::Template(url))]);
        columns.extend(named.iter().map(|&index| (input.field(index).clone(), Source::Column)));
        if !headers.is_empty() {
            let headers = Template::headers(headers, input).context("cannot use --header")?;
            indices.extend(&headers.columns);
            columns.extend(named.is_empty().then(|| (text("body"), Source::Nulls)));
            columns.push((text("headers"), Source::Template(headers)));
        }
        let (fields, sources): (Vec<_>, _) = columns.into_iter().unzip();
        Ok(Self { schema: Arc::new(Schema::new(fields)), indices, sources })
    }

    pub(super) fn new(
        input: &Schema,
        signature: &Signature,
        named: &[String],
        group_by: &[String],
    ) -> anyhow::Result<Self> {
        let keys = find_all(input, group_by)?;
        let arguments = match named {
            [] if signature.kind.takes_columns() => guess(input, signature, &keys)?,
            [] => (0..input.fields().len()).collect(),
            named => find_all(input, named)?,
        };
        // The runtime finds a key by its name, so the same column goes by another name as an argument.
        let argument = |index: &usize| match input.field(*index).clone() {
            key if keys.contains(index) => key.with_name(format!("argument {index}")),
            field => field,
        };
        let fields = arguments.iter().map(argument).chain(keys.iter().map(|&key| input.field(key).clone()));
        let fields: Vec<_> = fields.collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, input.metadata().clone()));
        let indices = [arguments, keys].concat();
        Ok(Self { schema, sources: indices.iter().map(|_| Source::Column).collect(), indices })
    }

    /// The function's input, from a batch that has only these columns or else all of the input's.
    pub(super) fn of(
        &self,
        batch: &RecordBatch,
        has_all: bool,
        earlier_rows: usize,
    ) -> anyhow::Result<RecordBatch> {
        let batch = if has_all { batch.project(&self.indices)? } else { batch.clone() };
        let (mut places, mut columns) = (0..batch.num_columns(), Vec::<ArrayRef>::new());
        for source in &self.sources {
            columns.push(match source {
                Source::Column => batch.column(places.next().context("a column is missing")?).clone(),
                Source::Template(template) => {
                    let values =
                        batch.project(&Vec::from_iter(places.by_ref().take(template.columns.len())))?;
                    template.fill(&values, earlier_rows, columns.first().and_then(|urls| urls.nulls()))?
                }
                Source::Nulls => new_null_array(&DataType::Utf8, batch.num_rows()),
            });
        }
        Ok(assemble(&self.schema, columns, batch.num_rows())?)
    }
}

/// The columns that are named like an overload's parameters, or else all of them if that is how many it takes.
fn guess(input: &Schema, signature: &Signature, keys: &[usize]) -> anyhow::Result<Vec<usize>> {
    let free: Vec<_> = (0..input.fields().len()).filter(|index| !keys.contains(index)).collect();
    let like = |name: &str| {
        let names = || input.fields().iter().map(|field| field.name());
        names().position(|it| it == name).or_else(|| names().position(|it| it.eq_ignore_ascii_case(name)))
    };
    let by_name = |overload: &FunctionInfo| {
        let mut found = Vec::new();
        for parameter in overload.params.iter().filter(|parameter| parameter.is_column) {
            match like(&parameter.name) {
                Some(index) => found.push(index),
                None if parameter.is_varargs && !found.is_empty() => {}
                None => return None,
            }
        }
        Some(found)
    };
    // Spare columns do not fill optional parameters by accident: one could become the body of a request.
    let takes_all = |overload: &FunctionInfo| [0, free.len()].contains(&required(overload).len());
    let overloads = || signature.overloads.iter();
    let guessed = overloads().filter_map(by_name).max_by_key(Vec::len);
    guessed.or_else(|| overloads().any(takes_all).then(|| free.clone())).ok_or_else(|| {
        let overload = &signature.overloads[0];
        let (name, wanted) = (&overload.name, required(overload));
        let names: Vec<_> = input.fields().iter().map(|field| field.name().as_str()).collect();
        anyhow!(printable(&format!(
            "cannot tell which columns to pass to `{name}({})`; write {}. The columns are: {}",
            wanted.join(", "),
            vec!["--input COLUMN"; wanted.len()].join(" "),
            listed(&names)
        )))
    })
}

fn required(overload: &FunctionInfo) -> Vec<&str> {
    let required = overload.params.iter().filter(|parameter| parameter.is_column && !parameter.is_varargs);
    required.map(|parameter| parameter.name.as_str()).collect()
}

/// Joins each row of output to the input row that it came from.
pub(super) struct Beside {
    pub schema: SchemaRef,
    /// Places among the input's columns followed by the output's.
    indices: Vec<usize>,
    /// Whether the output's last column is `parent_row`. Without it, the output is row for row.
    has_parent_rows: bool,
}

impl Beside {
    pub(super) fn new(
        input: &Schema,
        output: &Schema,
        kind: Kind,
        wanted: &[String],
    ) -> anyhow::Result<Self> {
        let has_parent_rows = kind == Kind::RowTransform;
        let own = output.fields().len().saturating_sub(has_parent_rows.into());
        let mut fields: Vec<Field> = input.fields().iter().map(|field| field.as_ref().clone()).collect();
        let mut taken: HashSet<_> = fields.iter().map(|field| field.name().clone()).collect();
        for field in &output.fields()[..own] {
            let (mut name, mut suffix) = (field.name().clone(), 0);
            while !taken.insert(name.clone()) {
                suffix += 1;
                name = format!("{}_{suffix}", field.name());
            }
            fields.push(field.as_ref().clone().with_name(name));
        }
        let all = Schema::new(fields);
        let indices =
            if wanted.is_empty() { (0..all.fields().len()).collect() } else { find_all(&all, wanted)? };
        Ok(Self { schema: Arc::new(all.project(&indices)?), indices, has_parent_rows })
    }

    /// `first_row` is how many rows its substream had before `input`.
    pub(super) fn join(
        &self,
        input: &RecordBatch,
        first_row: u64,
        output: &RecordBatch,
    ) -> anyhow::Result<RecordBatch> {
        let mut columns = input.columns().to_vec();
        if self.has_parent_rows {
            let parents = output.columns().last().and_then(|last| last.as_primitive_opt::<Int64Type>());
            let parents = parents.context("the output has no parent rows")?;
            let parents: UInt64Array = parents.unary(|parent| (parent as u64).wrapping_sub(first_row));
            for column in &mut columns {
                *column = take(column.as_ref(), &parents, Some(TakeOptions { check_bounds: true }))?;
            }
        }
        columns.extend_from_slice(output.columns());
        Ok(assemble(&self.schema, pick(&columns, &self.indices), output.num_rows())?)
    }
}

fn pick(columns: &[ArrayRef], indices: &[usize]) -> Vec<ArrayRef> {
    indices.iter().map(|&index| columns[index].clone()).collect()
}
