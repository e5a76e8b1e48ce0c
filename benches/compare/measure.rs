//! Measures the two sides of a case alternately, so that a busy machine slows both alike.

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
}

pub struct Case {
    pub name: String,
    pub load: Load,
    /// Each is a row of the table.
    pub measures: &'static [Measure],
    pub ours: Side,
    pub baseline: Side,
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
            Self::MemoryPerSubstream => "KiB a substream",
            Self::PeakMemory => "peak MiB",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, Self::Bandwidth | Self::Rate)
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
    pub baseline: Spread,
    pub ratio: Spread,
}

pub fn compare(case: &Case, rounds: u32) -> Result<Vec<Comparison>> {
    let (mut ours, mut baseline) = (case.ours.start(case)?, case.baseline.start(case)?);
    let mut pairs = Vec::new();
    for round in 0..rounds {
        pairs.push(if round % 2 == 0 {
            (ours()?, baseline()?)
        } else {
            let first = baseline()?;
            (ours()?, first)
        });
    }
    let comparison = |(at, &measure): (usize, _)| Comparison {
        measure,
        ours: Spread::of(pairs.iter().map(|(ours, _)| ours[at])),
        baseline: Spread::of(pairs.iter().map(|(_, baseline)| baseline[at])),
        ratio: Spread::of(pairs.iter().map(|(ours, baseline)| ours[at] / baseline[at])),
    };
    Ok(case.measures.iter().enumerate().map(comparison).collect())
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
