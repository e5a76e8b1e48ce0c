//! What a row's answer is found by. Stores hold these keys, so what goes into them never changes.

use std::ops::Range;

use anabranch_store::Key;
use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use sha2::{Digest, Sha256};

use crate::args::Supplied;
use crate::args::field::Item;
use crate::cells::{CellWriter, put_bytes, put_length, spell_type};
use crate::{Call, Value};

/// Makes the keys of one call: the first 128 bits of a SHA-256.
pub(crate) struct Keys([u8; 32]);

impl Keys {
    /// All that an answer may depend on, but for its row and the secrets.
    pub(crate) fn new(
        call: &Call,
        state_version: u32,
        supplied: &[Supplied],
        input: &Schema,
        output: &Schema,
    ) -> Self {
        let (request, mut bytes) = (&call.request, Vec::new());
        let at = request.at.as_ref().map(|at| (&at.unit, &at.value));
        let sample = request.sample.map(|sample| (sample.percentage.to_bits(), sample.seed));
        let (job, options) =
            (request.job.as_deref().unwrap_or_default(), format!("{state_version} {at:?} {sample:?}"));
        [&call.principal, job, &request.function, &options]
            .iter()
            .for_each(|text| put_bytes(text.as_bytes(), &mut bytes));
        for schema in [input, output] {
            put_length(schema.fields().len(), &mut bytes);
            for field in schema.fields() {
                [field.name(), &spell_type(field)]
                    .iter()
                    .for_each(|text| put_bytes(text.as_bytes(), &mut bytes));
            }
        }
        for Supplied { name, items } in supplied {
            for item in items {
                // A NULL alone is left out, so that a function can gain an optional argument and keep its jobs.
                if let Item::Constant(value) = item
                    && (items.len() > 1 || !value.is_null())
                {
                    put_value(name, value, &mut bytes);
                }
            }
        }
        // No parameter's name has a space.
        for (name, value) in request.attach_options.iter().filter(|(_, value)| !value.is_null()) {
            put_value(&format!("attach {name}"), value, &mut bytes);
        }
        Self(Sha256::digest(bytes).into())
    }

    /// The keys of the first pages of these rows.
    pub(crate) fn of_rows(&self, input: &RecordBatch, rows: Range<usize>) -> Vec<Key> {
        let (cells, mut bytes) = (CellWriter::new(input.columns()), self.0.to_vec());
        let key = |row| {
            bytes.truncate(self.0.len());
            cells.put(row, &mut bytes);
            shortened(Sha256::new_with_prefix(&bytes))
        };
        rows.map(key).collect()
    }

    /// The key of the page after this one. It follows from the page, so that two runs which got different pages
    /// never continue each other's.
    pub(crate) fn after(key: &Key, page: &[u8]) -> Key {
        shortened(Sha256::new_with_prefix(key).chain_update(page))
    }
}

fn put_value(name: &str, value: &Value, bytes: &mut Vec<u8>) {
    let spelled = spell_type(&Field::new("", value.data_type().clone(), true));
    [name, &spelled].iter().for_each(|text| put_bytes(text.as_bytes(), bytes));
    CellWriter::new(std::slice::from_ref(value.array())).put(0, bytes);
}

fn shortened(hasher: Sha256) -> Key {
    let digest = hasher.finalize();
    std::array::from_fn(|at| digest[at])
}
