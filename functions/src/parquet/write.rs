//! `write_parquet`: the input is spooled, and the file is written at finalize, when all of it is there.

use std::sync::Arc;

use anabranch_core::arrow::array::{Int64Array, RecordBatch, StringArray};
use anabranch_core::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef};
use anabranch_core::{Args, Batches, Bind, Buffering, Context, Error, Function, Result, Spool, States};
use futures::{TryStreamExt, stream};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use super::types;
use crate::Access;
use crate::leaves::has_type;

/// A row group is built in memory, so one of wide rows ends early.
const MAX_ROW_GROUP_BYTES: usize = 64 << 20;

/// `write_parquet(TABLE, path :=)`: writes a file that appears whole or not at all.
pub fn write_parquet(access: &Access) -> Function {
    Function::buffering("write_parquet", Write(access.clone()))
        .with_description("Writes its input to a Parquet file in the data directory, whole or not at all, and returns the path and the rows.")
        .with_example("SELECT * FROM write_parquet((FROM events), path := 'events.parquet')", "Replaces the file.")
        .with_copy_format("write_parquet")
        .with_effects()
        .with_blocking_calls()
}

#[derive(Args)]
struct WriteArgs {
    /// The file, within the data directory. One that exists is replaced.
    #[arg(named)]
    path: String,
    /// How its pages are compressed.
    #[arg(default = "snappy", choices = ["snappy", "zstd", "none"])]
    compression: String,
    /// The most rows in one row group.
    #[arg(default = 122_880, ge = 1)]
    row_group_size: usize,
}

struct Write(Access);

impl Buffering for Write {
    type Args = WriteArgs;
    type State = ();

    /// A path or a type that cannot be written is refused now, and not after all the input has come.
    async fn bind(&self, bind: &mut Bind<WriteArgs>) -> Result<Schema> {
        self.0.data_dir()?.create(&bind.args().path)?;
        if bind.input_schema().fields().is_empty() {
            return Err(Error::invalid("a Parquet file needs at least one column"));
        }
        if let Some(field) = bind.input_schema().fields().iter().find(|field| !is_writable(field.data_type()))
        {
            return Err(Error::invalid(format!(
                "column `{}` is {}, which Parquet cannot hold",
                field.name(),
                field.data_type()
            )));
        }
        writer(std::io::sink(), types::native_schema(bind.input_schema())?, bind.args())
            .map_err(Error::invalid)?;
        let report =
            vec![Field::new("path", DataType::Utf8, true), Field::new("rows", DataType::Int64, true)];
        Ok(if bind.copy().is_ok() { Schema::empty() } else { Schema::new(report) })
    }

    async fn process(
        &self,
        _: &Context<WriteArgs>,
        (): &mut (),
        spool: &mut Spool,
        input: RecordBatch,
    ) -> Result<()> {
        spool.append(input);
        Ok(())
    }

    /// Each batch is written in a call of its own, so a large file keeps to the deadline and can be cancelled.
    async fn finalize(&self, cx: &Context<WriteArgs>, states: States<()>) -> Result<Batches> {
        let file = self.0.data_dir()?.create(&cx.args().path)?;
        let schema = types::native_schema(cx.input_schema())?;
        let writer = writer(file, schema.clone(), cx.args()).map_err(Error::failed)?;
        Ok(Batches::new(stream::try_unfold(
            Some((cx.clone(), schema, states.spool(), writer, 0)),
            |writing| async move {
                let Some((cx, schema, mut spool, mut writer, rows)) = writing else { return Ok(None) };
                let nothing = RecordBatch::new_empty(cx.output_schema().clone());
                let Some(batch) = spool.try_next().await? else {
                    writer.into_inner().map_err(Error::failed)?.publish()?;
                    let report = || {
                        cx.batch([
                            Arc::new(StringArray::from(vec![&*cx.args().path])) as _,
                            Arc::new(Int64Array::from(vec![rows])) as _,
                        ])
                    };
                    return Ok(Some((if cx.copy().is_ok() { nothing } else { report()? }, None)));
                };
                writer
                    .write(&types::native_batch(cx.input_schema(), &schema, &batch)?)
                    .map_err(Error::failed)?;
                if writer.memory_size() > MAX_ROW_GROUP_BYTES {
                    writer.flush().map_err(Error::failed)?;
                }
                Ok(Some((nothing, Some((cx, schema, spool, writer, rows + batch.num_rows() as i64)))))
            },
        )))
    }
}

fn writer<W: std::io::Write + Send>(
    file: W,
    schema: SchemaRef,
    args: &WriteArgs,
) -> parquet::errors::Result<ArrowWriter<W>> {
    let options = ArrowWriterOptions::new().with_properties(properties(args));
    ArrowWriter::try_new_with_options(
        file,
        schema.clone(),
        options.with_parquet_schema(types::file_schema(&schema)?),
    )
}

fn properties(args: &WriteArgs) -> WriterProperties {
    let compression = match args.compression.as_str() {
        "snappy" => Compression::SNAPPY,
        "zstd" => Compression::ZSTD(ZstdLevel::default()),
        _ => Compression::UNCOMPRESSED,
    };
    WriterProperties::builder()
        .set_compression(compression)
        .set_max_row_group_row_count(Some(args.row_group_size))
        .build()
}

/// The writer panics at a union, and objects to an interval in nanoseconds only when it gets one.
fn is_writable(data_type: &DataType) -> bool {
    !has_type(data_type, |part| match part {
        DataType::Struct(fields) => fields.is_empty(),
        _ => matches!(part, DataType::Union(..) | DataType::Interval(IntervalUnit::MonthDayNano)),
    })
}
