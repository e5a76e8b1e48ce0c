//! A server's own files stay out of its functions' reach, and `--data-dir` is what its path leads to now.

use std::fs;
use std::os::unix::fs::symlink;

use crate::process::{Home, Run, assert_mentions};

#[test]
fn the_store_and_the_settings_cannot_be_read_or_replaced() {
    let home = Home::new();
    home.write("anabranch.toml", "data_dir = '.'\n");
    home.write(".rows.csv", "n\n1\n");
    let server =
        home.anabranch("serve --store state.db --config anabranch.toml --vgi-http 127.0.0.1:0").serves();
    let run = |call: &str| home.anabranch(&format!("run {call} --server {}", server.url("flight")));
    symlink("state.db", home.path("link")).unwrap();
    fs::create_dir(home.path("sub")).unwrap();
    for name in
        ["state.db", "state.db-wal", "state.db.cursor-key", "anabranch.toml", "link", "sub/../state.db"]
    {
        assert_mentions(&run(&format!("read_parquet --arg path={name}")).fails(1), &["file_not_permitted"]);
        assert_mentions(
            &run(&format!("write_parquet .rows.csv --arg path={name}")).fails(1),
            &["file_not_permitted"],
        );
    }
    assert_mentions(
        &run("write_parquet .rows.csv --arg path=state.db-journal").fails(1),
        &["file_not_permitted"],
    );
    run("write_parquet .rows.csv --arg path=rows.parquet").succeeds();
    assert_eq!(run("read_parquet --arg path=*").succeeds(), "n\n1\n");
}

#[test]
fn a_data_directory_that_is_replaced_is_not_used_any_longer() {
    let home = Home::new();
    for version in ["1", "2"] {
        fs::create_dir(home.path(version)).unwrap();
        home.anabranch(&format!("run sequence --arg count={version} --output {version}/t.parquet"))
            .succeeds();
    }
    symlink("1", home.path("current")).unwrap();
    let server = home.anabranch("serve --store memory --data-dir current").serves();
    let read = || {
        home.anabranch(&format!("run read_parquet --arg path=t.parquet --server {}", server.url("flight")))
    };
    assert_eq!(read().succeeds(), "n\n0\n");
    fs::remove_file(home.path("current")).unwrap();
    assert_mentions(&read().fails(1), &["No such file"]);
    symlink("2", home.path("current")).unwrap();
    assert_eq!(read().succeeds(), "n\n0\n1\n");
}
