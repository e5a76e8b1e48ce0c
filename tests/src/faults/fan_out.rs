//! One execution, driven as an unruly engine would drive it, with every answer checked.
//!
//! An `Err` here is a broken promise. An error from the server that a fault explains is only counted.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anabranch::flight::{Client, Execution, Reply};
use anabranch::{Call, Error, ExecutionId, Input};
use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::future::{try_join, try_join_all};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use crate::Options;
use crate::job::Job;
use crate::ledger::Ledger;
use crate::rows::{self, SCHEMA, Shape, Source};
use crate::server::{AGGREGATE, BUFFERING, KEYED, TABLE_IN_OUT};
use crate::sky::{Sky, retry};
use crate::tally::Tally;

const EXECUTIONS_PER_JOB: u32 = 5;

pub struct FanOut<'a> {
    pub number: u32,
    function: &'static str,
    shapes: Vec<Shape>,
    id: Cell<Option<ExecutionId>>,
    ledger: RefCell<Ledger>,
    /// Some share their storm with a job.
    job: Option<Job>,
    sky: Sky<'a>,
}

/// How an attempt's input ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    End,
    HalfClose,
    Cancel,
}

impl<'a> FanOut<'a> {
    pub fn new(
        number: u32,
        mut rng: Rng,
        options: &Options,
        clients: &'a [Client],
        tally: &'a Tally,
    ) -> Self {
        let (function, sources): (_, &[_]) = match rng.u8(..6) {
            // A function in Python has no spool.
            0 | 1 | 4 if options.python.is_some() => (BUFFERING, &[Source::State]),
            0 | 1 => (BUFFERING, &[Source::State, Source::Spool]),
            2 | 3 => (TABLE_IN_OUT, &[Source::State]),
            4 => (KEYED, &[Source::Spool]),
            _ => (AGGREGATE, &[Source::State]),
        };
        let shapes: Vec<_> = (0..rng.u8(1..=5)).map(|_| Shape::random(&mut rng)).collect();
        let ledger = Ledger::new(number, sources, shapes.iter().map(|shape| shape.rows)).into();
        let job = number.is_multiple_of(EXECUTIONS_PER_JOB).then(|| Job::new(number, &mut rng));
        Self {
            number,
            function,
            shapes,
            id: Cell::new(None),
            ledger,
            job,
            sky: Sky::new(rng, options, clients, tally),
        }
    }

    pub async fn during_the_storm(&self) -> Result<()> {
        let job = try_join_all(self.job.iter().map(|job| job.during_the_storm(&self.sky)));
        try_join(self.begin(), job).await.map(drop)
    }

    pub async fn in_the_calm(&self) -> Result<()> {
        self.sky.when_calm(|| self.finish()).await?;
        try_join_all(self.job.iter().map(|job| self.sky.when_calm(|| job.finish(&self.sky)))).await.map(drop)
    }

    /// Gets as far as the faults allow.
    async fn begin(&self) -> Result<()> {
        if !retry(|| self.open()).await? {
            return Ok(());
        }
        let partitions = try_join_all(self.partitions().map(|partition| self.run_partition(partition)));
        try_join(partitions, self.finalize_too_early()).await?;
        // These keep their commits, unsealed, through the rest of the storm.
        if self.sky.one_in(5) {
            return Ok(());
        }
        self.check_status().await?;
        if self.sky.one_in(5) {
            self.sky.tally.count("fault: two finalizes at once");
            try_join(self.finalize(), self.finalize()).await?;
        }
        retry(|| self.finalize()).await.map(drop)
    }

    /// Does what is left, with one try for each step, and then finalizes for the first time or again.
    async fn finish(&self) -> Result<()> {
        if self.id.get().is_none() {
            self.open().await?;
        }
        self.check_status().await?;
        for partition in self.unacknowledged() {
            self.sky.tally.count("checked: partitions left for the calm");
            self.attempt(partition, Ending::End).await?;
        }
        ensure!(self.finalize().await?, "no recovery: finalize is refused after every partition ran");
        self.sky.outcome(self.execution().release().await)?;
        self.sky.tally.count("checked: executions");
        Ok(())
    }

    async fn open(&self) -> Result<bool> {
        let call = Call::new(self.function).group_by((self.function == AGGREGATE).then_some("id"));
        let opened = self.sky.outcome(self.sky.client().open(call).await)?;
        self.id.set(opened.as_ref().map(Execution::id));
        Ok(opened.is_some())
    }

    async fn run_partition(&self, partition: u8) -> Result<()> {
        let run = || retry(move || self.attempt(partition, Ending::End));
        let abandon =
            || self.attempt(partition, if self.sky.one_in(2) { Ending::HalfClose } else { Ending::Cancel });
        match self.sky.below(20) {
            0 => _ = (abandon().await?, run().await?),
            1 => _ = (run().await?, abandon().await?),
            2 => _ = try_join(run(), abandon()).await?,
            3 | 4 => {
                self.sky.tally.count("fault: partition run again");
                _ = (run().await?, run().await?);
            }
            5 | 6 => {
                self.sky.tally.count("fault: partition run twice at once");
                try_join(run(), run()).await?;
            }
            _ => _ = run().await?,
        }
        Ok(())
    }

