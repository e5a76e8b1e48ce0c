//! Our codec against Arrow's own, and against damaged input.

use std::sync::Arc;

use anabranch_ipc::{Decoded, Decoder, Encoder, Error, Message, read_stream, write_stream};
use arrow::array::*;
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int8Type, Int32Type, Int64Type, Schema};
use arrow::ipc::CompressionType;
use arrow::ipc::reader::{StreamReader, read_record_batch};
use arrow::ipc::writer::{DictionaryHandling, IpcWriteOptions, StreamWriter};

const LIMIT: usize = 1 << 20;

fn one_column(column: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([("c", Arc::new(column) as _, true)]).unwrap()
}

fn stock_stream(batches: &[RecordBatch], options: IpcWriteOptions) -> Vec<u8> {
    let mut writer =
        StreamWriter::try_new_with_options(Vec::new(), batches[0].schema_ref(), options).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

fn body(message: &Message) -> Buffer {
    message.body().iter().flat_map(|piece| piece.to_vec()).collect()
}

fn union(mut builder: UnionBuilder) -> ArrayRef {
    for n in 0..2 {
        builder.append::<Int32Type>("a", n).unwrap();
        builder.append::<Int64Type>("b", n.into()).unwrap();
    }
    Arc::new(builder.build().unwrap())
}

/// Four rows of every layout, each also as the items of a list.
fn every_layout() -> RecordBatch {
    let words = [Some("a"), None, Some("longer than a view holds inline"), Some("é")];
    let text: ArrayRef = Arc::new(StringArray::from_iter(words));
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter([Some(1), Some(2), None, Some(4)]));
    let dictionary: ArrayRef = Arc::new(DictionaryArray::<Int8Type>::from_iter(words));
    let nested: ArrayRef = Arc::new(StructArray::try_from(vec![("d", dictionary.clone())]).unwrap());
    let item = |data_type: &DataType| Arc::new(Field::new_list_field(data_type.clone(), true));
    let mut columns = vec![
        Arc::new(NullArray::new(4)) as ArrayRef,
        Arc::new(BooleanArray::from(vec![true, false, false, true])),
        cast(&numbers, &DataType::Decimal128(20, 2)).unwrap(),
        cast(&text, &DataType::Utf8View).unwrap(),
        cast(&text, &DataType::LargeBinary).unwrap(),
        Arc::new(RunArray::<Int32Type>::from_iter(["x", "x", "y", "y"])),
        Arc::new(FixedSizeListArray::new(item(&DataType::Utf8), 1, text.clone(), None)),
        Arc::new(ListViewArray::new(
            item(&DataType::Utf8),
            vec![2, 0, 1, 0].into(),
            vec![2, 1, 0, 4].into(),
            text.clone(),
            None,
        )),
        Arc::new(
            MapArray::new_from_strings(["k", "l", "m", "n"].into_iter(), &numbers, &[0, 1, 1, 3, 4]).unwrap(),
        ),
        Arc::new(DictionaryArray::new(Int8Array::from(vec![3, 2, 1, 0]), nested.clone())),
        union(UnionBuilder::new_dense()),
        union(UnionBuilder::new_sparse()),
    ];
    columns.extend([text, numbers, dictionary, nested]);
    for values in columns.clone() {
        let offsets = OffsetBuffer::from_lengths([1, 0, 2, 1]);
        columns.push(Arc::new(ListArray::new(item(values.data_type()), offsets, values, None)));
    }
    let extension = [("ARROW:extension:name".to_owned(), "example.unit".to_owned())];
    let fields = columns.iter().enumerate().map(|(at, column)| {
        Field::new(format!("c{at}"), column.data_type().clone(), true)
            .with_metadata(std::collections::HashMap::from(extension.clone()))
    });
    RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns).unwrap()
}

/// Arrow's equality does not cover every sliced layout, so compare what the rows say.
fn contents(batches: &[RecordBatch]) -> Vec<String> {
    let options = arrow::util::display::FormatOptions::new().with_null("NULL");
    let mut lines = Vec::new();
    for batch in batches {
        lines.push(format!("{} rows", batch.num_rows()));
        for column in batch.columns() {
            let formatter = arrow::util::display::ArrayFormatter::try_new(column, &options).unwrap();
            lines.extend((0..column.len()).map(|row| formatter.value(row).to_string()));
        }
    }
    lines
}

