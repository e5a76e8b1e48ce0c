//! Rows in memory beside their keys, and their order.

use std::ops::Range;
use std::sync::Arc;

use anabranch_values::prefix;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::row::{RowConverter, Rows, SortField};

use super::By;
use super::packing::{self, plain_type};
use crate::batch::{LEAST_WEIGHT, assemble, weight};
use crate::{Error, Result};

/// The columns of a sort, and how its keys are made.
pub(super) struct Layout {
    schema: SchemaRef,
    /// As the rows are while they are sorted.
    plain: SchemaRef,
    by: By,
    converter: RowConverter,
}

impl Layout {
    pub(super) fn new(first: &RecordBatch, by: By) -> Result<Self> {
        // Partitions of one table differ in nullability.
        let with_types = |data_type: fn(&DataType) -> DataType| {
            let fields = first.schema_ref().fields().iter();
            let field = |field: &Field| {
                field.clone().with_data_type(data_type(field.data_type())).with_nullable(true)
            };
            let fields: Vec<_> = fields.map(|each| field(each)).collect();
            Arc::new(Schema::new_with_metadata(fields, first.schema_ref().metadata().clone()))
        };
        let (schema, plain) = (with_types(DataType::clone), with_types(plain_type));
        let keys = by(&RecordBatch::new_empty(plain.clone()))?;
        if keys.is_empty() {
            return Err(Error::invalid("a sort needs at least one key"));
        }
        let fields = keys.iter().map(|key| {
            SortField::new_with_options(key.values.data_type().clone(), key.options.unwrap_or_default())
        });
        let converter = RowConverter::new(fields.collect()).map_err(Error::invalid)?;
        Ok(Self { schema, plain, by, converter })
    }

    pub(super) fn no_rows(&self) -> RecordBatch {
        RecordBatch::new_empty(self.schema.clone())
    }

    pub(super) fn unpack(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        if !batch.columns().iter().map(|column| column.data_type()).eq(self
            .schema
            .fields()
            .iter()
            .map(|field| field.data_type()))
        {
            return Err(Error::failed("the batches of one sort must have the same columns"));
        }
        convert(batch, &self.plain)
    }

    pub(super) fn restore(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        convert(batch, &self.schema)
    }

    /// The keys of rows that are unpacked.
    pub(super) fn keys(&self, batch: &RecordBatch) -> Result<Rows> {
        let columns: Vec<_> = (self.by)(batch)?.into_iter().map(|key| key.values).collect();
        if columns.iter().any(|column| column.len() != batch.num_rows()) {
            return Err(Error::failed("a sort's keys must have a value for each row"));
        }
        Ok(self.converter.convert_columns(&columns)?)
    }

    pub(super) fn block(&self, batch: RecordBatch) -> Result<Arc<Block>> {
        let (keys, bytes, rows) = (self.keys(&batch)?, weight(&batch), batch.num_rows());
        let memory = bytes + keys.size() + rows * size_of::<Place>();
        Ok(Arc::new(Block { batch, keys, memory, row_bytes: ((bytes - LEAST_WEIGHT) / rows.max(1)).max(1) }))
    }
}

fn convert(batch: &RecordBatch, to: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch
        .columns()
        .iter()
        .zip(to.fields())
        .map(|(column, field)| packing::convert(column, field.data_type()));
    Ok(assemble(to, columns.collect::<Result<_>>()?, batch.num_rows())?)
}

pub(super) struct Block {
    batch: RecordBatch,
    keys: Rows,
    /// With its rows' places in an order.
    pub(super) memory: usize,
    /// On average.
    pub(super) row_bytes: usize,
}

impl Block {
    pub(super) fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub(super) fn key(&self, row: usize) -> &[u8] {
        self.keys.row(row).data()
    }
}

/// The start of a row's key, the part that it is in, and its number in that part's block.
type Place = ((u64, u64), u32, u32);

/// Some rows of some blocks, to be taken out in the order of their keys. Of equal keys, an earlier part's come first.
#[derive(Default)]
pub(super) struct Ordered {
    blocks: Vec<Arc<Block>>,
    places: Vec<Place>,
    taken: usize,
}

impl Ordered {
    pub(super) fn new(parts: Vec<(Range<usize>, Arc<Block>)>) -> Self {
        let mut places = Vec::with_capacity(parts.iter().map(|(rows, _)| rows.len()).sum());
        for (part, (rows, block)) in (0..).zip(&parts) {
            places.extend(rows.clone().map(|row| (prefix(block.key(row)), part, row as u32)));
        }
        let blocks: Vec<_> = parts.into_iter().map(|(_, block)| block).collect();
        let rest = |&(_, part, row): &Place| (blocks[part as usize].key(row as usize), part, row);
        places.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| rest(a).cmp(&rest(b))));
        Self { blocks, places, taken: 0 }
    }

    /// The next rows: at least one, and about `most_bytes` at most.
    pub(super) fn next(&mut self, most_bytes: usize, most_rows: usize) -> Result<Option<RecordBatch>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for &(_, part, row) in self.places[self.taken..].iter().take(most_rows) {
            rows.push((part as usize, row as usize));
            bytes += self.blocks[part as usize].row_bytes;
            if bytes >= most_bytes {
                break;
            }
        }
        self.taken += rows.len();
        let Some(first) = self.blocks.first().filter(|_| !rows.is_empty()) else { return Ok(None) };
        let column = |index| {
            let sources: Vec<_> =
                self.blocks.iter().map(|block| block.batch.column(index).as_ref()).collect();
            interleave(&sources, &rows)
        };
        let columns = (0..first.batch.num_columns()).map(column).collect::<Result<Vec<ArrayRef>, _>>()?;
        Ok(Some(assemble(first.batch.schema_ref(), columns, rows.len())?))
    }
}
