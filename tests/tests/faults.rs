//! Short runs of the fault harness: it passes the real store, and fails one that breaks its contract.

use std::process::Command;

/// Whether the run passed, and what it printed.
fn harness(arguments: &str) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_faults")).args(arguments.split(' ')).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn count(report: &str, what: &str) -> u32 {
    let mut lines = report.lines().filter_map(|line| line.trim_start().split_once(' '));
    lines.find(|(_, name)| *name == what).map_or(0, |(count, _)| count.parse().unwrap())
}

#[test]
fn results_are_exact_under_every_fault() {
    let (passed, report) = harness("--seed 1 --executions 200 --kills 5");
    assert!(passed, "{report}");
    assert_eq!(count(&report, "checked: executions"), 200, "{report}");
    assert_eq!(count(&report, "checked: jobs"), 40, "{report}");
    assert_eq!(count(&report, "fault: kill -9"), 5, "{report}");
    for fault in [
        "connection cut",
        "disk full",
        "panic in finalize",
        "panic in process",
        "panic under a job",
        "partition run again",
        "partition run twice at once",
        "store error after the operation",
        "store error before the operation",
        "upload abandoned",
    ] {
        assert!(count(&report, &format!("fault: {fault}")) > 0, "no {fault} in:\n{report}");
    }
}

#[test]
fn results_are_exact_on_a_budget_that_makes_them_spill() {
    let (passed, report) = harness("--seed 6 --executions 300 --kills 3 --memory-mib 8");
    assert!(passed, "{report}");
    assert_eq!(count(&report, "checked: executions"), 300, "{report}");
    assert!(count(&report, "fault: groups spilled") > 0, "{report}");
}

#[test]
fn replicas_that_share_a_store_are_exact() {
    let (passed, report) = harness("--seed 2 --executions 100 --kills 3 --replicas 2");
    assert!(passed, "{report}");
    assert_eq!(count(&report, "checked: executions"), 100, "{report}");
}

#[test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
fn replicas_on_postgres_are_exact_while_it_restarts() {
    let (passed, report) =
        harness("--seed 4 --executions 150 --kills 3 --replicas 2 --store postgres --restarts 3");
    assert!(passed, "{report}");
    assert_eq!(count(&report, "checked: executions"), 150, "{report}");
    let restarts = ["crashed", "shut down"].map(|how| count(&report, &format!("fault: PostgreSQL {how}")));
    assert_eq!(restarts.iter().sum::<u32>(), 3, "{report}");
    assert!(count(&report, "fault: store error from the back end") > 0, "{report}");
}

#[test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
fn replicas_on_postgres_are_exact_through_promotions_of_a_synchronous_standby() {
    let (passed, report) = harness(
        "--seed 5 --executions 150 --kills 2 --replicas 2 --store postgres --restarts 0 --failovers 2 --memory-mib 8",
    );
    assert!(passed, "{report}");
    assert_eq!(count(&report, "checked: executions"), 150, "{report}");
    assert_eq!(count(&report, "fault: PostgreSQL failed over"), 2, "{report}");
    assert!(count(&report, "fault: store error from the back end") > 0, "{report}");
}

#[test]
fn a_store_that_breaks_its_contract_is_noticed() {
    for (sabotage, violation) in [
        ("drop-commits", "lost commit"),
        ("commit-early", "wrong result"),
        ("keep-first-commit", "wrong attempt"),
        ("drop-answers", "paid twice"),
    ] {
        let (passed, report) = harness(&format!("--seed 3 --executions 40 --kills 0 --sabotage {sabotage}"));
        assert!(!passed && report.contains(violation), "{sabotage}:\n{report}");
    }
}
