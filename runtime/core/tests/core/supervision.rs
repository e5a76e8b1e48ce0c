//! Restarts: what they restore, what they replay, and when they stop.

use std::sync::atomic::{AtomicUsize, Ordering};

use anabranch_core::arrow::array::RecordBatch;
use anabranch_core::*;
use serde::{Deserialize, Serialize, Serializer};

use crate::support::*;

#[tokio::test]
async fn a_panic_on_the_fiftieth_batch_repeats_only_that_call() {
    let hook = Hook::panicking(|call| call == 50);
    let total = run(&runtime([partials(&hook)]), Call::new("partials"), batches(0..1000, 10)).await.unwrap();
    assert_eq!(total, [499_500]);
    assert_eq!(hook.calls(), 100 + 1 + 1);
}

#[tokio::test]
async fn a_handler_that_always_fails_stops_at_its_budget_and_harms_no_other() {
    let hook = Hook::new(|_| async { Err(Error::transient("the API is down")) });
    let runtime = runtime([partials(&hook), Function::buffering("hoard", Hoard(Hook::none()))]);
    let (failing, healthy) =
        (runtime.open(Call::new("partials")).await.unwrap(), runtime.open(Call::new("hoard")).await.unwrap());
    let (failed, committed) =
        tokio::join!(commit(&failing, 3, batches(0..1000, 1)), commit(&healthy, 0, vec![batch([1])]));
    assert_eq!(failed.clone().unwrap_err().kind(), ErrorKind::Unavailable);
    assert_fails(
        failed,
        "handler_unavailable",
        "function `partials`, substream 3, in process: the API is down",
    );
    assert_eq!(hook.calls(), 4);
    committed.unwrap();
    assert_eq!(finalize(&healthy, 1).await.unwrap(), [1, 1]);
}

#[tokio::test]
async fn only_panics_and_transient_errors_restart_and_only_if_allowed() {
    let hook = Hook::new(|_| async { Err(Error::failed("no")) });
    assert_fails(
        run(&runtime([partials(&hook)]), Call::new("partials"), vec![batch([1])]).await,
        "handler_failed",
        "no",
    );
    assert_eq!(hook.calls(), 1);

    let hook = Hook::panicking(|call| call == 1);
    let runtime = runtime([partials(&hook).without_restarts()]);
    assert_fails(
        run(&runtime, Call::new("partials"), vec![batch([1])]).await,
        "handler_panicked",
        "in process: boom",
    );
}

#[tokio::test]
async fn finalize_restarts_before_its_first_row() {
    for call in [Call::new("partials"), Call::new("partials").ephemeral()] {
        let execution = runtime([partials(&Hook::panicking(|call| call == 2))]).open(call).await.unwrap();
        commit(&execution, 0, vec![batch([1, 2])]).await.unwrap();
        assert_eq!(finalize(&execution, 1).await.unwrap(), [3]);
    }
    let runtime = runtime([partials(&Hook::panicking(|call| call > 1))]);
    assert_fails(
        run(&runtime, Call::new("partials"), vec![batch([1])]).await,
        "handler_panicked",
        "in finalize",
    );
}

static SNAPSHOT_BYTES: AtomicUsize = AtomicUsize::new(0);

#[derive(Default, Deserialize)]
struct Metered(Vec<u8>);

impl Serialize for Metered {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        SNAPSHOT_BYTES.fetch_add(self.0.len(), Ordering::Relaxed);
        serializer.serialize_bytes(&self.0)
    }
}

struct Growing;

impl TableInOut for Growing {
    type Args = ();
    type State = Metered;

    async fn process(&self, _: &Context<()>, state: &mut Metered, input: RecordBatch) -> Result<Output> {
        state.0.resize(state.0.len() + 8 * input.num_rows(), 0);
        Ok(Output::empty())
    }
}

#[tokio::test]
async fn a_growing_state_costs_linear_time_up_to_its_limit() {
    let input = vec![batch(0..2048); 400];
    let growing = || [Function::table_in_out("growing", Growing)];
    commit(&runtime(growing()).open(Call::new("growing")).await.unwrap(), 0, input.clone()).await.unwrap();
    assert!(SNAPSHOT_BYTES.load(Ordering::Relaxed) < 3 * 400 * 2048 * 8);

    let runtime = limited(growing(), |limits| limits.max_state_bytes = 1 << 20);
    assert_fails(run(&runtime, Call::new("growing"), input).await, "state_too_large", "max_state_bytes");
}

/// Has a large state from its first call on, and numbers its replies from that state.
struct Numbering(Hook);

impl TableInOut for Numbering {
    type Args = ();
    type State = (i64, String);

    async fn process(
        &self,
        _: &Context<()>,
        (calls, ballast): &mut (i64, String),
        _: RecordBatch,
    ) -> Result<Output> {
        (*calls, *ballast) = (*calls + 1, "x".repeat(100_000));
        self.0.fire().await.map(|()| batch([*calls]).into())
    }
}

#[tokio::test]
async fn a_replay_crosses_sent_rows_only_if_the_function_is_deterministic() {
    let numbering = || Function::table_in_out("f", Numbering(Hook::panicking(|call| call == 4)));
    let rows =
        run(&runtime([numbering().with_deterministic_output()]), Call::new("f"), batches(0..5, 1)).await;
    assert_eq!(rows.unwrap(), [1, 2, 3, 4, 5]);
    let rows = run(&runtime([numbering()]), Call::new("f"), batches(0..5, 1)).await;
    assert_fails(rows, "handler_panicked", "not declared deterministic");
}

#[tokio::test]
async fn a_spool_has_a_limit() {
    let runtime = limited([Function::buffering("hoard", Hoard(Hook::none()))], |limits| {
        limits.max_spool_bytes = 1 << 20
    });
    assert_fails(
        run(&runtime, Call::new("hoard"), batches(0..500_000, 50_000)).await,
        "spool_too_large",
        "max_spool_bytes",
    );
}

#[tokio::test]
async fn an_error_keeps_where_it_happened_and_what_caused_it() {
    let hook = Hook::new(|_| async { Err(std::io::Error::from(std::io::ErrorKind::NotFound).into()) });
    let execution = runtime([partials(&hook)]).open(Call::new("partials")).await.unwrap();
    let error = commit(&execution, 3, vec![batch([1])]).await.unwrap_err();
    assert_eq!(
        (error.function(), error.substream(), error.phase()),
        (Some("partials"), Some(3), Some("process"))
    );
    assert_eq!(
        error.to_string(),
        "handler_failed: function `partials`, substream 3, in process: entity not found"
    );
    let source = std::error::Error::source(&error).and_then(|source| source.downcast_ref::<std::io::Error>());
    assert_eq!(source.map(std::io::Error::kind), Some(std::io::ErrorKind::NotFound));
    assert_eq!(std::panic::catch_unwind(|| error.reason().len()).ok(), Some(14));
}
