//! Measures Anabranch beside its baselines, in one run, and prints one table.
//!
//! `cargo bench` measures, and `cargo bench -- TEXT` keeps the cases whose name has that text.
//! `cargo test --bench compare` runs each case once on little data, to see that it works.

mod cases;
mod embedded;
mod flight;
mod handlers;
mod http;
mod in_filter;
mod jobs;
mod load;
mod measure;
mod pair;
mod report;
mod server;
#[path = "../servers/stir.rs"]
mod stir;
mod tcp;

use anyhow::{Context, ensure};
use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Anabranch beside its baselines
#[derive(Parser)]
struct Options {
    /// Run only the cases whose name has this text
    filter: Option<String>,
    /// How many times each side of a case is measured
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Run each case once on little data. The figures then mean nothing
    #[arg(long)]
    quick: bool,
    /// Compare with the pyarrow server that this command starts, as benches/peers/run does
    #[arg(long, num_args = 1.., value_name = "COMMAND")]
    peer: Option<Vec<String>>,
    /// `cargo bench` passes this, and `cargo test` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let quick = options.quick || !options.bench;
    let rounds = if quick { 1 } else { options.rounds };
    let filter = options.filter.unwrap_or_default();
    let mut cases = options.peer.map_or_else(cases::all, cases::against_peer);
    cases.iter_mut().for_each(|case| case.measures.retain(|measure| measure.is_known_here()));
    cases.retain(|case| case.name.contains(&filter) && !case.measures.is_empty());
    ensure!(quick || !cases.is_empty(), "no case has {filter:?} in its name");

    println!("{}", report::header(rounds, quick));
    for mut case in cases {
        if quick {
            case.load.batches_each = 2;
        }
        for comparison in measure::compare(&case, rounds).with_context(|| case.name.clone())? {
            println!("{}", report::row(&case, &comparison));
        }
    }
    Ok(())
}
