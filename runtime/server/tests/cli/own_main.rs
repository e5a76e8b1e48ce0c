//! A command line inside a program's own async `main`. `tests/interop` has more, with the example of one.
//!
//! It reads the process's arguments and writes to its stderr, so each test runs again in a process of its own.

use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anabranch::{Cli, clap};
use tokio::runtime::Handle;

use crate::calls::until;
use crate::process::{Home, assert_mentions};

const CASE: &str = "OWN_MAIN_CASE";

/// The stderr of a copy of this test that passes. Its arguments suit both the test harness and a command line with [`Exact`].
fn in_a_copy(case: usize) -> String {
    let (home, test) = (Home::new(), std::thread::current());
    let mut copy = Command::new(std::env::current_exe().unwrap());
    copy.args(["serve", "--exact", test.name().unwrap()]).current_dir(home.path("")).env_clear();
    copy.envs([
        ("ANABRANCH_FLIGHT", "127.0.0.1:0"),
        ("ANABRANCH_VGI_UNIX", "a.sock"),
        ("ANABRANCH_STORE", "memory"),
    ]);
    let output = copy.env(CASE, case.to_string()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[derive(clap::Args)]
struct Exact {
    #[arg(long)]
    exact: String,
}

#[derive(clap::Args)]
struct SameLong {
    #[arg(long = "store")]
    shop: String,
}

#[derive(clap::Args)]
struct SameKey {
    #[arg(long = "shop-threads")]
    threads: u8,
}

#[derive(clap::Args)]
struct SameShort {
    #[arg(short, long)]
    host: String,
}

#[derive(clap::Args)]
struct Positional {
    shop: String,
}

#[derive(clap::Args)]
struct Harmless {
    #[arg(long)]
    shop: String,
}

fn with<F: clap::Args>(cli: Cli) -> Cli {
    cli.flags(|cli, _: F| cli)
}

#[tokio::test]
async fn a_flag_that_clashes_is_refused_by_name() {
    let cases = [
        (with::<SameLong>(Cli::new()), "`shop`"),
        (with::<SameKey>(Cli::new()), "`threads`"),
        (with::<SameShort>(Cli::new()), "`host`"),
        (with::<Positional>(Cli::new()), "`shop`"),
        (with::<Harmless>(with::<Harmless>(Cli::new())), "`shop`"),
    ];
    if let Ok(case) = std::env::var(CASE) {
        let (cli, _) = cases.into_iter().nth(case.parse().unwrap()).unwrap();
        return assert_eq!(cli.run_async().await, ExitCode::from(2));
    }
    for (case, (_, flag)) in cases.into_iter().enumerate() {
        assert_mentions(&in_a_copy(case), &["this program's flag", flag]);
    }
}

#[tokio::test]
async fn flags_are_applied_on_the_programs_runtime_and_dropping_the_future_stops_the_server() {
    if std::env::var(CASE).is_err() {
        return assert_mentions(&in_a_copy(0), &["executions are kept in memory"]);
    }
    let is_listening = || UnixStream::connect("a.sock").is_ok();
    let cli = Cli::new().flags(|cli, Exact { exact }| {
        Handle::try_current().unwrap();
        cli.name(exact)
    });
    let listening = async {
        while !is_listening() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        code = cli.run_async() => panic!("it ended with {code:?}"),
        () = listening => {}
    }
    until(|| !is_listening());
}
