//! `run`: the call, the order of its rows, and where they go.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use arrow::ipc::reader::{FileReader, StreamReader};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::process::{Home, Run, Server, assert_mentions};

const PETS: &str = "name,n\nrex,2\ntom,0\nbo,1\n";
const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn home_with_pets() -> Home {
    let home = Home::new();
    home.write("pets.csv", PETS);
    home
}

/// Several batches of rows, of which each has a number and explodes into up to two.
fn many_rows() -> String {
    (0..50_000).fold("id,n\n".to_owned(), |text, id| text + &format!("{id},{}\n", id % 3))
}

fn names_in(home: &Home) -> Vec<String> {
    let entries = fs::read_dir(home.path("")).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A terminal's two ends: the screen, and what a program writes to.
fn terminal() -> (File, File) {
    let pair = nix::pty::openpty(None, None).unwrap();
    // Unlike the originals, these copies are not inherited by the other tests' processes.
    (pair.master.try_clone().unwrap().into(), pair.slave.try_clone().unwrap().into())
}

fn on_a_terminal(mut command: Command) -> String {
    let (mut screen, device) = terminal();
    let mut process = command.stdout(device.try_clone().unwrap()).stderr(device).spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // Linux reports the end as an error.
    let _ = screen.read_to_end(&mut shown);
    process.wait().unwrap();
    String::from_utf8(shown).unwrap().replace("\r\n", "\n")
}

#[test]
fn every_kind_runs_in_process_and_on_a_server() {
    let home = home_with_pets();
    home.write("text.csv", "text\nabc\n");
    let server = home.anabranch("serve --store memory").serves();
    let hashed = format!("text,result\nabc,{SHA256_OF_ABC}\n");
    let cases = [
        ("sha256 text.csv --keep", hashed.as_str()),
        ("explode pets.csv", "i\n0\n1\n0\n"),
        ("explode pets.csv --keep --columns i,name", "i,name\n0,rex\n1,rex\n0,bo\n"),
        ("sequence --arg count=3", "n\n0\n1\n2\n"),
        ("echo pets.csv --columns n", "n\n2\n0\n1\n"),
        ("partial_sum pets.csv", "n\n3\n"),
        ("sum_columns pets.csv --input n", "n\n3\n"),
        ("approx_distinct pets.csv --input name", "result\n3\n"),
        ("approx_distinct text.csv --input text --group-by text", "text,result\nabc,1\n"),
    ];
    for place in [String::new(), format!("--server {}", server.url("flight"))] {
        for (call, expected) in cases {
            for substreams in [1, 3] {
                let args = format!("run {call} --substreams {substreams} {place}");
                assert_eq!(home.anabranch(&args).succeeds(), expected, "{args}");
            }
        }
    }
}

#[test]
fn rows_keep_the_order_of_the_input_on_any_number_of_substreams() {
    let home = Home::new();
    home.write("many.csv", &many_rows());
    let server = home.anabranch("serve --store memory").serves();
    let rows = (0..50_000).flat_map(|id| (0..id % 3).map(move |i| format!("{id},{},{i}\n", id % 3)));
    let expected = "id,n,i\n".to_owned() + &rows.collect::<String>();
    for options in ["1", "2", "64", &format!("3 --server {}", server.url("flight"))] {
        let args = format!("run explode many.csv --keep --arg page_size=700 --substreams {options}");
        assert!(home.anabranch(&args).succeeds() == expected, "{args}");
    }
}

#[test]
fn an_output_column_does_not_hide_a_kept_one() {
    let home = Home::new();
    home.write("in.csv", "i,n\n7,1\n");
    let mut command = home.anabranch("run explode --keep");
    assert_eq!(command.stdin(File::open(home.path("in.csv")).unwrap()).succeeds(), "i,n,i_1\n7,1,0\n");
}

#[test]
fn a_mistake_is_answered_with_what_to_write() {
    let home = home_with_pets();
    let cases = [
        ("explod pets.csv", "did you mean `explode`?"),
        ("explode pets.csv --arg pagesize=1", "did you mean `page_size`?"),
        ("explode pets.csv --arg page_size=many", "page_size"),
        ("sha256 pets.csv --input nmae", "did you mean `name`?"),
        ("echo pets.csv --columns nmae", "did you mean `name`?"),
        ("approx_distinct pets.csv --group-by zzz", "the columns are: name, n"),
        ("sha256 pets.csv", "write --input COLUMN. The columns are: name, n"),
        ("http_fetch pets.csv", "write --input COLUMN."),
        ("echo pets.csv --keep", "--keep needs a scalar or a row transform"),
        ("echo pets.csv --group-by n", "--group-by needs an aggregate"),
        ("sequence pets.csv", "--arg NAME=VALUE"),
        ("echo pets.csv --setting zzz=1", "no function has a setting `zzz`"),
        ("echo pets.csv --output absent/out.csv", "cannot write to absent/out.csv"),
        ("echo pets.csv --output out.xlsx", "a .xlsx file cannot be written"),
        ("echo pets.csv --format ndjson --spreadsheet-safe", "needs --format csv"),
    ];
    for (call, explanation) in cases {
        assert_mentions(&home.anabranch(&format!("run {call}")).fails(1), &[explanation]);
    }
    assert_mentions(&home.anabranch("run sequence --arg count").fails(2), &["NAME=VALUE"]);
}

#[test]
fn the_name_of_the_output_picks_its_format() {
    let home = home_with_pets();
    for name in ["o.tsv", "o.jsonl", "o.parquet", "o.arrow", "o.arrows"] {
        assert_eq!(home.anabranch(&format!("run echo pets.csv --output {name}")).succeeds(), "");
        assert_eq!(home.anabranch(&format!("run echo {name}")).succeeds(), PETS, "{name}");
    }
    assert_eq!(home.read("o.tsv"), PETS.replace(',', "\t").as_bytes());
    assert!(home.read("o.jsonl").starts_with(b"{\"name\":\"rex\",\"n\":2}\n"));

    for name in ["o.parquet", "o.arrow", "o.arrows"] {
        home.anabranch(&format!("run sequence --arg count=5000 --output {name}")).succeeds();
    }
    let open = |name| File::open(home.path(name)).unwrap();
    let batches = ParquetRecordBatchReaderBuilder::try_new(open("o.parquet")).unwrap().build().unwrap();
    let batches = batches.chain(FileReader::try_new(open("o.arrow"), None).unwrap());
    let batches = batches.chain(StreamReader::try_new(open("o.arrows"), None).unwrap());
    assert_eq!(batches.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 3 * 5000);
}

#[test]
fn csv_has_nested_values_as_json_and_can_defuse_formulas() {
    let home = Home::new();
    home.write(
        "in.ndjson",
        "{\"=a\":\"=1+1\",\"b\":-2,\"c\":{\"d\":[1,2]}}\n{\"=a\":\"\",\"b\":null,\"c\":null}\n",
    );
    let rest = "-2,\"{\"\"d\"\":[1,2]}\"\n\"\",,\n";
    assert_eq!(home.anabranch("run echo in.ndjson").succeeds(), format!("=a,b,c\n=1+1,{rest}"));
    let safe = home.anabranch("run echo in.ndjson --spreadsheet-safe").succeeds();
    assert_eq!(safe, format!("'=a,b,c\n'=1+1,{rest}"));
}

#[test]
fn a_terminal_gets_a_bounded_table_and_nothing_raw() {
    let home = Home::new();
    let table = on_a_terminal(home.anabranch("run sequence --arg count=1002 --max-rows 2"));
    assert!(
        table.starts_with("+---+\n| n |\n+---+\n| 0 |\n| 1 |\n+---+\n1,000 more rows left out"),
        "{table}"
    );
    let refusal = on_a_terminal(home.anabranch("run sequence --arg count=1 --format parquet"));
    assert_mentions(&refusal, &["binary format", "--output"]);

    home.write("in.ndjson", r#"{"a\u001b[2Jb": "c\u202ed", "e": "f"}"#);
    for call in ["echo in.ndjson", "echo in.ndjson --format csv", "sha256 in.ndjson"] {
        let shown = on_a_terminal(home.anabranch(&format!("run {call}")));
        assert!(shown.contains(r"a\u001b[2Jb") && !shown.contains(['\x1b', '\u{202e}']), "{shown:?}");
    }
}

#[test]
fn a_failure_keeps_the_older_file_and_a_success_keeps_its_link_and_mode() {
    let home = home_with_pets();
    home.write("big.csv", &format!("n\n{0}\n{0}\n", i64::MAX));
    home.write("out.csv", "older");
    fs::set_permissions(home.path("out.csv"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("out.csv", home.path("link.csv")).unwrap();

    home.anabranch("run sum_columns big.csv --output link.csv").fails(1);
    assert_eq!(home.read("out.csv"), b"older");
    home.anabranch("run echo pets.csv --output link.csv").succeeds();
    assert_eq!(home.read("out.csv"), PETS.as_bytes());
    assert_eq!(home.path("out.csv").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(names_in(&home), ["big.csv", "link.csv", "out.csv", "pets.csv"]);
}

#[test]
fn input_that_breaks_late_gives_no_total() {
    let home = Home::new();
    home.write("broken.csv", &(many_rows() + "1,2,3,4\n"));
    for call in ["sum_columns", "sum_columns --substreams 4", "explode"] {
        home.anabranch(&format!("run {call} broken.csv --output out.csv")).fails(1);
        assert_eq!(names_in(&home), ["broken.csv"]);
    }
}

#[test]
fn dev_stdout_is_written_to_and_not_replaced() {
    let home = home_with_pets();
    assert_eq!(home.anabranch("run echo pets.csv --output /dev/stdout").succeeds(), PETS);
    home.write("log", "before\n");
    let log = File::options().append(true).open(home.path("log")).unwrap();
    home.anabranch("run echo pets.csv --output /dev/stdout").stdout(log).succeeds();
    assert_eq!(home.read("log"), format!("before\n{PETS}").as_bytes());
}

#[test]
fn a_closed_pipe_ends_endless_work_quietly() {
    let home = Home::new();
    home.write("in.csv", "n\n1000000000000\n");
    for format in ["csv", "ndjson", "arrow"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output =
            home.anabranch(&format!("run explode in.csv --format {format}")).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn long_work_shows_progress_and_ctrl_c_leaves_no_file() {
    let home = Home::new();
    let (mut screen, device) = terminal();
    let mut command = home.anabranch("run echo --output out.parquet --substreams 2");
    let mut run = Server::spawn(command.env("TERM", "xterm").stdin(Stdio::piped()).stderr(device));
    drop(command);
    // The pipe stays open, so the run cannot end by itself.
    run.process.stdin.as_mut().unwrap().write_all(many_rows().as_bytes()).unwrap();
    let (mut shown, mut chunk) = (Vec::new(), [0; 256]);
    while !String::from_utf8_lossy(&shown).contains("KiB read, 0 rows out") {
        let count = screen.read(&mut chunk).unwrap();
        assert!(count > 0, "{}", String::from_utf8_lossy(&shown));
        shown.extend(&chunk[..count]);
    }
    assert_eq!(names_in(&home).len(), 1);

    run.signal("INT");
    let deadline = Instant::now() + Duration::from_secs(60);
    while run.process.try_wait().unwrap().is_none() {
        assert!(Instant::now() < deadline, "it is still running");
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(run.process.try_wait().unwrap().unwrap().code(), Some(130));
    assert_eq!(names_in(&home), [""; 0]);
}

#[test]
fn files_are_out_of_reach_until_a_directory_is_named() {
    let home = home_with_pets();
    let write = "run write_parquet pets.csv --arg path=pets.parquet";
    assert_mentions(&home.anabranch(write).fails(1), &["--data-dir"]);
    assert_mentions(&home.anabranch(&format!("{write} --data-dir absent")).fails(1), &["--data-dir"]);
    home.anabranch(write).env("ANABRANCH_DATA_DIR", ".").succeeds();

    home.write("a.toml", "data_dir = '.'\nstore = 'memory'");
    let read = "run read_parquet --arg path=pets.parquet";
    assert_eq!(home.anabranch(&format!("{read} --config a.toml")).succeeds(), PETS);
    let server = home.anabranch("serve --config a.toml").serves();
    // The file's `token_file` is the server's list of tokens, which a client must not send.
    home.write("b.toml", "token_file = 'absent'");
    let remotely = format!("{read} --config b.toml --server {}", server.url("flight"));
    assert_eq!(home.anabranch(&remotely).succeeds(), PETS);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_host_must_be_allowed_and_gets_the_secret_from_its_file() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = listener.local_addr().unwrap();
    let reflect =
        async |headers: axum::http::HeaderMap| headers["authorization"].to_str().unwrap().to_owned();
    let mut api = tokio::task::JoinSet::new();
    api.spawn(axum::serve(listener, axum::Router::new().fallback(reflect)).into_future());

    let home = Home::new();
    home.write("in.csv", &format!("id,URL\n1,http://{host}/a\n"));
    let secret =
        format!(r#"{{"type": "http", "scope": "http://{host}/", "values": {{"bearer_token": "t0k"}}}}"#);
    home.write("secret.json", &secret);
    home.write(
        "a.toml",
        &format!("allow_host = ['{host}', '{host}']\nhttp_rate_limit = 50\nhttp_workers = 2"),
    );
    let fetch = |options: &str| {
        home.anabranch(&format!("run http_fetch in.csv --secret-file secret.json --columns body {options}"))
    };
    assert_mentions(&fetch("").fails(1), &["--allow-host"]);
    assert_mentions(&fetch("--allow-host 127.0.0.1").fails(1), &["--allow-host", "HOST:PORT"]);
    let expected = "body\nBearer t0k\n";
    assert_eq!(fetch(&format!("--allow-host {host}")).succeeds(), expected);
    assert_eq!(fetch("").env("ANABRANCH_ALLOW_HOST", format!("{host},{host}")).succeeds(), expected);
    assert_eq!(fetch("--config a.toml").succeeds(), expected);

    for malformed in [secret.replace("values", "valeus"), secret.replace("}}", ""), "\"t0k\"".to_owned()] {
        home.write("secret.json", &malformed);
        let error = fetch("").fails(1);
        assert!(error.contains("secret.json") && !error.contains("t0k"), "{error}");
    }
}

#[test]
fn the_commands_of_the_docs_work_on_the_sample() {
    let docs = concat!(include_str!("../../../../README.md"), include_str!("../../../../docs/run.md"));
    let home = Home::new();
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples"), home.path("samples")).unwrap();
    let commands = docs.lines().filter_map(|line| line.strip_prefix("anabranch ")?.split('#').next());
    // These tests need only Rust. The interop tests run every command of the docs, those in Python too.
    let commands: Vec<_> =
        commands.filter(|command| command.contains("samples/") && !command.contains("--python")).collect();
    assert!(commands.len() > 4, "{commands:?}");
    for command in commands {
        home.anabranch(command).succeeds();
    }
}

#[test]
fn completions_know_the_flags_and_the_functions() {
    for shell in ["bash", "zsh"] {
        let script = Home::new().anabranch(&format!("completions {shell}")).succeeds();
        assert_mentions(&script, &["--substreams", "approx_distinct"]);
    }
}
