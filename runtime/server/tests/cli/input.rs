//! `anabranch run` on files as people save them.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::ipc::reader::FileReader;
use arrow::ipc::writer::FileWriter;
use serde_json::{Value, json};

use crate::process::{Home, Run, assert_mentions};

const CLEAN: &str = "name,zip,amount,day\nZoë,01234,1234.5,2024-01-02\n\"Li, Bo\",90210,-2.25,2024-03-25\n";

fn clean_rows() -> Value {
    json!([
        {"name": "Zoë", "zip": "01234", "amount": 1234.5, "day": "2024-01-02"},
        {"name": "Li, Bo", "zip": "90210", "amount": -2.25, "day": "2024-03-25"},
    ])
}

fn home_with(content: impl AsRef<[u8]>) -> Home {
    let home = Home::new();
    std::fs::write(home.path("data"), content).unwrap();
    home
}

fn parse(ndjson: &str) -> Value {
    ndjson.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

/// The output and the notes of a run that succeeds.
fn echo(content: impl AsRef<[u8]>, flags: &str) -> (String, String) {
    let output = home_with(content).anabranch(&format!("run echo data {flags}")).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    (String::from_utf8(output.stdout).unwrap(), stderr)
}

fn rows(content: impl AsRef<[u8]>, flags: &str) -> Value {
    parse(&echo(content, &format!("--format ndjson {flags}")).0)
}

fn refusal(content: impl AsRef<[u8]>, flags: &str) -> String {
    home_with(content).anabranch(&format!("run echo data {flags}")).fails(1)
}

fn types(content: &str, flags: &str) -> Vec<String> {
    let home = home_with(content);
    home.anabranch(&format!("run echo data --output out.arrow {flags}")).succeeds();
    let schema = FileReader::try_new(File::open(home.path("out.arrow")).unwrap(), None).unwrap().schema();
    schema.fields().iter().map(|field| field.data_type().to_string()).collect()
}

#[test]
fn untidy_files_give_the_rows_of_a_clean_one() {
    let german = "name;zip;amount;day\nZoë;01234;1.234,5;02.01.2024\nLi, Bo;90210;-2,25;25.03.2024\n";
    for text in [
        CLEAN.to_owned(),
        german.to_owned(),
        format!("sep=;\n{german}"),
        german.replace(';', "\t"),
        german.replace(';', " | "),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n \n,,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.trim_end().to_owned(),
        format!("Sales\n\n{CLEAN}"),
        format!("Sales,,,\nExported:,2024-04-01,,\n{CLEAN}"),
        format!("Account,12\nOwner,Kim\n\n{CLEAN}"),
        CLEAN.replace("\n\"", "\n  \"").replace("1234.5", " \"1,234.50\" ").replace("-2.25", "(2.25)"),
        CLEAN.replace("2024-01-02", "1/2/2024").replace("2024-03-25", "3/25/2024"),
        CLEAN.replace("2024-01-02", "2 Jan 2024").replace("2024-03-25", "\"March 25, 2024\""),
        serde_json::to_string_pretty(&clean_rows()).unwrap(),
        format!("{}\r\n\r\n{}", clean_rows()[0], clean_rows()[1]),
    ] {
        assert_eq!(rows(&text, ""), clean_rows(), "{text}");
    }
}

#[test]
fn encodings_are_told_apart_or_asked_for() {
    let little: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = CLEAN.encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert_eq!(rows(little, ""), clean_rows());
    assert_eq!(rows(big, ""), clean_rows());

    let late =
        [b"name\n".as_slice(), &b"nothing but plain letters\n".repeat(12_000), b"Zo\xeb \x80"].concat();
    let (output, notes) = echo(late, "--format csv");
    assert_eq!(output.lines().last(), Some("Zoë €"));
    assert_mentions(&notes, &["Windows-1252", "--encoding"]);

    let russian = b"city\n\xcc\xee\xf1\xea\xe2\xe0\n";
    assert_mentions(&refusal(russian, ""), &["line 2", "--encoding"]);
    assert_eq!(rows(russian, "--encoding windows-1251"), json!([{"city": "Москва"}]));
    assert_mentions(&refusal(b"name\nZo\xc3\xab\nZo\xeb\n", ""), &["line 3", "--encoding"]);
}

#[test]
fn an_ambiguous_value_names_its_line_and_the_flag_that_settles_it() {
    let dates = "day\n01/01/2024\n01/02/2024\n";
    assert_mentions(&refusal(dates, ""), &["line 3", "01/02/2024", "--date-order"]);
    assert_eq!(rows(dates, "--date-order dmy")[1], json!({"day": "2024-02-01"}));
    assert_eq!(rows(dates, "--date-order mdy")[1], json!({"day": "2024-01-02"}));

    let numbers = "id;n\n1;1.234\n";
    assert_mentions(&refusal(numbers, ""), &["line 2", "1.234", "--decimal"]);
    assert_eq!(rows(numbers, "--decimal comma"), json!([{"id": 1, "n": 1234}]));
    assert_eq!(rows(numbers, "--decimal point"), json!([{"id": 1, "n": 1.234}]));
    assert_eq!(rows("m;n\n0,5;1.234\n", ""), json!([{"m": 0.5, "n": 1234}]));

    assert_mentions(&refusal("amount\n1,5\n2,5\n", ""), &["line 2", "--delimiter"]);
    assert_eq!(rows("amount\n1,5\n", "--delimiter ;"), json!([{"amount": 1.5}]));
}

#[test]
fn the_last_row_counts_towards_a_type() {
    let (output, notes) = echo(format!("a,b,c\n{}1.5,x,N/A\n", "1,2,3\n".repeat(20_000)), "--format ndjson");
    let rows = parse(&output);
    assert_eq!(rows[0], json!({"a": 1.0, "b": "2", "c": 3}));
    assert_eq!((&rows[20_000]["b"], &rows[20_000]["c"]), (&json!("x"), &Value::Null));
    assert_mentions(&notes, &["line 20002", "\"x\"", "--null"]);
}

#[test]
fn long_numbers_keep_every_digit() {
    let csv = "id,share,huge\n18446744073709551617,0.12345678901234567891,1e400\n";
    let json = r#"{"id": 18446744073709551617, "share": 0.12345678901234567891, "huge": 1e400}"#;
    for text in [csv, json] {
        assert_eq!(echo(text, "--format csv").0, csv);
        assert_eq!(types(text, ""), ["Decimal128(38, 0)", "Decimal128(38, 20)", "Utf8"]);
    }
}

#[test]
fn flags_name_columns_types_and_nulls() {
    let text = "007,1.50,5,2024-01-02\n-,2,6,2024-01-03\n";
    let flags = "--no-header --null - --type column1=int --type column2=decimal --type column3=text";
    assert_eq!(types(text, flags), ["Int64", "Decimal128(38, 2)", "Utf8", "Date32"]);
    assert_eq!(rows("x,y\na,a,\n1,2,3\n", "--skip-rows 1"), json!([{"a": 1, "a_2": 2, "column3": 3}]));
    assert_mentions(&refusal("n\n1\n2.5\n", "--type n=int"), &["line 3", "2.5"]);
    assert_mentions(&refusal(CLEAN, "--type zap=int"), &["zap", "zip"]);
}

#[test]
fn quoted_cells_survive_the_ends_of_blocks() {
    let text = format!("n,text\r\n{}", "1,\"é \"\"a\"\",\r\nb, and some more\"\r\n".repeat(20_000));
    let row = json!({"n": 1, "text": "é \"a\",\r\nb, and some more"});
    assert!(rows(&text, "") == Value::Array(vec![row; 20_000]));
    assert_mentions(&refusal(text + "1,2,3", ""), &["line 40002", "3 cells"]);
}

#[test]
fn broken_files_are_refused_with_their_line() {
    for (text, parts) in [
        ("a,b\r1,2\r\r3\r", ["line 4", "1 cell"]),
        ("a,b\n1,2,3\n4,5,6\n", ["line 2", "3 cells"]),
        ("a,b\n1,\"x\n2,y\n", ["line 2", "never closed"]),
        ("{\"a\":1}\n{\"a\":None}\n", ["line 2", "None"]),
        ("{\"a\":1}\n{\"a\":", ["line 2", "ends"]),
        ("[{\"a\":1},\n{\"a\":2}", ["line 2", "`]`"]),
        ("{\"a\":1,\"a\":2}", ["line 1", "twice"]),
        ("// exported\n{\"a\":1,\"b\":2}\n", ["line 1", "JSON object"]),
        ("\n", ["data", "empty"]),
    ] {
        assert_mentions(&refusal(text, ""), &parts);
    }
}

#[test]
fn json_keeps_late_keys_and_nested_values() {
    let last = r#"{"n": 2.5, "user": {"tags": ["a", null], "id": "7"}, "any": [1]}"#;
    let rows = rows(format!("{}{last}", "{\"n\": -1.25e0, \"any\": \"x\"}\n".repeat(12_000)), "");
    assert_eq!((&rows[0]["n"], &rows[0]["user"]), (&json!(-1.25), &Value::Null));
    assert_eq!(rows[12_000], json!({"n": 2.5, "any": "[1]", "user": {"tags": ["a", null], "id": "7"}}));
}

#[test]
fn totals_and_a_second_header_are_not_taken_for_data() {
    let totals = "item,n\na,1\nb,2\nTotal,3\n";
    let data = json!([{"item": "a", "n": 1}, {"item": "b", "n": 2}]);
    assert_mentions(&refusal(totals, ""), &["line 4", "--skip-footer 1"]);
    assert_eq!(rows(totals, "--skip-footer 1"), data);
    assert_eq!(rows(totals, "--skip-footer 0")[2], json!({"item": "Total", "n": 3}));
    let signed = format!("{totals}\nExported by Kim\n");
    assert_mentions(&refusal(&signed, ""), &["line 6", "--skip-footer"]);
    assert_eq!(rows(&signed, "--skip-footer 2"), data);
    assert_eq!(rows(totals, "--skip-footer 9"), json!([]));

    let stacked = "Who,,Counts,\nitem,kind,n,m\na,x,1,2\n";
    assert_mentions(&refusal(stacked, ""), &["line 2", "--skip-rows 1"]);
    assert_eq!(rows(stacked, "--skip-rows 1"), json!([{"item": "a", "kind": "x", "n": 1, "m": 2}]));
    assert_eq!(rows(",n\na,NA\nb,1\n", "")[0], json!({"column1": "a", "n": null}));
}

#[test]
fn amounts_with_a_unit_are_text_with_a_note() {
    for amount in ["$1,200.50", "-$3", "4,5 €", "12%"] {
        let (output, notes) = echo(format!("id;price\n1;{amount}\n"), "--format ndjson");
        assert_eq!(parse(&output)[0]["price"], amount);
        assert_mentions(&notes, &["price", "line 2", "unit"]);
    }
}

#[test]
fn padded_text_survives_being_written_and_read() {
    let (csv, _) = echo(r#"{"a": " x", "b": "y\t"}"#, "--format csv");
    assert_eq!(rows(csv, ""), json!([{"a": " x", "b": "y\t"}]));
}

#[test]
fn a_skipped_row_that_could_be_data_is_mentioned() {
    assert_mentions(&echo("n\n1\n\n2\n", "").1, &["line 3", "skipped"]);
    assert_mentions(&echo("a,b\n,\n1,2\n", "").1, &["line 2", "skipped"]);
    assert_mentions(&echo("a,b\n1,2\n,\n", "").1, &["line 3", "skipped", "--keep-empty"]);
    assert_eq!(echo("a,b\n\n1,2\n\n", "").1, "");
    let kept = json!([{"a": 1, "b": ""}, {"a": null, "b": null}]);
    assert_eq!(rows("a,b\n1,\"\"\n\n,\n", "--keep-empty"), kept);
}

#[test]
fn a_backslash_before_a_quote_is_not_guessed_at() {
    let spark = "id,item\n1,\"a 5\\\" nail\"\n2,\"C:\\\\ \\d\"\n3,\"\"\n";
    assert_mentions(&refusal(spark, ""), &["line 2", "--quotes"]);
    let items =
        json!([{"id": 1, "item": "a 5\" nail"}, {"id": 2, "item": "C:\\ \\d"}, {"id": 3, "item": null}]);
    assert_eq!(rows(spark, "--quotes backslash"), items);

    let windows = "path,n\n\"C:\\\",1\n";
    assert_eq!(rows(windows, ""), json!([{"path": "C:\\", "n": 1}]));
    assert_mentions(&echo(windows, "").1, &["line 2", "--quotes backslash"]);
    assert_eq!(echo(windows, "--quotes doubled").1, "");
}

#[test]
fn stray_quotes_do_not_join_rows_in_silence() {
    let tsv = "id\tname\n1\t\"Old mill lane\n2\tbirch\n3\tpipe 12\"\n4\telm\n";
    assert_mentions(&echo(tsv, "").1, &["line 2", "--quotes none"]);
    let names: Vec<_> =
        rows(tsv, "--quotes none").as_array().unwrap().iter().map(|row| row["name"].clone()).collect();
    assert_eq!(names, ["\"Old mill lane", "birch", "pipe 12\"", "elm"]);
    assert_eq!(echo("id,name\n1,\"two\nlines\"\n", "").1, "");
}

#[test]
fn the_header_of_one_column_is_not_taken_for_a_title() {
    let tags = "tag\nred\nblue;green\npink;grey\nteal;sand\n";
    assert_mentions(&refusal(tags, ""), &["line 1", "--skip-rows 2", "--delimiter ,"]);
    assert_eq!(rows(tags, "--delimiter ,")[1], json!({"tag": "blue;green"}));
    assert_eq!(rows(echo(tags, "--delimiter ,").0, ""), rows(tags, "--delimiter ,"));
    assert_eq!(rows("Sales\nitem;n\npen;2\n", ""), json!([{"item": "pen", "n": 2}]));
}

#[test]
fn a_code_that_reads_as_a_float_is_mentioned() {
    let codes = "ref\n12E3\n47E0120\n";
    assert_mentions(&echo(codes, "").1, &["line 2", "12E3", "--type"]);
    assert_eq!(rows(codes, "--type ref=text")[1], json!({"ref": "47E0120"}));
    assert_eq!(echo("n\n1.5e3\n1e-3\n", "").1, "");
    assert_eq!(echo("{\"n\": 1e3}", "").1, "");
}

#[test]
fn json_may_be_empty_or_have_the_floats_of_python() {
    assert_eq!(rows("[]", ""), json!([]));
    let row = "{\"x\": NaN, \"all\": [-Infinity, 1], \"text\": \"NaN } \\\" Infinity\"}\n";
    let text = row.repeat(9_000) + "{\"x\": 1.5}";
    let (output, notes) = echo(&text, "--format ndjson");
    assert_eq!(parse(&output)[8_999], json!({"x": "NaN", "all": ["-inf", 1.0], "text": "NaN } \" Infinity"}));
    assert_mentions(&notes, &["line 1", "--null NaN"]);
    assert_eq!(types(&text, "")[0], "Float64");
    assert_eq!(types(&output, "")[0], "Float64");
    assert_eq!(rows(&text, "--null NaN")[0]["x"], Value::Null);
    assert_eq!(types("{\"name\": \"Infinity\"}", ""), ["Utf8"]);
}

#[test]
fn binary_input_is_not_read_as_text() {
    assert_mentions(&refusal(b"SQLite format 3\0\x10\0\x01\x01\0\0\0\0", ""), &["binary"]);
    assert_mentions(&refusal(b"BZh91AY&SY", ""), &["bzip2"]);
}

#[test]
fn an_arrow_stream_that_is_cut_or_doubled_gives_no_total() {
    let stream = Home::new().anabranch("run sequence --arg count=3 --format arrow").output().unwrap().stdout;
    let sum = |bytes: &[u8]| home_with(bytes).anabranch("run sum_columns data").fails(1);
    assert_mentions(&sum(&stream[..stream.len() - 8]), &["no end marker"]);
    assert_mentions(&sum(&stream.repeat(2)), &["more follows"]);
}

#[test]
fn one_huge_arrow_batch_fits_through_a_server() {
    let texts = (0..50_000).map(|row| format!("this is the text of row {row}"));
    let column: ArrayRef = Arc::new(StringViewArray::from_iter_values(texts.clone()));
    let batch = RecordBatch::try_from_iter([("text", column)]).unwrap();
    let mut writer = FileWriter::try_new(Vec::new(), batch.schema_ref()).unwrap();
    writer.write(&batch).unwrap();
    let home = home_with(writer.into_inner().unwrap());
    let server = home.anabranch("serve --store memory --max-message-bytes 1MiB").serves();
    let echoed = home.anabranch(&format!("run echo data --server {}", server.url("flight"))).succeeds();
    assert!(echoed.lines().skip(1).eq(texts));
}

#[test]
fn every_format_is_read_from_a_file_and_from_stdin() {
    let home = home_with(CLEAN);
    for format in ["csv", "ndjson", "parquet", "arrow"] {
        home.anabranch(&format!("run echo data --format {format} --output saved")).succeeds();
        let piped = home.anabranch(&format!("run echo data --format {format}")).output().unwrap().stdout;
        std::fs::write(home.path("piped"), piped).unwrap();
        let stdin = File::open(home.path("piped")).unwrap();
        assert_eq!(parse(&home.anabranch("run echo saved --format ndjson").succeeds()), clean_rows());
        assert_eq!(
            parse(&home.anabranch("run echo - --format ndjson").stdin(stdin).succeeds()),
            clean_rows()
        );
    }
}
