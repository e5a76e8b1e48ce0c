//! Functions that give back at finalize every id they were sent, and fail after they have changed their state.
//! Two more draw numbers for jobs.

use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Arc;

use anabranch::arrow::array::{ArrayRef, BinaryArray, RecordBatch, UInt64Array};
use anabranch::arrow::datatypes::{DataType, Field, Schema};
use anabranch::{
    Aggregate, Args, Batches, Bind, Buffering, Column, Context, Error, Function, Groups, Keyed, Output,
    Result, RowTransform, Spool, Stability, States, TableInOut,
};
use futures::{Stream, StreamExt, TryStreamExt};

use super::Weather;
use crate::rows;

/// Keeps each row in both its state and its spool.
pub const BUFFERING: &str = "keep";
/// Echoes each row, and keeps it in its state.
pub const TABLE_IN_OUT: &str = "echo_and_keep";
/// Gives each row back, through a sort.
pub const KEYED: &str = "keep_by_key";
/// Makes a group of each id.
pub const AGGREGATE: &str = "keep_as_groups";

/// Gives the id, the page 0 and a random number, in one integer.
pub const SCALAR: &str = "draw";
/// The same for each of an id's pages.
pub const PAGED: &str = "draw_pages";
/// Those two refuse the ids that this divides.
pub const BAD_ROWS: u64 = 13;

pub fn pages_of(id: u64) -> u64 {
    id % 4 + 1
}

/// With 9 bytes for each, this many ids make a state that is no longer snapshotted after every call.
const LARGE_STATE: usize = (16 << 10) / 9 + 1;
const ODDS: u32 = 30;

pub(super) fn all(weather: &Arc<Weather>) -> [Function; 6] {
    let (keep, drawer) = (Keep(weather.clone()), Keep(weather.clone()));
    [
        Function::from_fn(SCALAR, ["id"], move |id: u64| drawer.draw(id, 0))
            .with_stability(Stability::Volatile),
        Function::row_transform(PAGED, keep.clone()),
        Function::buffering(BUFFERING, keep.clone()),
        Function::keyed(KEYED, keep.clone()),
        Function::aggregate(AGGREGATE, keep.clone()),
        Function::table_in_out(TABLE_IN_OUT, keep).with_deterministic_output(),
    ]
}

#[derive(Clone)]
struct Keep(Arc<Weather>);

impl Keep {
    fn keep(&self, ids: &mut Vec<u64>, input: &RecordBatch) -> Result<()> {
        let is_large = ids.len() >= LARGE_STATE;
        ids.extend_from_slice(rows::ids(input));
        self.stumble(if is_large { "panic in process, with a state past 16 KiB" } else { "panic in process" })
    }

    fn draw(&self, id: u64, page: u64) -> Result<u64> {
        if id.is_multiple_of(BAD_ROWS) {
            return Err(Error::invalid("a bad row"));
        }
        if fastrand::u8(..4) == 0 {
            self.stumble("panic under a job")?;
        }
        // Not from the weather's seed, which another process may share.
        Ok((id << 8 | page) << 32 | u64::from(fastrand::u32(..)))
    }

    fn stumble(&self, panic: &'static str) -> Result<()> {
        if self.0.brings(panic, ODDS) {
            // This skips the panic hook, which is there for the panics that nobody planned.
            resume_unwind(Box::new(panic));
        }
        match self.0.brings("transient handler error", 3 * ODDS) {
            true => Err(Error::transient("injected")),
            false => Ok(()),
        }
    }

    /// Each run gives another order, so that a result that was made twice shows.
    fn shuffled(&self, states: States<Vec<u64>>) -> impl Stream<Item = Result<RecordBatch>> + use<> {
        let mut rng = self.0.rng.lock().fork();
        states.map_ok(move |mut ids| {
            rng.shuffle(&mut ids);
            rows::batch(&ids, None)
        })
    }

    fn unsteadily(&self, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Batches {
        let this = self.clone();
        Batches::new(batches.map(move |batch| this.stumble("panic in finalize").and(batch)))
    }
}

impl Buffering for Keep {
    type Args = ();
    type State = Vec<u64>;

    async fn process(
        &self,
        _: &Context<()>,
        ids: &mut Vec<u64>,
        spool: &mut Spool,
        input: RecordBatch,
    ) -> Result<()> {
        spool.append(input.clone());
        self.keep(ids, &input)
    }

    async fn finalize(&self, _: &Context<()>, states: States<Vec<u64>>) -> Result<Batches> {
        Ok(self.unsteadily(states.spool().chain(self.shuffled(states))))
    }
}

impl TableInOut for Keep {
    type Args = ();
    type State = Vec<u64>;

    async fn process(&self, _: &Context<()>, ids: &mut Vec<u64>, input: RecordBatch) -> Result<Output> {
        self.keep(ids, &input).map(|()| Output::new(input))
    }

    async fn finalize(&self, _: &Context<()>, states: States<Vec<u64>>) -> Result<Batches> {
        Ok(self.unsteadily(self.shuffled(states)))
    }
}

impl Keyed for Keep {
    type Args = ();

    fn key(&self, (): &()) -> Vec<String> {
        vec!["id".into()]
    }

    async fn process(&self, _: &Context<()>, rows: RecordBatch, _: &[Range<usize>]) -> Result<RecordBatch> {
        self.stumble("panic in finalize").map(|()| rows)
    }
}

#[derive(Args)]
pub(super) struct Ids {
    id: Column<u64>,
}

/// Under a job, each call has one row.
impl RowTransform for Keep {
    type Args = Ids;
    /// The id, and its next page.
    type Cursor = (u64, u64);

    async fn bind(&self, _: &mut Bind<Ids>) -> Result<Schema> {
        Ok(Schema::new(vec![Field::new("drawn", DataType::UInt64, true)]))
    }

    async fn process(
        &self,
        cx: &Context<Ids>,
        cursor: &mut (u64, u64),
        input: RecordBatch,
    ) -> Result<Output> {
        *cursor = (cx.args().id.of(&input).value(0), 0);
        RowTransform::resume(self, cx, cursor).await
    }

    async fn resume(&self, cx: &Context<Ids>, (id, page): &mut (u64, u64)) -> Result<Output> {
        *page += 1;
        let batch = cx.batch([Arc::new(UInt64Array::from(vec![self.draw(*id, *page - 1)?])) as _])?;
        Ok(Output::new(batch).with_parent_rows(vec![0]).with_more(*page < pages_of(*id)))
    }
}

#[derive(Args)]
pub(super) struct Padding {
    _padding: Column<Vec<u8>>,
}

impl Aggregate for Keep {
    type Args = Padding;
    /// How many rows had the id.
    type State = u32;
    type Returns = Vec<u8>;

    fn update(&self, _: &Context<Padding>, groups: &mut Groups<u32>, input: &RecordBatch) -> Result<()> {
        (0..input.num_rows()).for_each(|row| *groups.state(row) += 1);
        self.stumble("panic in process")
    }

    fn merge(&self, _: &Context<Padding>, rows: &mut u32, other: &u32) -> Result<()> {
        *rows += other;
        Ok(())
    }

    /// An id that came once looks like a row from a state, and any other like one that does not belong.
    fn finish(&self, _: &Context<Padding>, states: &[Option<&u32>]) -> Result<ArrayRef> {
        self.stumble("panic in finalize")?;
        Ok(Arc::new(states.iter().map(|rows| (*rows != Some(&1)).then_some(b"")).collect::<BinaryArray>()))
    }

    /// Far more than it is, so that under a small budget a few thousand groups spill several times.
    fn state_size(&self, _: &u32) -> usize {
        2048
    }
}
