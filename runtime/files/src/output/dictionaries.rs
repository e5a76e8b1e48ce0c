//! An Arrow file has one dictionary for each column, which may only grow. A stream's batches each have their own.

use std::collections::HashMap;

use anabranch_values::{assemble, cast_strictly};
use arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, UInt64Array, make_array};
use arrow::compute::{concat, take};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};

use crate::{Error, Result};

/// The dictionaries so far, in the order in which a batch has them.
#[derive(Default)]
pub(super) struct Dictionaries(Vec<Dictionary>);

struct Dictionary {
    values: ArrayRef,
    /// Built when a second dictionary comes.
    index: Option<(RowConverter, Places)>,
}

type Places = HashMap<Box<[u8]>, u64>;

impl Dictionaries {
    /// The same rows, with dictionaries that start with those of the batches before.
    pub(super) fn extend(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut next = 0;
        let columns = batch.columns().iter().zip(batch.schema_ref().fields()).map(|(column, field)| {
            let extended = self.within(column.to_data(), &mut next);
            extended.map(make_array).map_err(|error| Error::from(error).in_column(field.name()))
        });
        Ok(assemble(batch.schema_ref(), columns.collect::<Result<_>>()?, batch.num_rows())?)
    }

    fn within(&mut self, data: ArrayData, next: &mut usize) -> Result<ArrayData, ArrowError> {
        let (array, first) = (make_array(data.clone()), *next);
        let Some(dictionary) = array.as_any_dictionary_opt() else {
            let children = data.child_data().iter().map(|child| self.within(child.clone(), next));
            let children = children.collect::<Result<_, _>>()?;
            return if *next == first { Ok(data) } else { data.into_builder().child_data(children).build() };
        };
        *next += 1;
        if first == self.0.len() {
            self.0.push(Dictionary { values: dictionary.values().clone(), index: None });
        }
        let known = &mut self.0[first];
        if known.values.to_data().ptr_eq(&dictionary.values().to_data())
            || &known.values == dictionary.values()
        {
            return Ok(data);
        }
        let keys = take(&known.intern(dictionary.values())?, dictionary.keys(), None)?;
        let keys = cast_strictly(&keys, dictionary.keys().data_type()).map_err(|_| {
            ArrowError::IpcError(
                "its dictionaries have more values than it has keys; write .arrows".to_owned(),
            )
        })?;
        let keys = keys.to_data().into_builder().data_type(data.data_type().clone());
        keys.child_data(vec![known.values.to_data()]).build()
    }
}

impl Dictionary {
    /// Adds the values that are new, and gives the place of each.
    fn intern(&mut self, values: &ArrayRef) -> Result<UInt64Array, ArrowError> {
        let (converter, places) = match &mut self.index {
            Some(index) => index,
            None => {
                let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
                let rows = converter.convert_columns(std::slice::from_ref(&self.values))?;
                let places = rows.iter().map(|row| row.data().into()).zip(0..).collect();
                self.index.insert((converter, places))
            }
        };
        let (rows, mut new) = (converter.convert_columns(std::slice::from_ref(values))?, Vec::new());
        let place = |(row, at): (arrow::row::Row<'_>, u64)| {
            *places.entry(row.data().into()).or_insert_with(|| {
                new.push(at);
                (self.values.len() + new.len() - 1) as u64
            })
        };
        let found = UInt64Array::from_iter_values(rows.iter().zip(0..).map(place));
        if !new.is_empty() {
            self.values = concat(&[&self.values, &take(values, &UInt64Array::from(new), None)?])?;
        }
        Ok(found)
    }
}
