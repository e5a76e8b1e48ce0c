//! What `run` says of its rows: briefly beside the bar, and with the causes at its end.

use anabranch_core::{Causes, RowCounts};
use indicatif::HumanCount;

use crate::cli::terminal::{counted, printable};

const CAUSES_SHOWN: usize = 5;

/// Each count that is not zero, after a comma.
pub(super) fn brief(counts: &RowCounts) -> String {
    let retries = if counts.retries.count == 1 { "retry" } else { "retries" };
    let named = [(counts.reused, "reused"), (counts.failed.count, "failed"), (counts.retries.count, retries)];
    named
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, name)| format!(", {} {name}", HumanCount(*count)))
        .collect()
}

pub(super) fn full(counts: &RowCounts) -> String {
    let head = format!("{} done{}\n", counted(counts.answered, "row"), brief(counts));
    head + &causes(&counts.failed, "failed") + &causes(&counts.retries, "retried")
}

fn causes(causes: &Causes, verb: &str) -> String {
    let shown = &causes.commonest[..causes.commonest.len().min(CAUSES_SHOWN)];
    let others = causes.count.saturating_sub(shown.iter().map(|(_, count)| count).sum());
    let lines =
        shown.iter().map(|(cause, count)| format!("  {} {verb}: {}\n", HumanCount(*count), printable(cause)));
    lines.chain((others > 0).then(|| format!("  {} {verb} for other causes\n", HumanCount(others)))).collect()
}
