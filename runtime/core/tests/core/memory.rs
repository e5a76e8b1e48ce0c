//! What counts against the memory budget, and who is refused when it is gone.

use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use anabranch_core::arrow::array::RecordBatch;
use anabranch_core::*;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize, Serializer};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::support::*;

const MIB: usize = 1 << 20;

/// Its state takes as many MiB as the last number that it was sent, or so it says.
struct Claim;

impl TableInOut for Claim {
    type Args = ();
    type State = i64;

    async fn process(&self, _: &Context<()>, mib: &mut i64, input: RecordBatch) -> Result<Output> {
        *mib = column(&input, 0)[0];
        Ok(input.into())
    }

    fn state_size(&self, mib: &i64) -> usize {
        *mib as usize * MIB
    }
}

fn claims(edit: impl FnOnce(&mut Limits)) -> Runtime {
    limited([Function::table_in_out("claim", Claim)], |limits| {
        limits.memory_budget = 100 * MIB;
        edit(limits);
    })
}

struct Claimant(mpsc::Sender<Input>, Replies);

impl Claimant {
    async fn of(runtime: &Runtime, principal: &str, mib: i64) -> Result<Self> {
        Self::join(&runtime.open(Call::new("claim").principal(principal)).await?, 0, mib).await
    }

    async fn join(execution: &Execution, id: u64, mib: i64) -> Result<Self> {
        let (sender, inputs) = mailbox();
        let mut claimant = Self(sender, execution.substream(id, Some(schema()), inputs).await?);
        claimant.claim(mib).await.map(|()| claimant)
    }

    async fn claim(&mut self, mib: i64) -> Result<()> {
        // One that was stopped has no mailbox any more, and its replies say why.
        let _ = self.0.send(Input::Batch(batch([mib]))).await;
        self.1.try_next().await.map(|reply| assert_eq!(column(&reply.unwrap().batch, 0), [mib]))
    }
}

#[tokio::test]
async fn the_principal_that_holds_the_most_is_refused_and_not_the_one_who_asks() {
    let runtime = claims(|_| {});
    let mut large = Claimant::of(&runtime, "ada", 30).await.unwrap();
    let mut small = Claimant::of(&runtime, "ada", 29).await.unwrap();
    // No call of Ada's is as large as Bob's, but she holds more.
    let mut bob = Claimant::of(&runtime, "bob", 45).await.unwrap();
    assert_fails(large.claim(0).await, "memory_exhausted", "this call held the most memory");
    small.claim(29).await.unwrap();
    assert_fails(bob.claim(80).await, "memory_exhausted", "no room for a growing state within memory_budget");
    small.claim(90).await.unwrap();
    drop((large, small, bob));
    assert_idle(&runtime).await;
}

#[tokio::test]
async fn of_one_principal_the_call_that_holds_the_most_is_refused() {
    let runtime = claims(|_| {});
    let fan_out = runtime.open(Call::new("claim")).await.unwrap();
    let mut first = Claimant::join(&fan_out, 0, 26).await.unwrap();
    let mut second = Claimant::join(&fan_out, 1, 25).await.unwrap();
    let mut single = Claimant::of(&runtime, "", 40).await.unwrap();
    let _newcomer = Claimant::of(&runtime, "", 10).await.unwrap();
    assert_fails(first.claim(0).await, "memory_exhausted", "held the most");
    second.claim(25).await.unwrap();
    single.claim(40).await.unwrap();
    // The substream can be run again.
    Claimant::join(&fan_out, 0, 1).await.unwrap();
}

