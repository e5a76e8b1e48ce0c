//! Where the outcome of each row of a batch comes from. The job is asked for a window of rows at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use ahash::RandomState;
use anabranch_store::Key;
use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use hashbrown::hash_map::Entry;
use hashbrown::{HashMap, HashSet};

use super::calls::Slice;
use super::outcome::Outcome;
use crate::batch::{OUTPUT_ALLOWANCE, assemble};
use crate::handler::{ByRow, nullable};
use crate::job::{OpenJob, Page};
use crate::supervisor::Supervisor;
use crate::tally::Tally;
use crate::{Error, OnError, Reservation, Result};

const WINDOW: usize = 8192;

pub(super) enum Origin {
    /// The job has its whole answer.
    Recorded(Page),
    /// It cannot be converted to the parameters' types.
    Refused(Error),
    /// An earlier row of the plan has the same values.
    Equal,
    Called,
}

/// A row that the handler is to answer.
struct Wanted {
    row: u32,
    key: Key,
    /// Whether the job has some of its pages.
    is_begun: bool,
}

/// The rows of the plan that have one key.
#[derive(Default)]
struct Equals {
    count: usize,
    /// That of the first, unless it has several pages.
    outcome: Option<Outcome>,
}

pub(super) struct Plan {
    input: RecordBatch,
    /// The number of its first row in the substream.
    first_row: u64,
    refused: VecDeque<(usize, Error)>,
    job: Option<Arc<OpenJob>>,
    tally: Arc<Tally>,
    /// The first row whose outcome has not been taken, and whether a page of it has.
    next_row: usize,
    has_pages: bool,
    /// Of the rows from there on. Without a job, keys mean nothing.
    origins: VecDeque<(Origin, Key)>,
    /// Those that no slice has yet.
    wanted: VecDeque<Wanted>,
    equals: HashMap<Key, Equals, RandomState>,
    window: usize,
    /// The rows that were taken without a call since the last count, and those of them that did not fail.
    uncalled: usize,
    reused: usize,
    /// The weight of the outcomes that are kept here.
    held: usize,
    memory: Reservation,
}

impl Plan {
    pub(super) fn new(supervisor: &Supervisor, offered: RecordBatch, first_row: u64) -> Result<Self> {
        let (invocation, intake) = (&supervisor.invocation, &supervisor.binding.intake);
        let (input, refused) = match supervisor.admit(offered.clone(), first_row) {
            Err(error) if error.row().is_some() && invocation.call.request.on_error != OnError::Fail => {
                let refused = VecDeque::from_iter(intake.refused_rows(&offered));
                let mut kept = Vec::from_iter((0..offered.num_rows() as u32).map(Some));
                refused.iter().for_each(|(row, _)| kept[*row] = None);
                (intake.admit(pick(&offered, &kept.into())?)?, refused)
            }
            admitted => (admitted?, VecDeque::new()),
        };
        let (job, tally, memory) =
            (invocation.job.clone(), supervisor.tally.clone(), supervisor.account.hold("a job's answers", 0));
        let (next_row, has_pages, origins, wanted, equals, uncalled, reused, held) = Default::default();
        let window = WINDOW;
        Ok(Self {
            input,
            first_row,
            refused,
            job,
            tally,
            next_row,
            has_pages,
            origins,
            wanted,
            equals,
            window,
            uncalled,
            reused,
            held,
            memory,
        })
    }

    pub(super) fn rows(&self) -> usize {
        self.input.num_rows()
    }

    pub(super) fn next_row(&self) -> usize {
        self.next_row
    }

    pub(super) fn is_done(&self) -> bool {
        self.next_row == self.rows()
    }

    /// That of the next row, if the plan goes that far.
    pub(super) fn origin(&self) -> Option<&Origin> {
        self.origins.front().map(|(origin, _)| origin)
    }

    /// A window is asked for before the last is read, so that the workers do not run dry between them.
    pub(super) fn should_look_ahead(&self) -> bool {
        let is_light = self.origins.len() <= WINDOW && self.held < OUTPUT_ALLOWANCE;
        self.next_row + self.origins.len() < self.rows() && self.wanted.is_empty() && is_light
    }

    pub(super) async fn look_ahead(&mut self, by_row: &ByRow) -> Result<()> {
        let start = self.next_row + self.origins.len();
        let rows = start..self.rows().min(start + self.window.max(by_row.rows_per_call()));
        let (keys, found) = match by_row.keys.as_ref().zip(self.job.clone()) {
            Some((keys, job)) => {
                let (keys, mut new) =
                    (keys.of_rows(&self.input, rows.clone()), HashSet::with_hasher(RandomState::new()));
                let asked = rows.clone().zip(&keys).filter(|(row, key)| {
                    !self.is_refused(*row) && !self.equals.contains_key(*key) && new.insert(**key)
                });
                let asked = asked.map(|(_, key)| *key).collect();
                let found = job.look_up(asked, OUTPUT_ALLOWANCE).await?;
                (keys, found)
            }
            None => (vec![Key::default(); rows.len()], vec![None; rows.len()]),
        };
        let mut found = found.into_iter();
        for (row, key) in rows.zip(keys) {
            let origin = if let Some((_, error)) = self.refused.pop_front_if(|(refused, _)| *refused == row) {
                Origin::Refused(error)
            } else if let Some(equals) = self.equals.get_mut(&key) {
                equals.count += 1;
                Origin::Equal
            } else {
                let Some(page) = found.next() else { break };
                self.first_of_its_key(row, key, page)
            };
            self.origins.push_back((origin, key));
        }
        // Large answers end a window early, and its other keys would be made again and again.
        self.window = (2 * (self.next_row + self.origins.len() - start)).min(WINDOW);
        self.memory.resize(self.held)
    }

