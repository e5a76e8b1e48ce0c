//! Measures the sides of a case in turn, so that a busy machine slows all alike.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::load::Load;

/// Does a load's work once, and fails unless the result is right.
pub type Work = Box<dyn FnMut() -> Result<Observed>>;

/// What a round saw besides its duration.
#[derive(Default)]
pub struct Observed {
    /// From sending each batch to having its answer.
    pub round_trips: Vec<Duration>,
    pub memory_bytes: f64,
    pub server_cpu: Duration,
}

pub struct Case {
    pub name: String,
    pub load: Load,
    /// Each is a row of the table, for each baseline.
    pub measures: Vec<Measure>,
    pub ours: Side,
    pub baselines: Vec<Side>,
}

#[derive(Clone, Copy)]
pub enum Measure {
    /// Of the input. An echo sends as much back.
    Bandwidth,
    Rate,
    TimePerBatch,
    Time,
    P50,
    P99,
    ServerCpu,
    MemoryPerSubstream,
    PeakMemory,
}

impl Measure {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth => "GB/s",
            Self::Rate => "1000 batches/s",
            Self::TimePerBatch => "µs a batch",
            Self::Time => "ms",
            Self::P50 => "p50 latency, µs",
            Self::P99 => "p99 latency, µs",
            Self::ServerCpu => "server CPU, µs a batch",
            Self::MemoryPerSubstream => "KiB a substream",
            Self::PeakMemory => "peak MiB",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, Self::Bandwidth | Self::Rate)
    }

    /// Only Linux tells these of another process.
    pub fn is_known_here(self) -> bool {
        cfg!(target_os = "linux")
            || !matches!(self, Self::ServerCpu | Self::MemoryPerSubstream | Self::PeakMemory)
    }

    fn of(self, load: Load, seconds: f64, observed: &Observed) -> Result<f64> {
        let batches = load.batches() as f64;
        let latency = |share| {
            let micros = observed.round_trips.iter().map(|time| time.as_secs_f64() * 1e6);
            quantile(&sorted(micros), share)
        };
        Ok(match self {
            Self::Bandwidth => batches * load.batch_bytes()? as f64 / seconds / 1e9,
            Self::Rate => batches / seconds / 1e3,
            Self::TimePerBatch => seconds * 1e6 / batches,
            Self::Time => seconds * 1e3,
            Self::P50 => latency(0.5),
            Self::P99 => latency(0.99),
            Self::ServerCpu => observed.server_cpu.as_secs_f64() * 1e6 / batches,
            Self::MemoryPerSubstream => observed.memory_bytes / load.substreams as f64 / 1024.0,
            Self::PeakMemory => observed.memory_bytes / f64::from(1 << 20),
        })
    }
}

#[derive(Clone)]
pub struct Side {
    pub name: &'static str,
    /// Does what is not timed, such as starting a server.
    prepare: Rc<dyn Fn(Load) -> Result<Work>>,
}

impl Side {
    pub fn new(name: &'static str, prepare: impl Fn(Load) -> Result<Work> + 'static) -> Self {
        Self { name, prepare: Rc::new(prepare) }
    }

    /// Prepares and warms up, and returns what runs one round and gives a figure for each measure.
    fn start(&self, case: &Case) -> Result<impl FnMut() -> Result<Vec<f64>>> {
        let mut work = (self.prepare)(case.load).context(self.name)?;
        let mut round = move || -> Result<Vec<f64>> {
            let start = Instant::now();
            let observed = work().context(self.name)?;
            let seconds = start.elapsed().as_secs_f64();
            case.measures.iter().map(|measure| measure.of(case.load, seconds, &observed)).collect()
        };
        round().map(|_| round)
    }
}

/// One measure on each side, and ours divided by the baseline's, round by round.
pub struct Comparison {
    pub measure: Measure,
    pub ours: Spread,
    pub baseline_name: &'static str,
    pub baseline: Spread,
    pub ratio: Spread,
}

pub fn compare(case: &Case, rounds: u32) -> Result<Vec<Comparison>> {
    let sides = [&case.ours].into_iter().chain(&case.baselines);
    let mut sides = sides.map(|side| Ok((side.start(case)?, Vec::new()))).collect::<Result<Vec<_>>>()?;
    let count = sides.len();
    for round in 0..rounds as usize {
        // Each side goes first in its turn.
        for place in round..round + count {
            let (run, figures) = &mut sides[place % count];
            figures.push(run()?);
        }
    }
    let mut comparisons = Vec::new();
    for (at, &measure) in case.measures.iter().enumerate() {
        let figures = |side: usize| sides[side].1.iter().map(|round| round[at]);
        comparisons.extend((1..).zip(&case.baselines).map(|(side, baseline)| Comparison {
            measure,
            ours: Spread::of(figures(0)),
            baseline_name: baseline.name,
            baseline: Spread::of(figures(side)),
            ratio: Spread::of(figures(0).zip(figures(side)).map(|(ours, theirs)| ours / theirs)),
        }));
    }
    Ok(comparisons)
}

/// The median, and the quartiles around it.
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    fn of(samples: impl Iterator<Item = f64>) -> Self {
        let samples = sorted(samples);
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| quantile(&samples, share));
        Self { low, median, high }
    }
}

fn sorted(samples: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut sorted: Vec<_> = samples.collect();
    sorted.sort_by(f64::total_cmp);
    sorted
}

fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = (sorted.len() - 1) as f64 * share;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}
