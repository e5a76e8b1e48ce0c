//! The checks on either side of a handler: [`Intake`] before it, and [`Shape`] after it.

use std::sync::Arc;

use anabranch_filter::Predicates;
use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{filter, filter_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::Reply;
use crate::args::convert;
use crate::batch::{assemble, halves, places, spell, weight};
use crate::call::Request;
use crate::{Error, Function, Kind, Output, Result};

const PARENT_ROW: &str = "parent_row";

/// Checks what goes into a handler, and gives it the schema that the handler was bound to.
pub(crate) struct Intake {
    /// What the handler gets.
    pub(super) schema: SchemaRef,
    /// Where each of its columns is in the caller's batches.
    pub(super) sources: Vec<usize>,
    /// What the caller said it would send.
    pub(super) offered: SchemaRef,
    /// Whether columns bind by position and are converted, as parameters do.
    pub(super) converts: bool,
}

impl Intake {
    /// Takes batches of this schema as they are.
    pub(super) fn unchanged(schema: &SchemaRef) -> Self {
        Self {
            schema: schema.clone(),
            sources: (0..schema.fields().len()).collect(),
            offered: schema.clone(),
            converts: false,
        }
    }

    /// The rows that cannot be converted, in order, as they are found by halving. The batch as a whole was refused.
    pub(crate) fn refused_rows(&self, batch: &RecordBatch) -> impl Iterator<Item = (usize, Error)> {
        let is_for_its_rows = self.converts && self.admit(batch.slice(0, 0)).is_ok();
        let mut parts = Vec::from_iter(is_for_its_rows.then_some(0..batch.num_rows()));
        std::iter::from_fn(move || {
            loop {
                let part = parts.pop()?;
                match self.admit(batch.slice(part.start, part.len())) {
                    Ok(_) => {}
                    Err(error) if part.len() == 1 => return Some((part.start, error)),
                    Err(_) => parts.extend(halves(part)),
                }
            }
        })
    }

    pub(crate) fn takes_as_it_is(&self, batch: &RecordBatch) -> bool {
        Arc::ptr_eq(batch.schema_ref(), &self.schema)
    }

    pub(crate) fn admit(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.takes_as_it_is(&batch) {
            return Ok(batch);
        }
        let given = batch.schema_ref();
        let pairs = || self.schema.fields().iter().zip(&self.sources);
        let fits = |field: &Field, given: &Field| match self.converts {
            true => convert::column_fit(given.data_type(), field.data_type()).is_some(),
            false => is_same_column(field, given),
        };
        if given.fields().len() != self.offered.fields().len()
            || !pairs().all(|(field, &source)| fits(field, given.field(source)))
        {
            return Err(mismatch(&self.offered, given));
        }
        let columns = pairs().map(|(field, &source)| {
            let refuse = |error: Error| {
                Error::invalid_input(format!("column `{}`: {}", field.name(), error.message()))
            };
            convert::column(batch.column(source), field.data_type()).map_err(refuse)
        });
        assemble(&self.schema, columns.collect::<Result<_>>()?, batch.num_rows())
            .map_err(Error::invalid_input)
    }
}

/// Partitions of one table often differ in nullability and metadata.
fn is_same_column(field: &Field, given: &Field) -> bool {
    field.name() == given.name() && field.data_type() == given.data_type()
}

pub(crate) fn check_same_columns(expected: &Schema, given: &Schema) -> Result<()> {
    let same = expected.fields().len() == given.fields().len()
        && expected.fields().iter().zip(given.fields()).all(|(field, given)| is_same_column(field, given));
    if same { Ok(()) } else { Err(mismatch(expected, given)) }
}

/// A schema that holds the rows of every partition that has the same columns.
pub(crate) fn nullable(schema: &Schema) -> SchemaRef {
    let fields: Vec<_> =
        schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

fn mismatch(expected: &Schema, given: &Schema) -> Error {
    Error::invalid_input(format!(
        "the input schema is ({}), but this has ({})",
        spell(expected),
        spell(given)
    ))
}

/// Checks what comes out of a handler, filters it, and cuts it to what the caller asked for.
pub(crate) struct Shape {
    kind: Kind,
    pages: bool,
    /// What `bind` returned.
    bound: SchemaRef,
    /// The columns of `bound` that the caller wants, unless it wants them as they are.
    projection: Option<Arc<[usize]>>,
    /// For each column of `bound`, whether it is among those.
    pub(super) is_wanted: Option<Arc<[bool]>>,
    /// No rows, of the projected schema.
    empty: RecordBatch,
    /// The projected schema with `parent_row`, if the caller asked for that.
    with_parent_row: Option<SchemaRef>,
}

impl Shape {
    pub(super) fn new(function: &Function, request: &Request, bound: SchemaRef) -> Result<Self> {
        let shown = request.terms.as_ref().map(|table| table.admit(&bound)).transpose()?;
        let shown = shown.filter(|shown| *shown != bound);
        let projection = request.columns.as_ref().map(|columns| columns.resolve(&bound)).transpose()?;
        // A batch that is put together anew is checked for the NULLs that its table forbids.
        let projection = projection.or_else(|| shown.as_ref().map(|it| (0..it.fields().len()).collect()));
        let projected = match &projection {
            Some(indices) => Arc::new(shown.as_ref().unwrap_or(&bound).project(indices)?),
            None => bound.clone(),
        };
        let is_wanted = projection.as_ref().map(|indices| {
            let mut is_wanted = vec![false; bound.fields().len()];
            indices.iter().for_each(|&index| is_wanted[index] = true);
            is_wanted.into()
        });
        let with_parent_row = request.parent_row.then(|| add_parent_row(&projected)).transpose()?;
        let empty = RecordBatch::new_empty(projected);
        Ok(Self {
            kind: function.kind(),
            pages: function.has_resume(),
            bound,
            projection,
            is_wanted,
            empty,
            with_parent_row,
        })
    }

    pub(crate) fn bound_schema(&self) -> &SchemaRef {
        &self.bound
    }

    /// The schema that the caller sees.
    pub(crate) fn schema(&self) -> &SchemaRef {
        self.with_parent_row.as_ref().unwrap_or(self.empty.schema_ref())
    }

    /// Makes a reply of the output of a call that answers `input_rows` rows.
    pub(crate) fn emit(&self, output: Output, input_rows: usize, filters: &Predicates) -> Result<Reply> {
        if output.more && !self.pages {
            return Err(Error::invalid_output("the handler said `more`, but the function has no `resume`"));
        }
        self.check_parent_rows(&output, input_rows)?;
        let Output { batch, parent_rows, more, cache, logs, ends_piece, .. } = output;
        let narrowed = batch.map(|batch| self.narrow(batch, parent_rows.map(UInt32Array::from), filters));
        // An empty slice of the input would keep all of it alive.
        let reply = narrowed
            .transpose()?
            .filter(|reply| reply.batch.num_rows() > 0)
            .unwrap_or_else(|| self.no_rows());
        Ok(Reply { more, cache, logs, ends_piece, ..reply })
    }

    fn check_parent_rows(&self, output: &Output, input_rows: usize) -> Result<()> {
        let rows = output.rows();
        let fault = match (&output.parent_rows, self.kind) {
            (None, Kind::RowTransform) if rows != 0 && rows != input_rows => {
                format!("the handler returned {rows} rows for {input_rows}, without parent rows")
            }
            (None, _) => return Ok(()),
            (Some(parents), Kind::RowTransform) if parents.len() != rows => {
                format!("the handler returned {rows} rows, but {} parent rows", parents.len())
            }
            (Some(parents), Kind::RowTransform) => match parents.iter().max() {
                Some(&last) if last as usize >= input_rows => {
                    format!("parent row {last} is outside the input of {input_rows} rows")
                }
                _ => return Ok(()),
            },
            (Some(_), _) => "only a row transform has parent rows".to_owned(),
        };
        Err(Error::invalid_output(fault))
    }

    /// Checks a handler's batch against the bound schema, and keeps the caller's rows and columns.
    fn narrow(
        &self,
        batch: RecordBatch,
        parent_rows: Option<UInt32Array>,
        filters: &Predicates,
    ) -> Result<Reply> {
        let is_bound = Arc::ptr_eq(batch.schema_ref(), &self.bound);
        if is_bound && self.projection.is_none() && filters.is_empty() {
            return Ok(Reply { parent_rows, ..Reply::new(batch) });
        }
        // A full-width batch is read by position, because names need not be unique.
        let full_width = is_bound || names(batch.schema_ref()).eq(names(&self.bound));
        let by_name = (!full_width).then(|| places(batch.schema_ref()));
        let column = |index: usize| {
            let (name, bound_type) = (self.bound.field(index).name(), self.bound.field(index).data_type());
            let place = by_name.as_ref().map_or(Some(Some(index)), |places| places.get(&**name).copied());
            let place =
                place.map(|only| only.ok_or_else(|| format!("more than one column is named `{name}`")));
            match place.transpose()?.map(|place| batch.column(place)) {
                Some(column) if column.data_type() == bound_type => Ok(column),
                Some(column) => {
                    Err(format!("column `{name}` is {}, but was bound as {bound_type}", column.data_type()))
                }
                None => Err(format!("column `{name}` is missing from the handler's output")),
            }
        };
        let wanted = (0..self.empty.num_columns())
            .map(|at| self.projection.as_ref().map_or(at, |indices| indices[at]));
        let columns = wanted
            .map(|index| column(index).cloned())
            .collect::<Result<_, _>>()
            .map_err(Error::invalid_output)?;
        let projected =
            assemble(self.empty.schema_ref(), columns, batch.num_rows()).map_err(Error::invalid_output)?;
        let reply = Reply { parent_rows, source_weight: weight(&batch), ..Reply::new(projected) };
        match filters.evaluate(batch.num_rows(), |index| column(index).ok())? {
            Some(mask) => self.keep(reply, &mask),
            None => Ok(reply),
        }
    }

    fn keep(&self, reply: Reply, mask: &BooleanArray) -> Result<Reply> {
        let parent_rows = match &reply.parent_rows {
            Some(parents) => Some(filter(parents, mask)?.as_primitive().clone()),
            None => (self.kind == Kind::RowTransform)
                .then(|| UInt32Array::from_iter_values(mask.values().set_indices_u32())),
        };
        Ok(Reply { batch: filter_record_batch(&reply.batch, mask)?, parent_rows, ..reply })
    }

    /// A reply with nothing to say.
    pub(crate) fn no_rows(&self) -> Reply {
        Reply::new(self.empty.clone())
    }

    /// Adds the `parent_row` column if that is wanted. `first_row` is the number of the input batch's first row.
    pub(crate) fn number_rows(&self, mut reply: Reply, first_row: u64) -> Result<Reply> {
        let Some(schema) = &self.with_parent_row else { return Ok(reply) };
        let (first_row, rows) = (first_row as i64, reply.batch.num_rows());
        let numbers: Int64Array = match &reply.parent_rows {
            Some(parents) => parents.unary(|parent| first_row + i64::from(parent)),
            None => Int64Array::from_iter_values(first_row..first_row + rows as i64),
        };
        let columns = reply.batch.columns().iter().cloned().chain([Arc::new(numbers) as ArrayRef]);
        reply.batch = assemble(schema, columns.collect(), rows)?;
        Ok(reply)
    }
}

fn names(schema: &Schema) -> impl Iterator<Item = &String> {
    schema.fields().iter().map(|field| field.name())
}

fn add_parent_row(schema: &Schema) -> Result<SchemaRef> {
    if schema.column_with_name(PARENT_ROW).is_some() {
        return Err(Error::invalid("the output already has a column named `parent_row`"));
    }
    let fields =
        schema.fields().iter().cloned().chain([Arc::new(Field::new(PARENT_ROW, DataType::Int64, false))]);
    Ok(Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone())))
}