#[test]
fn every_slice_of_every_layout_round_trips() {
    let whole = every_layout();
    for batch in [whole.clone(), whole.project(&[]).unwrap()] {
        let slices = (0..=4).flat_map(|start| (0..=4 - start).map(move |len| (start, len)));
        let slices: Vec<_> = slices.map(|(start, len)| batch.slice(start, len)).collect();
        let ours = write_stream(batch.schema_ref(), &slices).unwrap();
        let read_by_arrow: Vec<_> =
            StreamReader::try_new(&ours[..], None).unwrap().map(Result::unwrap).collect();
        let (schema, read_by_us) = read_stream(&ours, LIMIT).unwrap();
        assert_eq!(schema, batch.schema());
        assert_eq!(contents(&read_by_arrow), contents(&slices));
        assert_eq!(contents(&read_by_us), contents(&slices));
    }
}

#[test]
fn dictionaries_can_be_replaced_and_extended() {
    let batches = [&["a", "b"][..], &["a", "b", "c"], &["z"], &["z", "y"]]
        .map(|words| one_column(DictionaryArray::<Int8Type>::from_iter(words.iter().copied())));
    let deltas = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
    for stream in [stock_stream(&batches, deltas), write_stream(batches[0].schema_ref(), &batches).unwrap()] {
        assert_eq!(read_stream(&stream, LIMIT).unwrap().1, batches);
    }
}

#[test]
fn deltas_cannot_grow_a_dictionary_past_the_limit() {
    let words: Vec<_> = (0..100).map(|n| format!("{n:100}")).collect();
    let growing = (1..100).map(|len| {
        let values = Arc::new(StringArray::from_iter_values(&words[..len]));
        one_column(DictionaryArray::new(Int8Array::from(vec![0]), values))
    });
    let deltas = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
    let stream = stock_stream(&growing.collect::<Vec<_>>(), deltas);

    let (mut decoder, mut rest) = (Decoder::new(5000), &stream[..]);
    let error = loop {
        let (header, tail) = rest[8..].split_at(u32::from_le_bytes(rest[4..8].try_into().unwrap()) as usize);
        let (body, tail) = tail.split_at(decoder.body_len(header).unwrap());
        rest = tail;
        if let Err(error) = decoder.decode(header, Buffer::from(body)) {
            break error;
        }
    };
    assert!(error.to_string().contains("the size of the dictionaries"), "{error}");
}

#[test]
fn compressed_input_is_limited_by_its_full_size() {
    let batches = [one_column(Int64Array::from_value(7, 100_000))];
    for codec in [CompressionType::LZ4_FRAME, CompressionType::ZSTD] {
        let stream =
            stock_stream(&batches, IpcWriteOptions::default().try_with_compression(Some(codec)).unwrap());
        assert!(stream.len() < 50_000);
        assert_eq!(read_stream(&stream, LIMIT).unwrap().1, batches);
        assert!(matches!(read_stream(&stream, 50_000), Err(Error::TooLarge { size: 800_000, .. })));
    }
}

#[test]
fn rows_that_take_no_space_are_limited_too() {
    let batch = one_column(NullArray::new(1 << 40));
    let stream = write_stream(batch.schema_ref(), [&batch]).unwrap();
    assert!(matches!(read_stream(&stream, LIMIT), Err(Error::TooLarge { .. })));
}

#[test]
fn custom_metadata_round_trips() {
    let batch = every_layout();
    let (mut encoder, schema) = Encoder::new(batch.schema_ref()).unwrap();
    let (dictionaries, message) = encoder.encode(&batch).unwrap();
    let pairs = vec![("b".to_owned(), "é".to_owned()), ("a".to_owned(), String::new())];
    let message = message.with_custom_metadata(pairs.clone()).unwrap();

    let mut decoder = Decoder::new(LIMIT);
    let messages = [&schema].into_iter().chain(&dictionaries).chain([&message]);
    let mut decoded: Vec<_> =
        messages.map(|message| decoder.decode(message.header(), body(message)).unwrap()).collect();
    let Some(Decoded::Batch { batch: copy, custom_metadata }) = decoded.pop() else { panic!("no batch") };
    assert_eq!((contents(&[copy]), custom_metadata), (contents(&[batch]), pairs));
    assert!(schema.with_custom_metadata([("a", "b")]).is_err());
}

