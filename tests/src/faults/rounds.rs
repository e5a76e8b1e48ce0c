//! A run is a series of rounds. Each has a storm, in which faults happen, and then a calm, in which the same
//! server processes must finish every execution of the round.

use std::iter::repeat_n;
use std::ops::Range;
use std::time::Duration;

use anabranch::flight::Client;
use anyhow::{Context, Result, anyhow};
use fastrand::Rng;
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::Options;
use crate::database::{BackEnd, Database};
use crate::fan_out::FanOut;
use crate::replica::Replica;
use crate::tally::Tally;

const EXECUTIONS_PER_ROUND: u32 = 250;
const EXECUTIONS_PER_FULL_DISK: u32 = 80;
const CONNECTIONS_PER_REPLICA: usize = 4;
/// An execution takes under a second, so one that takes this long hangs.
const PATIENCE: Duration = Duration::from_secs(120);

/// A fault that strikes a whole replica or the database, as the execution of this number starts.
struct Strike {
    at: u32,
    replica: usize,
    blow: Blow,
}

#[derive(Clone, Copy)]
enum Blow {
    Kill,
    FullDisk,
    RestartDatabase,
    FailOver,
}

/// Stops after the first round that breaks a promise.
pub async fn run(options: &Options, tally: &Tally) -> Result<()> {
    let mut rng = Rng::with_seed(options.seed);
    let mut database = Database::start(options.store, rng.fork()).await?;
    if options.failovers > 0 {
        database.add_standby().await?;
    }
    let (mut replicas, mut clients) = (Vec::new(), Vec::new());
    for _ in 0..options.replicas.get() {
        let replica = Replica::start(&database.location, options, rng.fork(), tally.clone()).await?;
        for _ in 0..CONNECTIONS_PER_REPLICA {
            clients.push(Client::connect(replica.url()).await?);
        }
        replicas.push(replica);
    }
    let strikes = schedule(options, &mut rng);
    for first in (0..options.executions).step_by(EXECUTIONS_PER_ROUND as usize) {
        let numbers = first..options.executions.min(first.saturating_add(EXECUTIONS_PER_ROUND));
        let fan_outs: Vec<_> =
            numbers.clone().map(|number| FanOut::new(number, rng.fork(), options, &clients, tally)).collect();
        let started = watch::Sender::new(first);

        set_stormy(&mut replicas, true).await?;
        let workload = drive(&fan_outs, options, tally, async |fan_out| {
            started.send_replace(fan_out.number);
            fan_out.during_the_storm().await
        });
        let striking = strike(&mut replicas, &mut database, &strikes, numbers, started.subscribe(), tally);
        tokio::try_join!(workload.map(Ok), striking)?;

        set_stormy(&mut replicas, false).await?;
        for client in &clients {
            reconnect(client).await?;
        }
        drive(&fan_outs, options, tally, async |fan_out| fan_out.in_the_calm().await).await;
        if !tally.is_clean() {
            break;
        }
    }
    Ok(())
}

fn schedule(options: &Options, rng: &mut Rng) -> Vec<Strike> {
    let kills = (0..options.kills).map(|_| Blow::Kill);
    let on_the_store = match options.store {
        BackEnd::Sqlite => {
            repeat_n(Blow::FullDisk, options.executions.div_ceil(EXECUTIONS_PER_FULL_DISK) as usize)
        }
        BackEnd::Postgres => repeat_n(Blow::RestartDatabase, options.restarts as usize),
    };
    let failovers = repeat_n(Blow::FailOver, options.failovers as usize);
    let aim = |blow| Strike {
        at: rng.u32(..options.executions),
        replica: rng.usize(..options.replicas.get()),
        blow,
    };
    let mut strikes: Vec<_> = kills.chain(on_the_store).chain(failovers).map(aim).collect();
    strikes.sort_by_key(|strike| strike.at);
    strikes
}

async fn strike(
    replicas: &mut [Replica],
    database: &mut Database,
    strikes: &[Strike],
    round: Range<u32>,
    mut started: watch::Receiver<u32>,
    tally: &Tally,
) -> Result<()> {
    for &Strike { at, replica, blow } in strikes.iter().filter(|strike| round.contains(&strike.at)) {
        started.wait_for(|&number| number >= at).await?;
        match blow {
            Blow::Kill => replicas[replica].kill_and_restart().await?,
            Blow::FullDisk => replicas[replica].fill_disk().await?,
            Blow::RestartDatabase => database.restart(tally).await?,
            Blow::FailOver => database.fail_over(tally).await?,
        }
    }
    Ok(())
}

async fn drive(
    fan_outs: &[FanOut<'_>],
    options: &Options,
    tally: &Tally,
    step: impl AsyncFn(&FanOut<'_>) -> Result<()>,
) {
    let checked = async |fan_out: &FanOut<'_>| {
        let outcome = timeout(PATIENCE, step(fan_out)).await;
        if let Err(violation) = outcome.unwrap_or_else(|_| Err(anyhow!("hang: no end after {PATIENCE:?}"))) {
            tally.violation(format_args!("execution {}: {violation}", fan_out.number));
        }
    };
    stream::iter(fan_outs).for_each_concurrent(options.concurrency.get(), checked).await;
}

async fn set_stormy(replicas: &mut [Replica], stormy: bool) -> Result<()> {
    for replica in replicas {
        replica.set_stormy(stormy).await?;
    }
    Ok(())
}

/// A client may need one failed call to notice that the storm took its connection.
async fn reconnect(client: &Client) -> Result<()> {
    if client.functions().await.is_err() {
        client.functions().await.context("a client does not reconnect")?;
    }
    Ok(())
}
