use std::process::Stdio;

use anabranch::flight::Client;

use crate::calls::open_echo;
use crate::process::{Home, Run, Server, assert_mentions};

async fn client(server: &Server, token: &str) -> Client {
    Client::builder().token(token).connect(server.url("flight")).await.unwrap()
}

async fn listed(server: &Server, token: &str) -> Vec<String> {
    let mut names =
        Vec::from_iter(client(server, token).await.functions().await.unwrap().into_iter().map(|it| it.name));
    names.dedup();
    names
}

#[tokio::test(flavor = "multi_thread")]
async fn a_line_with_functions_limits_its_principal_and_one_without_means_what_it_did() {
    let home = Home::new();
    let lines = [
        "# A file without lists, whose words may look like one.",
        "ada ada-old",
        "  ada\tada-new\r",
        "functions=echo functions=echo",
        "bo bo-old functions=sequence,sum_*",
        "bo bo-new functions=sum_*,sequence",
        "cy cy-token functions=*",
        "di di-token functions=ech",
    ];
    home.write("tokens", &lines.join("\n"));
    let mut server =
        home.anabranch("serve --store memory --token-file tokens").stderr(Stdio::piped()).serves();
    let all = listed(&server, "ada-old").await;
    assert!(all.len() > 5 && all.contains(&"echo".into()), "{all:?}");
    for token in ["ada-new", "functions=echo", "cy-token"] {
        assert_eq!(listed(&server, token).await, all);
        drop(open_echo(&client(&server, token).await).await.unwrap());
    }
    for (token, names) in [
        ("bo-old", &["sequence", "sum_columns"][..]),
        ("bo-new", &["sequence", "sum_columns"]),
        ("di-token", &[]),
    ] {
        assert_eq!(listed(&server, token).await, names);
        assert_eq!(open_echo(&client(&server, token).await).await.unwrap_err().reason(), "permission_denied");
    }

    let url = server.url("flight").to_owned();
    let run = |args: &str| {
        let mut command = home.anabranch(&format!("run {args} --server {url}"));
        command.env("ANABRANCH_TOKEN", "bo-new");
        command
    };
    assert_mentions(&run("sequence --arg count=3").succeeds(), &["2"]);
    assert!(!run("sha25").fails(1).contains("sha256"));

    server.signal("TERM");
    let log = std::io::read_to_string(server.process.stderr.take().unwrap()).unwrap();
    assert_mentions(&log, &["line 8 of the token file names a function that this server lacks"]);
    assert!(log.lines().count() == 1 && !log.contains("-token"), "{log}");
}

#[test]
fn a_bad_list_is_refused_without_showing_a_token() {
    let cases = [
        ("ada hunter2 functions=", "line 1: a function is a name"),
        ("ada hunter2 functions=a,,b", "line 1: a function is a name"),
        ("ada hunter2 functions=*_sum", "line 1: a function is a name"),
        ("ada hunter2 functions=a, b", "line 1: expected"),
        ("ada hunter2 function=a", "line 1: expected"),
        ("ada functions=a hunter2", "line 1: expected"),
        ("ada hunter2 functions=a\nada hunter2b", "line 2: line 1 gives the same principal other functions"),
        ("ada hunter2\nada hunter2b functions=a", "line 2: line 1 gives the same principal other functions"),
    ];
    let home = Home::new();
    for (text, explanation) in cases {
        home.write("tokens", text);
        let error = home.anabranch("serve --token-file tokens").fails(1);
        assert_mentions(&error, &[explanation]);
        assert!(!error.contains("hunter2"), "{error}");
    }
}
