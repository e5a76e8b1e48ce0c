//! What the runtime reports through the [`metrics`] facade. Without a recorder it costs next to nothing.

use std::time::Duration;

use metrics::{Counter, Histogram, counter, histogram};

use crate::Error;

/// One function's meters. They are looked up once, so the recorder must be there before the runtime is built.
pub(crate) struct Meters {
    function: String,
    calls: Counter,
    call_seconds: Histogram,
    pub(crate) queue_wait_seconds: Histogram,
    pub(crate) restarts: Counter,
    pub(crate) retries: Counter,
    pub(crate) failed_rows: Counter,
    pub(crate) reused_rows: Counter,
    pub(crate) input: Flow,
    pub(crate) output: Flow,
}

pub(crate) struct Flow {
    rows: Counter,
    bytes: Counter,
}

impl Meters {
    pub(crate) fn new(name: &str) -> Self {
        let function = [("function", name.to_owned())];
        let flow = |direction: &str| {
            let labels = [("function", name.to_owned()), ("direction", direction.to_owned())];
            Flow {
                rows: counter!("anabranch_rows_total", &labels),
                bytes: counter!("anabranch_bytes_total", &labels),
            }
        };
        Self {
            function: name.to_owned(),
            calls: counter!("anabranch_calls_total", &function),
            call_seconds: histogram!("anabranch_call_seconds", &function),
            queue_wait_seconds: histogram!("anabranch_queue_wait_seconds", &function),
            restarts: counter!("anabranch_restarts_total", &function),
            retries: counter!("anabranch_retries_total", &function),
            failed_rows: counter!("anabranch_failed_rows_total", &function),
            reused_rows: counter!("anabranch_reused_rows_total", &function),
            input: flow("in"),
            output: flow("out"),
        }
    }

    pub(crate) fn called(&self, took: Duration) {
        self.calls.increment(1);
        self.call_seconds.record(took);
    }

    /// Labelled by kind, because a handler can invent any number of reasons.
    pub(crate) fn failed(&self, error: &Error) {
        counter!("anabranch_failures_total", "function" => self.function.clone(), "kind" => format!("{:?}", error.kind())).increment(1);
    }
}

impl Flow {
    pub(crate) fn count(&self, batch: &arrow::array::RecordBatch) {
        self.rows.increment(batch.num_rows() as u64);
        self.bytes.increment(crate::batch::data_bytes(batch) as u64);
    }
}
