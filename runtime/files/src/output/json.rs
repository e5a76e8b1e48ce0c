//! Values as JSON, for NDJSON and for what is nested in the other text formats.

use std::sync::{Arc, LazyLock};

use anabranch_values::has_type;
use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::times::{TOO_LARGE, Times};
use crate::{Error, Result};

static OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Exact))
});

/// Arrow's encoders cannot fail, so one of ours that must writes this byte, which JSON always escapes.
const FAILED: u8 = 0;

/// The values of a column that has no dictionaries or runs.
pub(super) struct Json<'a> {
    encoder: NullableEncoder<'a>,
    can_fail: bool,
}

impl<'a> Json<'a> {
    pub(super) fn new(field: &'a FieldRef, array: &'a ArrayRef) -> Result<Self> {
        let can_fail = has_type(array.data_type(), DataType::is_temporal);
        Ok(Self { encoder: make_encoder(field, array.as_ref(), &OPTIONS)?, can_fail })
    }

    pub(super) fn write(&mut self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        if self.encoder.is_null(row) {
            out.extend_from_slice(b"null");
        } else {
            self.encoder.encode(row, out);
        }
        if self.can_fail && out[start..].contains(&FAILED) { Err(Error::invalid(TOO_LARGE)) } else { Ok(()) }
    }
}

/// Takes over the types for which Arrow would write another value.
#[derive(Debug)]
struct Exact;

impl EncoderFactory for Exact {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            temporal if temporal.is_temporal() => Box::new(Times::new(array)?),
            floating if floating.is_floating() => {
                let values = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
                if values.iter().flatten().all(f64::is_finite) {
                    return Ok(None);
                }
                Box::new(Floats { values, texts: ArrayFormatter::try_new(array, &FormatOptions::new())? })
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

impl Encoder for Times<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.text(row) {
            Some(text) => ["\"", text, "\""].iter().for_each(|part| out.extend_from_slice(part.as_bytes())),
            None => out.push(FAILED),
        }
    }
}

/// Writes NaN and the infinities as strings. Arrow would write `null`.
struct Floats<'a> {
    values: Float64Array,
    texts: ArrayFormatter<'a>,
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let quote = if self.values.value(row).is_finite() { "" } else { "\"" };
        out.extend(format!("{quote}{}{quote}", self.texts.value(row)).into_bytes());
    }
}
