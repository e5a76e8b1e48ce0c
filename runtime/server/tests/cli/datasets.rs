//! `run` on several files. `tests/interop` compares datasets with DuckDB's and pyarrow's.

use std::fs;
use std::os::unix::fs::symlink;

use crate::process::{Home, Run, assert_mentions};

fn home_with(files: &[(&str, &str)]) -> Home {
    let home = Home::new();
    for (name, text) in files {
        fs::create_dir_all(home.path(name).parent().unwrap()).unwrap();
        home.write(name, text);
    }
    home
}

#[test]
fn every_value_of_every_file_counts_towards_a_type() {
    let home = home_with(&[
        ("d/a.csv", "zip,n,day\n90210,1,01/02/2024\n"),
        ("d/b.csv", "zip,n,day\n01234,2.5,25/02/2024\n"),
    ]);
    let rows = "{\"zip\":\"90210\",\"n\":1.0,\"day\":\"2024-02-01\"}\n{\"zip\":\"01234\",\"n\":2.5,\"day\":\"2024-02-25\"}\n";
    for paths in ["d", "d/*.csv", "d/a.csv d/b.csv", "**/[ab].csv"] {
        assert_eq!(home.anabranch(&format!("run echo {paths} --format ndjson")).succeeds(), rows);
    }
    assert_mentions(&home.anabranch("run echo d --type zip=date").fails(1), &["zip", "line 2", "a.csv"]);
}

#[test]
fn a_refusal_names_the_file_and_the_column() {
    let home =
        home_with(&[("a.csv", "id,name\n1,x\n"), ("b.csv", "id,city\n2,y\n"), ("c.json", "{\"id\":3}")]);
    assert_mentions(
        &home.anabranch("run echo a.csv b.csv").fails(1),
        &["b.csv", "`city`", "--union-by-name"],
    );
    assert_eq!(
        home.anabranch("run echo a.csv b.csv --union-by-name").succeeds(),
        "id,name,city\n1,x,\n2,,y\n"
    );
    assert_mentions(&home.anabranch("run echo a.csv c.json").fails(1), &["c.json", "JSON"]);
    assert_mentions(&home.anabranch("run echo ./a.csv *.csv").fails(1), &["a.csv", "twice"]);
    assert_mentions(&home.anabranch("run echo *.tsv").fails(1), &["*.tsv", "no file"]);
    home.anabranch("run echo a.csv --output a.parquet").succeeds();
    assert_mentions(&home.anabranch("run echo a.parquet b.csv").fails(1), &["b.csv", "Parquet"]);
}

#[test]
fn what_spark_keeps_beside_its_data_is_left_out() {
    let home = home_with(&[
        ("d/_k=1/part-0.json", "{\"n\":1}"),
        ("d/_k=2/part-0.json", ""),
        ("d/_k=2/part-1.json", "[]"),
        ("d/_k=2/.part-1.json.crc", "crc"),
        ("d/_temporary/0/_k=1/part-0.json", "{\"n\":2}"),
        ("d/_SUCCESS", "{\"committer\":\"magic\"}"),
    ]);
    for path in ["d", "d/**", "d/**/*.json"] {
        assert_eq!(home.anabranch(&format!("run echo {path} --hive-partitioning")).succeeds(), "n,_k\n1,1\n");
    }
}

#[test]
fn a_glob_keeps_other_names_that_start_with_an_underscore() {
    let home =
        home_with(&[("k=1/a.csv", "n\n1\n"), ("k=1/_metadata_2024.csv", "n\n2\n"), ("k=1/_started_42", "")]);
    assert_eq!(home.anabranch("run sum_columns k=1/*").succeeds(), "n\n3\n");
    assert_eq!(home.anabranch("run echo k=1/../k=1/../k=1 --hive-partitioning").succeeds(), "n,k\n1,1\n");
}

#[test]
fn a_folder_is_read_whole_or_refused() {
    let home =
        home_with(&[("d/a.csv", "n\n1\n"), ("other/b.csv", "n\n2\n"), ("delta/_delta_log/0.json", "{}")]);
    symlink("../other", home.path("d/linked")).unwrap();
    assert_mentions(&home.anabranch("run echo d").fails(1), &["linked", "link"]);
    assert_mentions(&home.anabranch("run echo delta").fails(1), &["_delta_log", "deleted rows"]);
}

#[test]
fn s3_is_not_tried_without_credentials_or_with_keys_in_the_url() {
    let home = Home::new();
    let run = |url: &str| {
        home.anabranch(&format!("run echo {url}")).env("AWS_ENDPOINT_URL", "http://127.0.0.1:1").fails(1)
    };
    assert_mentions(&run("s3://bucket/a.csv"), &["AWS_ACCESS_KEY_ID"]);
    let refusal = run("s3://id:hunter2/x@bucket/a.csv");
    assert!(refusal.contains("name of a bucket") && !refusal.contains("hunter2"), "{refusal}");
}
