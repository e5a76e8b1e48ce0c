//! A quick way to read a batch's columns of text.
//!
//! Arrow's reader checks their offsets through a chain of iterators, and their UTF-8 a byte at a time once it is not ASCII.
//! Here both checks are vectorized. What is unusual or wrong is left to that reader, for its message.

use std::sync::Arc;

use anabranch_values::{assemble, children};
use arrow::array::{ArrayRef, RecordBatch, StringArray, layout};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc;

/// Where a schema's columns of text are in each message.
#[derive(Debug)]
pub(crate) struct TextColumns {
    /// Each one's place among the columns, the arrays and the buffers.
    places: Vec<[usize; 3]>,
    others: Vec<usize>,
}

impl TextColumns {
    pub(crate) fn of(schema: &Schema) -> Option<Self> {
        let (mut found, mut array, mut buffer) = (Self { places: Vec::new(), others: Vec::new() }, 0, 0);
        for (column, field) in schema.fields().iter().enumerate() {
            match field.data_type() {
                DataType::Utf8 => found.places.push([column, array, buffer]),
                _ => found.others.push(column),
            }
            (array, buffer) = (array + arrays_in(field.data_type()), buffer + buffers_in(field.data_type())?);
        }
        (!found.places.is_empty()).then_some(found)
    }

    /// The message's buffers must lie within the body. `read` gives the other columns.
    pub(crate) fn read(
        &self,
        batch: ipc::RecordBatch<'_>,
        body: &Buffer,
        schema: &SchemaRef,
        read: impl FnOnce(&[usize]) -> Option<RecordBatch>,
    ) -> Option<RecordBatch> {
        let mut others =
            batch.compression().is_none().then(|| read(&self.others))??.into_parts().1.into_iter();
        let mut places = self.places.iter().peekable();
        let columns = (0..schema.fields().len()).map(|column| match places.next_if(|it| it[0] == column) {
            Some(&[_, array, buffer]) => text(batch, body, array, buffer),
            None => others.next(),
        });
        assemble(schema, columns.collect::<Option<_>>()?, batch.length() as usize).ok()
    }
}

fn text(batch: ipc::RecordBatch<'_>, body: &Buffer, array: usize, buffer: usize) -> Option<ArrayRef> {
    let (node, buffers) = (batch.nodes()?.iter().nth(array)?, batch.buffers()?);
    let [validity, offsets, bytes] = [0, 1, 2].map(|nth| {
        let place = (buffer + nth < buffers.len()).then(|| buffers.get(buffer + nth))?;
        Some(body.slice_with_length(place.offset() as usize, place.length() as usize))
    });
    let (rows, null_count, offsets) = (node.length() as usize, node.null_count() as usize, offsets?);
    let nulls = match validity? {
        _ if null_count == 0 => None,
        bits if bits.len() < rows.div_ceil(8) => return None,
        bits => Some(NullBuffer::new(BooleanBuffer::new(bits, 0, rows))),
    };
    let is_whole = offsets.len() / size_of::<i32>() > rows && offsets.as_ptr().cast::<i32>().is_aligned();
    let offsets = is_whole.then(|| ScalarBuffer::<i32>::new(offsets, 0, rows + 1))?;
    if nulls.as_ref().map_or(0, NullBuffer::null_count) != null_count {
        return None;
    }
    Some(Arc::new(checked(offsets, bytes?, nulls)?))
}

/// `StringArray::try_new` would check the text again, which is a fifth of a server's CPU in an echo of text.
#[expect(unsafe_code, reason = "Arrow cannot be handed text that is already checked in any other way")]
fn checked(offsets: ScalarBuffer<i32>, bytes: Buffer, nulls: Option<NullBuffer>) -> Option<StringArray> {
    let (text, (&first, later)) = (simdutf8::basic::from_utf8(&bytes).ok()?, offsets.split_first()?);
    // With no early exit, this is vectorized.
    let rises = offsets.iter().zip(later).fold(first >= 0, |rises, (a, b)| rises & (a <= b));
    let is_valid = rises
        && offsets.iter().all(|&offset| text.is_char_boundary(offset as usize))
        && nulls.as_ref().is_none_or(|nulls| nulls.len() == later.len());
    // SAFETY: The bytes are UTF-8. There is an offset, none is negative or less than the one before, and each is the start
    // of a character or the end of the bytes. There is a null bit for each row, or none. That is all that `try_new` asks.
    is_valid
        .then(|| unsafe { StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets), bytes, nulls) })
}

/// The array and its descendants. A dictionary's values travel in another message.
pub(crate) fn arrays_in(data_type: &DataType) -> usize {
    match data_type {
        DataType::Dictionary(..) => 1,
        _ => 1 + children(data_type).iter().map(|child| arrays_in(child.data_type())).sum::<usize>(),
    }
}

/// The same for their buffers, unless their number depends on the message.
fn buffers_in(data_type: &DataType) -> Option<usize> {
    use DataType::*;
    let below = match data_type {
        Union(..) | Utf8View | BinaryView => return None,
        Dictionary(..) => 0,
        _ => children(data_type).iter().map(|child| buffers_in(child.data_type())).sum::<Option<usize>>()?,
    };
    let own = layout(data_type);
    Some(usize::from(own.can_contain_null_mask) + own.buffers.len() + below)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_takes_only_what_arrow_takes() {
        let places = || -1..7;
        for bytes in ["aë€".as_bytes(), b"abcde", b"ab\xffde", b"abcd\xc3", b""].map(Buffer::from) {
            for offsets in
                places().flat_map(|a| places().flat_map(move |b| places().map(move |c| vec![a, b, c])))
            {
                let is_ordered = offsets[0] >= 0 && offsets.is_sorted();
                let theirs = is_ordered.then(|| OffsetBuffer::new(offsets.clone().into()));
                let theirs =
                    theirs.and_then(|offsets| StringArray::try_new(offsets, bytes.clone(), None).ok());
                let ours = checked(offsets.clone().into(), bytes.clone(), None);
                // Arrow does not look at what no row shows, so it takes a little more.
                let is_all_shown = offsets[0] == 0 && offsets[2] as usize == bytes.len();
                assert!(ours == theirs || (ours.is_none() && !is_all_shown), "{offsets:?} in {bytes:?}");
            }
        }
        assert!(checked(vec![0, 0].into(), Buffer::default(), Some(NullBuffer::new_null(2))).is_none());
    }
}