    fn is_refused(&self, row: usize) -> bool {
        self.refused.binary_search_by_key(&row, |(refused, _)| *refused).is_ok()
    }

    fn first_of_its_key(&mut self, row: usize, key: Key, page: Option<Page>) -> Origin {
        if self.job.is_some() {
            self.equals.insert(key, Equals { count: 1, outcome: None });
        }
        match page {
            Some(page) if page.is_last() => {
                self.held += page.0.len();
                Origin::Recorded(page)
            }
            page => {
                self.wanted.push_back(Wanted { row: row as u32, key, is_begun: page.is_some() });
                Origin::Called
            }
        }
    }

    /// Up to `most` rows for the handler. One that is begun goes alone, to go on from its last page.
    pub(super) fn next_slice(&mut self, most: usize) -> Result<Option<Slice>> {
        let fresh = self.wanted.iter().take(most).take_while(|wanted| !wanted.is_begun).count();
        let wanted = Vec::from_iter(self.wanted.drain(..fresh.max(1).min(self.wanted.len())));
        (!wanted.is_empty()).then(|| self.slice(&wanted)).transpose()
    }

    /// Makes the next row one that a slice of its own reads from the job.
    pub(super) fn call_next_row(&mut self) -> Result<Slice> {
        let (_, key) = self.origins[0];
        self.origins[0].0 = Origin::Called;
        self.slice(&[Wanted { row: self.next_row as u32, key, is_begun: true }])
    }

    fn slice(&self, wanted: &[Wanted]) -> Result<Slice> {
        let (first, last) = (wanted[0].row as usize, wanted[wanted.len() - 1].row as usize);
        let input = match last - first + 1 == wanted.len() {
            true => self.input.slice(first, wanted.len()),
            false => pick(&self.input, &wanted.iter().map(|wanted| wanted.row).collect())?,
        };
        let rows = wanted.iter().map(|wanted| (self.first_row + u64::from(wanted.row), wanted.key)).collect();
        Ok(Slice { input, rows, is_begun: wanted[0].is_begun })
    }

    /// The outcome of a next row that is recorded or refused.
    pub(super) fn take_known(&mut self) -> Result<Outcome> {
        let outcome = match self.origins.pop_front() {
            Some((Origin::Recorded(page), key)) => {
                self.held -= page.0.len();
                let outcome = Outcome::given(page);
                self.share(key, Some(&outcome));
                outcome
            }
            Some((Origin::Refused(error), _)) => Outcome::failed(error),
            _ => return Err(Error::failed("a row's outcome is not known")),
        };
        self.pass_uncalled(outcome)
    }

    /// The outcome of a next row that is equal to an earlier one, unless that had several pages.
    pub(super) fn take_equal(&mut self) -> Result<Option<Outcome>> {
        let (_, key) = self.origins[0];
        let Some(outcome) = self.equals.get(&key).and_then(|equals| equals.outcome.clone()) else {
            return Ok(None);
        };
        self.origins.pop_front();
        self.share(key, None);
        self.pass_uncalled(outcome).map(Some)
    }

    /// Notes what a slice gave for the next row.
    pub(super) fn take_called(&mut self, outcome: &Outcome) {
        let had_pages = std::mem::replace(&mut self.has_pages, outcome.has_more());
        if !outcome.has_more()
            && let Some((_, key)) = self.origins.pop_front()
        {
            self.share(key, Some(outcome).filter(|_| !had_pages));
            self.next_row += 1;
        }
    }

    /// Notes that a row of this key is done, and keeps its outcome if others wait for one.
    fn share(&mut self, key: Key, outcome: Option<&Outcome>) {
        let Entry::Occupied(mut entry) = self.equals.entry(key) else { return };
        let equals = entry.get_mut();
        equals.count -= 1;
        if equals.count == 0 {
            self.held -= entry.remove().outcome.as_ref().map_or(0, Outcome::weight);
        } else if let Some(outcome) = outcome.filter(|_| equals.outcome.is_none()) {
            self.held += equals.outcome.insert(outcome.clone()).weight();
        }
    }

    fn pass_uncalled(&mut self, outcome: Outcome) -> Result<Outcome> {
        (self.next_row, self.uncalled) = (self.next_row + 1, self.uncalled + 1);
        match &outcome.failure {
            Some(failure) => self.tally.failed(failure.message())?,
            None => self.reused += 1,
        }
        Ok(outcome)
    }

    /// Tells the tally of the rows that no slice counts, and the budget of what is kept.
    pub(super) fn count(&mut self) -> Result<()> {
        self.tally.answered(std::mem::take(&mut self.uncalled));
        self.tally.reused(std::mem::take(&mut self.reused));
        self.memory.resize(self.held)
    }
}

/// These rows, with NULLs for a row that is NULL.
fn pick(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| take(column, rows, None)).collect::<Result<_, _>>()?;
    Ok(assemble(&nullable(batch.schema_ref()), columns, rows.len())?)
}
