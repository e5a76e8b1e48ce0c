//! What is measured, and against what.

use anyhow::Result;

use crate::flight::Start;
use crate::load::{Load, Types};
use crate::measure::Measure::{
    self, Bandwidth, MemoryPerSubstream, P50, P99, PeakMemory, Rate, ServerCpu, Time, TimePerBatch,
};
use crate::measure::{Case, Side, Work};
use crate::server::Server;
use crate::{embedded, flight, http, in_filter, jobs, pair, tcp};

const SUBSTREAMS: [usize; 4] = [1, 8, 64, 1024];
const STOCK: &str = "stock arrow-flight";
const TUNED: &str = "tuned arrow-flight";

pub fn all() -> Vec<Case> {
    let stock = echo_on(STOCK, Server::stock);
    let (both, raw) = ([stock.clone(), echo_on(TUNED, Server::tuned)], Side::new("raw TCP", tcp::echo));
    let mut cases = Vec::from(pipelined_integers(&[&both[..], &[raw]].concat()));
    for (name, types) in [("text", Types::Text), ("nested types", Types::Nested)] {
        cases.push(pipelined(name, Load { types, in_flight: 16, ..Load::new(1, 1024) }, &both));
    }
    cases.extend(
        [(1, 4096), (2048, 2048), (65_536, 128)].map(|(rows, batches)| latency(rows, batches, &stock)),
    );
    cases.extend(SUBSTREAMS[1..].iter().map(|&substreams| fan_out(substreams, &both)));
    cases.extend([with_work(), own_clients(), on_one_thread()]);
    cases.extend(memory());
    cases.extend(durability());
    cases.extend(in_process());
    cases.extend(growth());
    cases.extend(http_fetch());
    cases.push(replay());
    cases
}

/// The cases for the Flight echo server that `command` starts.
pub fn against_peer(command: Vec<String>) -> Vec<Case> {
    pipelined_integers(&[echo_on("pyarrow's server", move || Server::peer(&command))]).into()
}

fn case(name: impl ToString, load: Load, measures: &[Measure], ours: Side, baseline: Side) -> Case {
    Case { name: name.to_string(), load, measures: measures.into(), ours, baselines: vec![baseline] }
}

fn ours(prepare: impl Fn(Load) -> Result<Work> + 'static) -> Side {
    Side::new("Anabranch", prepare)
}

fn echo_on(name: &'static str, start: impl Fn() -> Result<Server> + 'static) -> Side {
    Side::new(name, move |load| flight::echo(start()?, load))
}

fn echo(name: &str, load: Load, measures: &[Measure], baselines: &[Side]) -> Case {
    let (measures, ours) = ([measures, &[ServerCpu]].concat(), echo_on("Anabranch", Server::in_memory));
    Case { name: format!("Flight echo, {name}"), load, measures, ours, baselines: baselines.into() }
}

fn pipelined_integers(baselines: &[Side]) -> [Case; 2] {
    [(2048, 16), (65_536, 4)].map(|(rows, in_flight)| {
        pipelined(&count(rows, "row"), Load { rows, in_flight, ..Load::new(1, (1 << 23) / rows) }, baselines)
    })
}

fn pipelined(data: &str, load: Load, baselines: &[Side]) -> Case {
    echo(&format!("pipelined, {data}"), load, &[Bandwidth], baselines)
}

fn latency(rows: usize, batches: usize, baseline: &Side) -> Case {
    let (name, load) = (format!("lock-step, {}", count(rows, "row")), Load { rows, ..Load::new(1, batches) });
    echo(&name, load, &[P50, P99], std::slice::from_ref(baseline))
}

fn fan_out(substreams: usize, baselines: &[Side]) -> Case {
    echo(&count(substreams, "substream"), Load::shared(substreams, 4096), &[Rate, P99], baselines)
}

fn with_work() -> Case {
    let on = |name, start: Start| Side::new(name, move |load| flight::stirred(start()?, load));
    Case {
        name: "Flight work, 64 substreams, 4 connections".into(),
        load: Load { connections: 4, ..Load::shared(64, 1024) },
        measures: vec![Rate, ServerCpu],
        ours: on("Anabranch", Server::in_memory),
        baselines: vec![on(STOCK, Server::stock), on(TUNED, Server::tuned)],
    }
}

fn own_clients() -> Case {
    let (load, stock) = (Load::shared(64, 2048), Side::new(STOCK, pair::stock));
    case("Flight echo, own clients, 64 substreams", load, &[Rate, ServerCpu], ours(pair::ours), stock)
}

fn on_one_thread() -> Case {
    let (ours, stock) =
        (echo_on("Anabranch", Server::on_one_thread), echo_on(STOCK, Server::stock_on_one_thread));
    case("One-thread echo, 64 substreams", Load::shared(64, 4096), &[Rate, ServerCpu], ours, stock)
}

