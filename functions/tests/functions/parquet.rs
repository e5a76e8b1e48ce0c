//! `read_parquet` and `write_parquet`.

use std::fs::File;

use anabranch_core::arrow::array::*;
use anabranch_core::arrow::datatypes::DataType;
use anabranch_core::filter::col;
use anabranch_core::testing::Check;
use anabranch_core::{Call, CopyFile, Result};
use anabranch_functions::{Access, read_parquet};
use parquet::arrow::ArrowWriter;
use parquet::basic::LogicalType;
use parquet::file::reader::{FileReader, SerializedFileReader};
use tempfile::TempDir;

use crate::support::*;

struct Folder {
    home: TempDir,
    access: Access,
}

impl Folder {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        Self { access: Access::default().with_data_dir(home.path()).unwrap(), home }
    }

    async fn write(&self, path: &str, input: &RecordBatch, substreams: usize) -> Result<RecordBatch> {
        let call = Call::new("write_parquet").arg("path", path).arg("row_group_size", 10);
        fan_out(&self.access, call, input, substreams).await
    }

    /// Writes a file as another program would, with the extension types as they are.
    fn place(&self, path: &str, column: Column) {
        let (file, batch) = (File::create(self.home.path().join(path)).unwrap(), table([column]));
        let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }

    async fn read(&self, edit: impl FnOnce(Call) -> Call) -> Result<RecordBatch> {
        Check::new(read_parquet(&self.access)).call(edit).scan().await
    }

    async fn copy_from(&self, path: &str, like: &RecordBatch) -> Result<RecordBatch> {
        self.read(|call| call.copy(CopyFile::reading("read_parquet", path, like.schema()))).await
    }

    fn file(&self, path: &str) -> SerializedFileReader<File> {
        SerializedFileReader::new(File::open(self.home.path().join(path)).unwrap()).unwrap()
    }
}

fn numbered(rows: i64) -> RecordBatch {
    let text: StringArray = (0..rows).map(|n| (n % 3 > 0).then(|| format!("row {n}"))).collect();
    table([int64("n", &Vec::from_iter(0..rows)), column("text", text)])
}

