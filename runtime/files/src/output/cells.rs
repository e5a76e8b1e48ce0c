//! The values of a column as text. A nested value is JSON.

use std::fmt;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::json::Json;
use super::times::{TOO_LARGE, Times};
use crate::dataset::{conform, unpacked};
use crate::{Error, Result};

/// A batch's columns without dictionaries or runs, in which Arrow's text writers would miss a NULL.
pub fn plain_columns(batch: &RecordBatch) -> Result<Vec<(FieldRef, ArrayRef)>> {
    let plain = |(field, array): (&FieldRef, &ArrayRef)| {
        Ok((
            field.clone(),
            conform(array, &unpacked(array.data_type(), |_| true))
                .map_err(|error| Error::from(error).in_column(field.name()))?,
        ))
    };
    batch.schema_ref().fields().iter().zip(batch.columns()).map(plain).collect()
}

/// The text of each value of one of the [`plain_columns`].
pub struct Cells<'a> {
    name: &'a str,
    spelling: Spelling<'a>,
    nulls: Option<NullBuffer>,
    text: String,
}

enum Spelling<'a> {
    Plain(ArrayFormatter<'a>),
    Time(Times<'a>),
    Json(Json<'a>),
}

impl<'a> Cells<'a> {
    /// Fails for a type that has no text form.
    pub fn new((field, array): &'a (FieldRef, ArrayRef)) -> Result<Self> {
        let spelling = || {
            Ok(match array.data_type() {
                nested if nested.is_nested() && !matches!(nested, DataType::Union(..)) => {
                    Spelling::Json(Json::new(field, array)?)
                }
                temporal if temporal.is_temporal() => Spelling::Time(Times::new(array.as_ref())?),
                _ => {
                    let options = FormatOptions::new().with_display_error(false);
                    Spelling::Plain(ArrayFormatter::try_new(array.as_ref(), &options)?)
                }
            })
        };
        let spelling = spelling().map_err(|error: Error| error.in_column(field.name()))?;
        Ok(Self { name: field.name(), spelling, nulls: array.logical_nulls(), text: String::new() })
    }

    /// `None` is NULL.
    pub fn get(&mut self, row: usize) -> Result<Option<&str>> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        self.spell(row).map_err(|error| error.in_column(self.name))?;
        Ok(Some(&self.text))
    }

    fn spell(&mut self, row: usize) -> Result<()> {
        self.text.clear();
        match &mut self.spelling {
            Spelling::Plain(formatter) => formatter.value(row).write(&mut self.text)?,
            Spelling::Time(times) => self.text += times.text(row).ok_or_else(|| Error::invalid(TOO_LARGE))?,
            Spelling::Json(json) => {
                let mut bytes = std::mem::take(&mut self.text).into_bytes();
                json.write(row, &mut bytes)?;
                self.text = String::from_utf8(bytes).map_err(Error::invalid)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Cells<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cells").field(&self.name).finish()
    }
}
