//! The input of `anabranch run`. The first byte picks its flags, the first line names its folder, and the rest is a file.

use std::fs;
use std::sync::Arc;

use anabranch_files::input::{InputOptions, Notes, Table};
use anabranch_files::output::{ArrowFile, ArrowStream, Delimited, Encoder, Ndjson, ParquetEncoder};
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use clap::{Args, Command, FromArgMatches};

use crate::Outcome;

const FLAGS: [&str; 8] = [
    "--quotes=backslash",
    "--keep-empty",
    "--no-header",
    "--skip-footer=1",
    "--skip-rows=1",
    "--decimal=comma",
    "--date-order=mdy",
    "--null=NaN",
];

pub fn run(input: &[u8]) -> Outcome {
    let (picks, rest) = input.split_first().ok_or("it is empty")?;
    let (folder, contents) =
        rest.split_at(rest.iter().position(|byte| *byte == b'\n').ok_or("no folder")? + 1);
    let flags = FLAGS.iter().enumerate().filter(|(bit, _)| picks >> bit & 1 == 1).map(|(_, flag)| *flag);
    let arguments = ["run", "--hive-partitioning"].into_iter().chain(flags);
    let options = InputOptions::augment_args(Command::new("run")).try_get_matches_from(arguments)?;
    let options = InputOptions::from_arg_matches(&options)?;

    let home = tempfile::tempdir()?;
    let folder = home.path().join(format!("k{}", String::from_utf8_lossy(folder).trim().replace('/', "")));
    fs::create_dir(&folder)?;
    fs::write(folder.join("file"), contents)?;
    let table = Table::open(&[home.path().to_owned()], &options, &Arc::default(), &mut Notes::default())?;
    // The decoder of Parquet's pages is not ours, and allocates what a page claims.
    if contents.starts_with(b"PAR1") {
        return Ok(());
    }
    let (all, mut rows): (Vec<_>, _) = ((0..table.schema.fields().len()).collect(), 0);
    let mut encoders: [Box<dyn Encoder>; 2] =
        [Box::new(Delimited::new(&table.schema, ',', true, None)), Box::new(Ndjson(None))];
    Ok(table.read(&all, &mut |batch| {
        // A few bytes of Arrow can stand for billions of NULLs.
        rows += batch.num_rows();
        anyhow::ensure!(rows < 100_000, "it has too many rows");
        Ok(encoders
            .iter_mut()
            .try_for_each(|it| it.encode(&batch.slice(0, batch.num_rows().min(100))).map(drop))?)
    })?)
}

pub fn seeds() -> Outcome<Vec<Vec<u8>>> {
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef)])?;
    let encoded =
        |mut encoder: Box<dyn Encoder>| Outcome::Ok([encoder.encode(&batch)?, encoder.end()?].concat());
    let files = [
        b"Sales\n\nname;n;day\n\"a \"\"b\"\"\nc\";1.234,5;25.03.2024 14:30\nd;(2,25);NA\n".to_vec(),
        b"a,b\r\n\"5\\\",1e3\r\n,\r\n".to_vec(),
        b"[{\"a\": {\"b\": [1, NaN, null]}, \"c\": \"2024-01-02\"},\n{\"d\": [{\"e\": true}]}]".to_vec(),
        encoded(Box::new(ParquetEncoder::new(batch.schema_ref(), Default::default())?))?,
        encoded(Box::new(ArrowFile::new(batch.schema_ref())?))?,
        encoded(Box::new(ArrowStream::new(batch.schema_ref())?))?,
    ];
    let folders = ["=12", "=2024-01-02", "=a%2Fb", "=NULL", "=", ""];
    Ok(files
        .iter()
        .zip(folders)
        .map(|(file, folder)| [b"\0", folder.as_bytes(), b"\n", file].concat())
        .collect())
}