#[test]
fn messages_out_of_order_are_refused() {
    let wide = every_layout().project(&[1, 1]).unwrap();
    let (_, narrow_schema) = Encoder::new(&wide.schema().project(&[0]).unwrap()).unwrap();
    let (_, batch) = Encoder::new(wide.schema_ref()).unwrap().0.encode(&wide).unwrap();

    let mut decoder = Decoder::new(LIMIT);
    let mut decode =
        |message: &Message| decoder.decode(message.header(), body(message)).map_err(|e| e.to_string());
    assert!(decode(&batch).unwrap_err().contains("before the schema"));
    decode(&narrow_schema).unwrap();
    assert!(decode(&narrow_schema).unwrap_err().contains("a second schema"));
    assert!(decode(&batch).unwrap_err().contains("has 2 arrays, and its schema has 1"));
}

#[test]
fn a_type_that_no_array_can_have_is_refused() {
    let item = Arc::new(Field::new("item", DataType::Int8, false));
    for data_type in [DataType::Map(item.clone(), false), DataType::RunEndEncoded(item.clone(), item)] {
        let stream = write_stream(&Schema::new(vec![Field::new("c", data_type, true)]), []).unwrap();
        assert!(matches!(read_stream(&stream, LIMIT), Err(Error::Invalid(_))));
    }
}

#[test]
fn any_damaged_byte_gives_an_error_or_valid_data() {
    let whole = every_layout();
    let mut refused = 0;
    for column in 0..whole.num_columns() / 2 {
        let batch = whole.project(&[column]).unwrap();
        let stream = write_stream(batch.schema_ref(), [&batch]).unwrap();
        for (at, flip) in (0..stream.len()).flat_map(|at| [(at, 0x01), (at, 0x84)]) {
            let mut damaged = stream.clone();
            damaged[at] ^= flip;
            let Ok((_, batches)) = read_stream(&damaged, LIMIT) else {
                refused += 1;
                continue;
            };
            for array in batches.iter().flat_map(RecordBatch::columns) {
                array.to_data().validate_full().unwrap();
            }
        }
    }
    assert!(refused > 1000, "{refused}");
}

/// Text has a reader of its own, which must find its buffers after any other column, and accept no more than Arrow's.
#[test]
fn text_is_read_as_arrow_reads_it() {
    let whole = every_layout();
    let text = whole.columns().iter().position(|column| column.data_type() == &DataType::Utf8).unwrap();
    for other in 0..whole.num_columns() {
        let batch = whole.project(&[other, text, other, text]).unwrap().slice(1, 3);
        let stream = stock_stream(std::slice::from_ref(&batch), IpcWriteOptions::default());
        assert_eq!(contents(&read_stream(&stream, LIMIT).unwrap().1), contents(&[batch]));
    }

    let batch = whole.project(&[text, text + 1, text]).unwrap();
    let mut encoder = Encoder::new(batch.schema_ref()).unwrap();
    let (schema, message) = (encoder.1, encoder.0.encode(&batch).unwrap().1);
    let bytes = [message.header(), &body(&message)].concat();
    for (at, flip) in (0..bytes.len()).flat_map(|at| [1, 4, 0x80, 0xff].map(|flip| (at, flip))) {
        let mut damaged = bytes.clone();
        damaged[at] ^= flip;
        let (header, body) = damaged.split_at(message.header().len());
        let (mut decoder, body) = (Decoder::new(LIMIT), Buffer::from(body));
        decoder.decode(schema.header(), Buffer::default()).unwrap();
        if let Ok(Decoded::Batch { batch: ours, .. }) = decoder.decode(header, body.clone()) {
            let header = arrow::ipc::root_as_message(header).unwrap();
            let (rows, version) = (header.header_as_record_batch().unwrap(), header.version());
            let theirs = read_record_batch(&body, rows, batch.schema(), &Default::default(), None, &version);
            assert_eq!(ours, theirs.unwrap(), "byte {at}");
        }
    }
}