#[tokio::test]
async fn a_principal_has_only_its_share() {
    let runtime = claims(|limits| limits.memory_budget_per_principal = Some(20 * MIB));
    let _ada = Claimant::of(&runtime, "ada", 9).await.unwrap();
    let mut bob = Claimant::of(&runtime, "bob", 19).await.unwrap();
    for mib in [12, 21] {
        assert_fails(
            Claimant::of(&runtime, "ada", mib).await.map(drop),
            "memory_exhausted",
            "memory_budget_per_principal = 20971520",
        );
    }
    bob.claim(19).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn replies_that_nobody_reads_are_freed_for_a_call_that_needs_the_memory() {
    let functions =
        [Function::table_in_out("claim", Claim), Function::table_in_out("echo", Echo(Hook::none()))];
    let runtime = limited(functions, |limits| limits.memory_budget = 20 * MIB);
    let endless = stream::repeat(batch(0..1_000_000)).map(Ok);
    let unread = runtime.call(Call::new("echo"), schema(), endless).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert!((15 * MIB..16 * MIB).contains(&runtime.activity().memory_bytes));
    let _other = Claimant::of(&runtime, "", 5).await.unwrap();
    eventually("the memory came back", || runtime.activity().memory_bytes < 6 * MIB).await;
    assert_fails(unread.concat().await, "memory_exhausted", "held the most");
}

#[tokio::test]
async fn a_state_that_grows_past_the_budget_fails() {
    let runtime =
        limited([Function::buffering("hoard", Hoard(Hook::none()))], |limits| limits.memory_budget = MIB);
    let outcome = run(&runtime, Call::new("hoard"), batches(0..1_000_000, 1000)).await;
    assert_fails(outcome, "memory_exhausted", "a growing state");
    assert_idle(&runtime).await;
}

/// Each row adds 100 kB to a state that notes which threads write it down.
struct Swell(Arc<Mutex<Vec<(usize, ThreadId)>>>, Hook);

#[derive(Default, Deserialize)]
struct Swollen(String, #[serde(skip)] Arc<Mutex<Vec<(usize, ThreadId)>>>);

impl Serialize for Swollen {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.1.lock().unwrap().push((self.0.len(), thread::current().id()));
        self.0.serialize(serializer)
    }
}

impl TableInOut for Swell {
    type Args = ();
    type State = Swollen;

    async fn process(&self, _: &Context<()>, state: &mut Swollen, input: RecordBatch) -> Result<Output> {
        state.0.push_str(&"x".repeat(100_000 * input.num_rows()));
        state.1 = self.0.clone();
        self.1.fire().await.map(|()| Output::empty())
    }
}

#[tokio::test]
async fn a_state_that_outgrows_its_input_is_seen_in_time_and_written_off_the_async_threads() {
    let (written, hook) = (Arc::default(), Hook::none());
    let swell = Function::table_in_out("swell", Swell(Arc::clone(&written), hook.clone()));
    let runtime = limited([swell], |limits| limits.max_state_bytes = 10_000_000);
    let outcome = run(&runtime, Call::new("swell"), batches(0..1000, 1)).await;
    assert_fails(outcome, "state_too_large", "max_state_bytes");
    assert!((100..=102).contains(&hook.calls()), "{}", hook.calls());
    let written = written.lock().unwrap();
    let large: Vec<_> = written.iter().filter(|(bytes, _)| *bytes > 500_000).collect();
    assert!((2..10).contains(&large.len()) && large.iter().all(|(_, id)| *id != thread::current().id()));
}

struct Download;

impl TableInOut for Download {
    type Args = ();
    type State = ();

    async fn process(&self, cx: &Context<()>, (): &mut (), input: RecordBatch) -> Result<Output> {
        let mut body = cx.reserve(0)?;
        column(&input, 0).into_iter().try_for_each(|mib| body.resize(mib as usize * MIB))?;
        Ok(input.into())
    }
}

#[tokio::test]
async fn a_handler_reserves_what_it_takes_beside_its_state() {
    let runtime =
        limited([Function::table_in_out("download", Download)], |limits| limits.memory_budget = 10 * MIB);
    let download = async |sizes: [i64; 2]| run(&runtime, Call::new("download"), vec![batch(sizes); 3]).await;
    download([9, 1]).await.unwrap();
    assert_fails(download([1, 11]).await, "memory_exhausted", "the handler's memory");
    assert_fails(download([1, i64::MAX >> 20]).await, "memory_exhausted", "the handler's memory");
    assert_idle(&runtime).await;
}

#[tokio::test]
async fn all_spools_together_have_a_limit_and_a_release_makes_room() {
    let hoard = Function::buffering("hoard", Hoard(Hook::none()));
    let runtime = limited([hoard], |limits| limits.disk_budget = Some(4 * MIB as u64));
    let open = async || runtime.open(Call::new("hoard")).await.unwrap();
    let (first, second, input) = (open().await, open().await, batches(0..300_000, 10_000));
    commit(&first, 0, input.clone()).await.unwrap();
    assert_fails(commit(&second, 0, input.clone()).await, "disk_exhausted", "disk_budget = 4194304");
    first.release().await.unwrap();
    commit(&second, 0, input).await.unwrap();
    // A recorded result counts too.
    assert_fails(finalize(&second, 1).await, "disk_exhausted", "disk_budget");
}
