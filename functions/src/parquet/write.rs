//! `write_parquet`: the input is spooled, and the file is written at finalize, when all of it is there.

use std::sync::Arc;

use anabranch_core::arrow::array::{Int64Array, RecordBatch, StringArray};
use anabranch_core::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use anabranch_core::{Args, Batches, Bind, Buffering, Context, Function, Result, Spool, States};
use anabranch_files::output::{Encoder, ParquetEncoder, ParquetOptions};
use futures::{TryStreamExt, stream};
use parquet::basic::{Compression, ZstdLevel};

use super::types;
use crate::Access;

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
        encoder(&types::native_schema(bind.input_schema())?, bind.args())?;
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
        let encoder = encoder(&schema, cx.args())?;
        Ok(Batches::new(stream::try_unfold(
            Some((cx.clone(), schema, states.spool(), (encoder, cx.reserve(0)?), file, 0)),
            |writing| async move {
                let Some((cx, schema, mut spool, (mut encoder, mut memory), mut file, rows)) = writing else {
                    return Ok(None);
                };
                let nothing = RecordBatch::new_empty(cx.output_schema().clone());
                let Some(batch) = spool.try_next().await? else {
                    file.append(&encoder.end()?)?;
                    file.publish()?;
                    let report = || {
                        cx.batch([
                            Arc::new(StringArray::from(vec![&*cx.args().path])) as _,
                            Arc::new(Int64Array::from(vec![rows])) as _,
                        ])
                    };
                    return Ok(Some((if cx.copy().is_ok() { nothing } else { report()? }, None)));
                };
                file.append(&encoder.encode(&types::native_batch(cx.input_schema(), &schema, &batch)?)?)?;
                // A row group is copied as it leaves.
                memory.resize(2 * encoder.memory())?;
                Ok(Some((
                    nothing,
                    Some((cx, schema, spool, (encoder, memory), file, rows + batch.num_rows() as i64)),
                )))
            },
        )))
    }
}

fn encoder(schema: &SchemaRef, args: &WriteArgs) -> Result<ParquetEncoder> {
    let compression = match args.compression.as_str() {
        "snappy" => Compression::SNAPPY,
        "zstd" => Compression::ZSTD(ZstdLevel::default()),
        _ => Compression::UNCOMPRESSED,
    };
    Ok(ParquetEncoder::new(schema, ParquetOptions { compression, row_group_rows: args.row_group_size })?)
}