    /// Says whether there is no more to do for the partition.
    async fn attempt(&self, partition: u8, ending: Ending) -> Result<bool> {
        let attempt = self.ledger.borrow_mut().start(partition, ending == Ending::End);
        let mut batches = self.shapes[usize::from(partition)].batches(attempt.first);
        if ending != Ending::End {
            self.sky.tally.count("fault: upload abandoned");
            batches.truncate(self.sky.below(batches.len() + 1));
        }
        let inputs = stream::iter(batches.clone()).map(Input::Batch);
        // An upload that is to be cancelled stays open until all of it is answered.
        let (inputs, wanted) = match ending {
            Ending::End => (inputs.chain(stream::iter([Input::End])).boxed(), usize::MAX),
            Ending::HalfClose => (inputs.boxed(), usize::MAX),
            Ending::Cancel => (inputs.chain(stream::pending()).boxed(), batches.len()),
        };
        let exchange = async {
            let replies =
                self.execution().substream(partition.into(), Some(SCHEMA.clone()), inputs.map(Ok)).await?;
            self.ledger.borrow_mut().begun(&attempt);
            replies.take(wanted).try_collect::<Vec<Reply>>().await
        };
        let replies = match exchange.await {
            Err(error) if error.reason() == "sealed" && self.ledger.borrow().may_be_sealed => {
                return Ok(true);
            }
            Err(error) if error.reason() == "input_not_ended" && ending == Ending::HalfClose => {
                return Ok(false);
            }
            other => self.sky.outcome(other)?,
        };
        let Some(replies) = replies.filter(|_| ending != Ending::Cancel) else { return Ok(false) };
        ensure!(ending == Ending::End, "wrong reply: an upload without `end` succeeded");
        ensure!(replies.last().is_some_and(|last| last.committed), "wrong reply: a clean end with no commit");
        let echoed = batches.iter().filter(|_| self.function == TABLE_IN_OUT).flat_map(rows::ids);
        let answered = replies.iter().flat_map(|reply| rows::ids(&reply.batch));
        ensure!(answered.eq(echoed), "wrong reply: partition {partition} was answered with other rows");
        self.ledger.borrow_mut().acknowledged(&attempt);
        self.sky.tally.count("checked: acknowledged commits");
        Ok(true)
    }

    async fn check_status(&self) -> Result<()> {
        let Some(status) = self.sky.outcome(self.execution().status().await)? else { return Ok(()) };
        for partition in
            self.partitions().filter(|&partition| self.ledger.borrow().is_acknowledged(partition))
        {
            let stands =
                status.substreams.iter().any(|slot| slot.id == u64::from(partition) && slot.committed);
            ensure!(stands, "lost commit: partition {partition} was acknowledged, and has not committed");
        }
        Ok(())
    }

    /// Sometimes races a finalize against the attempts.
    async fn finalize_too_early(&self) -> Result<()> {
        if self.sky.one_in(8) {
            self.sky.tally.count("fault: finalize that races the attempts");
            sleep(Duration::from_millis(self.sky.below(100) as u64)).await;
            self.finalize().await?;
        }
        Ok(())
    }

    /// Says whether it gave the whole result.
    async fn finalize(&self) -> Result<bool> {
        let all_acknowledged = self.unacknowledged().is_empty();
        self.ledger.borrow_mut().may_be_sealed = true;
        let mut found = Vec::new();
        let reading = async {
            let mut batches = self.execution().finalize(self.shapes.len() as u64).await?.into_rows();
            while let Some(batch) = batches.try_next().await? {
                found.extend(rows::found(&batch));
            }
            Ok::<_, Error>(())
        };
        let whole = match reading.await {
            Err(error) if error.reason() == "missing_substreams" => {
                ensure!(!all_acknowledged, "lost commit: every partition was acknowledged, but {error}");
                false
            }
            other => self.sky.outcome(other)?.is_some(),
        };
        self.ledger.borrow_mut().check_result(found, whole)?;
        if whole {
            self.sky.tally.count("checked: whole results");
        }
        Ok(whole)
    }

    fn partitions(&self) -> impl Iterator<Item = u8> + use<> {
        0..self.shapes.len() as u8
    }

    fn unacknowledged(&self) -> Vec<u8> {
        self.partitions().filter(|&partition| !self.ledger.borrow().is_acknowledged(partition)).collect()
    }

    /// A handle on a random connection.
    fn execution(&self) -> Execution {
        self.sky.client().execution(self.id.get().expect("it was opened"))
    }
}