#[tokio::test]
async fn a_file_has_the_rows_in_order_however_they_were_split() {
    let (folder, input) = (Folder::new(), numbered(45));
    for (substreams, batch_size) in [(1, 8192), (2, 1), (7, 4)] {
        assert_eq!(rows(&folder.write("f.parquet", &input, substreams).await.unwrap()), ["f.parquet | 45"]);
        assert_eq!(folder.file("f.parquet").num_row_groups(), 5);
        let found = folder.read(|call| call.positional("f.parquet").arg("batch_size", batch_size)).await;
        assert_eq!(found.unwrap(), input);
    }
    assert_eq!(folder.home.path().read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn pruning_hides_no_row() {
    let (folder, mut dice) = (Folder::new(), fastrand::Rng::with_seed(9));
    let numbers: Vec<_> = (0..100).map(|n| n + dice.i64(-8..8)).collect();
    // As UUIDs these lie on both sides of the top bit, where a signed order would differ.
    let id = |n: i64| (1_u128 << 127).wrapping_add_signed((n - 50).into());
    let ids: Vec<_> = numbers.iter().copied().map(id).collect();
    folder.write("f.parquet", &table([int64("n", &numbers), uuid("id", &ids)]), 1).await.unwrap();
    for _ in 0..8 {
        let (low, high) = (dice.i64(-10..60), dice.i64(40..110));
        let expected: Vec<_> = numbers.iter().copied().filter(|n| (low..high).contains(n)).collect();
        let text = |n| format!("{:032x}", id(n));
        for filter in
            [col("n").ge(low).and(col("n").lt(high)), col("id").ge(text(low)).and(col("id").lt(text(high)))]
        {
            let found = folder.read(|call| call.positional("f.parquet").filter(filter).columns(["n"])).await;
            assert_eq!(integers(&found.unwrap()["n"]), expected);
        }
    }
}

#[tokio::test]
async fn a_glob_reads_files_in_name_order_if_their_columns_mean_the_same() {
    let folder = Folder::new();
    folder.place("b.parquet", column("x", Int8Array::from(vec![2])));
    folder.place("a.parquet", column("x", Int8Array::from(vec![3])));
    assert_eq!(rows(&folder.read(|call| call.positional("*.parquet")).await.unwrap()), ["3", "2"]);
    folder.place("c.parquet", bool8("x", &[1]));
    assert_refused(folder.read(|call| call.positional("*.parquet")).await, "does not have the same columns");
}

#[tokio::test]
async fn extension_types_are_written_as_parquets_own_and_copied_back() {
    let folder = Folder::new();
    let wide = |values: Vec<i128>| {
        column("x", Decimal128Array::from(values).with_data_type(DataType::Decimal128(38, 0)))
    };
    for (flat, native) in [
        (bool8("x", &[0, 1, 1]), column("x", BooleanArray::from(vec![false, true, true]))),
        (hugeint("x", &[-1, 256, 1 << 100]), wide(vec![-1, 256, 1 << 100])),
        (uhugeint("x", &[0, 256, 1 << 100]), wide(vec![0, 256, 1 << 100])),
    ] {
        for (column, native) in nestings(flat).into_iter().zip(nestings(native)) {
            let input = table([column.clone()]);
            folder.write("f.parquet", &input, 2).await.unwrap();
            assert_eq!(folder.read(|call| call.positional("f.parquet")).await.unwrap(), table([native]));
            folder.place("stored.parquet", column);
            for path in ["f.parquet", "stored.parquet"] {
                assert_eq!(folder.copy_from(path, &input).await.unwrap(), input);
            }
        }
    }
    assert_refused(
        folder.write("f.parquet", &table([hugeint("x", &[i128::MAX])]), 1).await,
        "more than 38 digits",
    );
}

#[tokio::test]
async fn uuids_and_json_are_marked_for_every_reader() {
    let folder = Folder::new();
    let json = extension("arrow.json", column("json", StringArray::from(vec!["{}"])));
    let [.., deep] = nestings(uuid("deep", &[1]));
    let input = table([fixed("bytes", [[0; 16]]), deep, json, uuid("id", &[2])]);
    folder.write("f.parquet", &input, 1).await.unwrap();
    let schema = folder.file("f.parquet").metadata().file_metadata().schema_descr_ptr();
    let marks: Vec<_> = schema.columns().iter().map(|leaf| leaf.logical_type_ref().cloned()).collect();
    assert_eq!(marks, [None, Some(LogicalType::Uuid), Some(LogicalType::Json), Some(LogicalType::Uuid)]);
    assert_eq!(folder.read(|call| call.positional("f.parquet")).await.unwrap(), input);
}

#[tokio::test]
async fn copy_from_takes_no_type_for_its_storage() {
    let folder = Folder::new();
    for (found, wanted, cause) in [
        (int64("x", &[5]), bool8("x", &[1]), "is Int64, and the table's is BOOLEAN"),
        (bool8("x", &[1]), int64("x", &[5]), "is BOOLEAN, and the table's is Int64"),
        (uuid("x", &[1]), hugeint("x", &[1]), "is UUID, and the table's is HUGEINT"),
        (foreign("x", &[1]), int64("x", &[1]), "is arrow.opaque"),
        (hugeint("x", &[-1]), uhugeint("x", &[1]), "does not fit UHUGEINT"),
    ] {
        folder.place("f.parquet", found);
        assert_refused(folder.copy_from("f.parquet", &table([wanted])).await, cause);
    }
}

#[tokio::test]
async fn what_cannot_be_written_or_read_is_refused() {
    let folder = Folder::new();
    assert_refused(
        folder.write("f.parquet", &table([intervals("x", &[(0, 1, 0)])]), 1).await,
        "Parquet cannot hold",
    );
    assert_eq!(folder.write("../f.parquet", &numbered(1), 1).await.unwrap_err().reason(), "outside_data_dir");
    assert_eq!(folder.home.path().read_dir().unwrap().count(), 0);

    std::fs::write(folder.home.path().join("f.parquet"), "no Parquet file").unwrap();
    assert_refused(folder.read(|call| call.positional("f.parquet")).await, "cannot be read as Parquet");
    let closed = Check::new(read_parquet(&Access::default())).call(|call| call.positional("f.parquet"));
    assert_eq!(closed.scan().await.unwrap_err().reason(), "no_data_dir");
}