fn memory() -> [Case; 2] {
    let idle = |name, start: Start| Side::new(name, move |load| Ok(flight::idle_memory(start, load)));
    let streaming = |load| Ok(flight::peak_memory(Server::in_memory, load));
    [
        case(
            "Flight echo, 1024 idle substreams",
            Load::new(1024, 1),
            &[MemoryPerSubstream],
            idle("Anabranch", Server::in_memory),
            idle(STOCK, Server::stock),
        ),
        ten_times(
            "rows, over Flight",
            Load { in_flight: 16, ..Load::new(1, 1024) },
            &[PeakMemory],
            longer,
            streaming,
        ),
    ]
}

fn durability() -> impl Iterator<Item = Case> {
    let sum = |name: String, load, fan_outs| {
        let on = |name, start: Start| Side::new(name, move |load| flight::sum(start()?, load, fan_outs));
        case(name, load, &[Time], on("SQLite", Server::on_sqlite), on("our memory store", Server::in_memory))
    };
    let streams = SUBSTREAMS.map(|substreams| {
        let fan_outs = (64 / substreams).max(1);
        let name = format!("Flight sum on SQLite, {fan_outs} × {}", count(substreams, "substream"));
        sum(name, Load::new(substreams, 50), fan_outs)
    });
    let commits = Load { rows: 1, ..Load::new(1024, 1) };
    streams.into_iter().chain([sum("Flight commit and finalize, 1024 states".into(), commits, 1)])
}

fn in_process() -> Vec<Case> {
    let per_batch = |name: &str, load, ours, baseline| {
        case(format!("Embedded {name}"), load, &[TimePerBatch], ours, baseline)
    };
    let calls = [(1, 65_536), (2048, 65_536), (65_536, 4096)].map(|(rows, batches)| {
        let (name, load) = (format!("call, {}", count(rows, "row")), Load { rows, ..Load::new(1, batches) });
        per_batch(
            &name,
            load,
            ours(embedded::running_total),
            Side::new("the handler alone", embedded::handler_alone),
        )
    });
    let sums = SUBSTREAMS.map(|substreams| {
        let (name, load) =
            (format!("sum, {}", count(substreams, "substream")), Load::shared(substreams, 32_768));
        per_batch(&name, load, ours(embedded::sum), Side::new("bare tokio tasks", embedded::bare_sum))
    });
    let load = Load::new(1, 4096);
    let cut = |name, prepare: fn(usize, Load) -> Result<Work>| {
        per_batch(
            name,
            load,
            ours(move |load| prepare(256, load)),
            Side::new("in one call", move |load| prepare(2048, load)),
        )
    };
    let features = [
        cut("slicing, 8 slices a batch", embedded::sliced),
        cut("paging, 8 pages a batch", embedded::paged),
        per_batch(
            "filter, half the rows",
            load,
            ours(embedded::filtered),
            Side::new("Arrow's kernels", embedded::bare_filter),
        ),
        per_batch(
            "IN filter, 100,000 keys",
            load,
            ours(|load| in_filter::probe(100_000, load)),
            Side::new("100 keys", |load| in_filter::probe(100, load)),
        ),
    ];
    calls.into_iter().chain(sums).chain(features).collect()
}

fn growth() -> [Case; 4] {
    let wider = |load: Load| Load { substreams: load.substreams * 10, ..load };
    [
        ten_times("rows", Load::new(1, 4096), &[Time], longer, embedded::sum),
        ten_times("substreams", Load::new(1024, 8), &[Time], wider, embedded::sum),
        ten_times("groups", Load::new(1, 256), &[Time], longer, embedded::a_group_for_each_row),
        ten_times("state", Load::new(1, 128), &[Time], longer, embedded::growing_state),
    ]
}

fn longer(load: Load) -> Load {
    Load { batches_each: load.batches_each * 10, ..load }
}

fn ten_times(
    what: &str,
    load: Load,
    measures: &[Measure],
    grow: fn(Load) -> Load,
    prepare: fn(Load) -> Result<Work>,
) -> Case {
    let (large, small) = (ours(move |load| prepare(grow(load))), Side::new("a tenth of that", prepare));
    case(format!("Ten times the {what}"), load, measures, large, small)
}

fn http_fetch() -> [Case; 2] {
    let side = |name, statuses, is_job| Side::new(name, move |load| http::fetch(statuses, is_job, load));
    let load = Load { rows: 1, ..Load::new(1, 1000) };
    [
        (
            "5% failing",
            side("Anabranch", http::one_in_twenty_failing as http::Statuses, false),
            "no failures",
        ),
        ("recorded in a job", side("Anabranch", http::never_failing, true), "no job"),
    ]
    .map(|(name, ours, baseline)| {
        case(
            format!("http_fetch, 1,000 rows, {name}"),
            load,
            &[Time],
            ours,
            side(baseline, http::never_failing, false),
        )
    })
}

fn replay() -> Case {
    let (again, plain) =
        (ours(|load| jobs::replay(true, load)), Side::new("no job", |load| jobs::replay(false, load)));
    case("Embedded call, all rows reused", Load::new(1, 64), &[TimePerBatch], again, plain)
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
