//! One execution in memory. Nothing here waits, and a refusal changes nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::payload::{Payload, Spill, SpillFile};
use super::queue::Queue;
use crate::{Attempt, Begun, Definition, Error, ExecutionId, Record, Recording, Result, Slot, rules};

type Chunks = BTreeMap<u32, Arc<Payload>>;

/// A state, and the number of chunks in its spool.
type Commit = (Arc<Payload>, u32);

pub(super) struct Execution {
    id: ExecutionId,
    /// Without its call.
    record: Record,
    call: Arc<Payload>,
    lease: Duration,
    renewed: Instant,
    queue: Queue,
    substreams: BTreeMap<u64, Substream>,
    recordings: HashMap<u64, Chunks>,
    // Two files, so that the spools' disk space goes back as soon as a result is recorded.
    spool_spill: Spill,
    result_spill: Spill,
}

/// A record, and its call, which may be on disk.
pub(super) struct Loaded(Record, Arc<Payload>);

impl Loaded {
    pub(super) async fn read(mut self) -> Result<Record> {
        self.0.definition.call = self.1.read().await?;
        Ok(self.0)
    }
}

#[derive(Default)]
struct Substream {
    attempts: u64,
    /// The attempt whose commit stands, or 0.
    committed: u64,
    /// What that attempt left, until a result retires it.
    commit: Option<Commit>,
    spools: BTreeMap<u64, Chunks>,
}

impl Execution {
    pub(super) fn new(id: ExecutionId, definition: Definition, call: Arc<Payload>, lease: Duration) -> Self {
        Self {
            id,
            record: Record { definition, input_schema: None, pieces: 0, sealed: false, result: None },
            call,
            lease,
            renewed: Instant::now(),
            queue: Queue::default(),
            substreams: BTreeMap::new(),
            recordings: HashMap::new(),
            spool_spill: Spill::default(),
            result_spill: Spill::default(),
        }
    }

    pub(super) fn principal(&self) -> &str {
        &self.record.definition.principal
    }

    pub(super) fn is_live(&self, now: Instant) -> bool {
        now.duration_since(self.renewed) < self.lease
    }

    pub(super) fn renew(&mut self, now: Instant) {
        self.renewed = now;
    }

    pub(super) fn load(&self) -> Loaded {
        Loaded(self.record.clone(), self.call.clone())
    }

    pub(super) fn enqueue(&mut self, pieces: Vec<Bytes>) -> Result<()> {
        if self.record.pieces > 0 {
            return Err(rules::already_enqueued());
        }
        self.record.pieces = pieces.len() as u64;
        self.queue = Queue::new(pieces);
        Ok(())
    }

    pub(super) fn claim(&mut self, substream: u64, nth: u64) -> Result<Option<Bytes>> {
        self.queue.claim(substream, nth)
    }

    pub(super) fn begin(
        &mut self,
        substream: u64,
        turn: Option<u64>,
        input_schema: Option<Bytes>,
    ) -> Result<Begun> {
        self.check_unsealed()?;
        rules::signed("substream", substream)?;
        let slot = self.substreams.entry(substream).or_default();
        let number = turn.unwrap_or(slot.attempts + 1);
        slot.attempts = slot.attempts.max(number);
        self.record.input_schema = self.record.input_schema.take().or(input_schema);
        Ok(Begun {
            attempt: Attempt { execution: self.id, substream, number },
            input_schema: self.record.input_schema.clone(),
        })
    }

    pub(super) fn spool_file(&mut self, attempt: Attempt) -> Result<Arc<SpillFile>> {
        self.open_substream(attempt)?;
        Ok(self.spool_spill.file())
    }

    pub(super) fn put_spool_chunk(
        &mut self,
        attempt: Attempt,
        index: u32,
        chunk: Arc<Payload>,
    ) -> Result<()> {
        let slot = self.open_substream(attempt)?;
        if attempt.number > slot.committed {
            slot.spools.entry(attempt.number).or_default().insert(index, chunk);
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, attempt: Attempt, state: Arc<Payload>, spool_chunks: u32) -> Result<()> {
        let slot = self.open_substream(attempt)?;
        if attempt.number <= slot.committed {
            return Ok(());
        }
        trim(slot.spools.get_mut(&attempt.number), spool_chunks)
            .map_err(|found| rules::incomplete_spool(attempt, found, spool_chunks))?;
        slot.spools.retain(|&number, _| number >= attempt.number);
        slot.committed = attempt.number;
        slot.commit = Some((state, spool_chunks));
        Ok(())
    }

    pub(super) fn abandon(&mut self, attempt: Attempt) {
        if let Some(slot) = self.substreams.get_mut(&attempt.substream)
            && slot.committed != attempt.number
        {
            slot.spools.remove(&attempt.number);
        }
    }

    pub(super) fn slots(&self) -> Vec<Slot> {
        self.substreams
            .iter()
            .map(|(&substream, slot)| Slot {
                substream,
                attempts: slot.attempts,
                committed: slot.committed > 0,
            })
            .collect()
    }

    pub(super) fn seal(&mut self, substreams: Option<u64>) -> Result<Loaded> {
        let those = |holds: fn(&Substream) -> bool| {
            self.substreams.iter().filter(move |(_, slot)| holds(slot)).map(|(&substream, _)| substream)
        };
        match substreams {
            Some(count) => rules::check_seal(those(|slot| slot.committed > 0), count)?,
            None => rules::check_turns(those(|slot| slot.committed < slot.attempts))?,
        }
        for slot in self.substreams.values_mut() {
            slot.spools.retain(|&number, _| number == slot.committed);
        }
        self.record.sealed = true;
        Ok(self.load())
    }

    pub(super) fn states(&self, from: u64, max_bytes: usize) -> Result<Vec<(Attempt, Commit)>> {
        self.check_unretired()?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (&substream, slot) in self.substreams.range(from..) {
            let Some(commit) = &slot.commit else { continue };
            let attempt = Attempt { execution: self.id, substream, number: slot.committed };
            page.push((attempt, commit.clone()));
            bytes += commit.0.len();
            if bytes > max_bytes {
                break;
            }
        }
        Ok(page)
    }

    pub(super) fn spool_chunk(&self, attempt: Attempt, index: u32) -> Result<Arc<Payload>> {
        self.check_unretired()?;
        self.substreams
            .get(&attempt.substream)
            .filter(|slot| slot.committed == attempt.number)
            .and_then(|slot| slot.spools.get(&attempt.number)?.get(&index).cloned())
            .ok_or_else(|| rules::no_spool_chunk(attempt, index))
    }

    pub(super) fn result_file(&mut self, key: u64) -> Result<Arc<SpillFile>> {
        self.check_unretired()?;
        rules::signed("recording key", key)?;
        Ok(self.result_spill.file())
    }

    pub(super) fn put_result_chunk(&mut self, key: u64, index: u32, chunk: Arc<Payload>) -> Result<()> {
        self.check_unretired()?;
        self.recordings.entry(key).or_default().insert(index, chunk);
        Ok(())
    }

    pub(super) fn abandon_recording(&mut self, key: u64) {
        // Once a result stands, its chunks are the only ones left.
        if self.record.result.is_none() {
            self.recordings.remove(&key);
        }
    }

    pub(super) fn record(&mut self, recording: Recording) -> Result<Recording> {
        if let Some(standing) = self.record.result {
            return Ok(standing);
        }
        if !self.record.sealed {
            return Err(rules::not_sealed());
        }
        rules::signed("recording key", recording.key)?;
        trim(self.recordings.get_mut(&recording.key), recording.chunks)
            .map_err(|found| rules::incomplete_recording(recording, found))?;
        self.recordings.retain(|&key, _| key == recording.key);
        for slot in self.substreams.values_mut() {
            slot.commit = None;
            slot.spools.clear();
        }
        self.record.result = Some(recording);
        Ok(recording)
    }

    pub(super) fn result_chunk(&self, index: u32) -> Result<Arc<Payload>> {
        self.record
            .result
            .and_then(|result| self.recordings.get(&result.key)?.get(&index).cloned())
            .ok_or_else(|| rules::no_result_chunk(index))
    }

    /// The substream of an attempt that was begun, while the execution takes input.
    fn open_substream(&mut self, attempt: Attempt) -> Result<&mut Substream> {
        self.check_unsealed()?;
        let slot = self.substreams.get_mut(&attempt.substream).ok_or_else(|| rules::never_begun(attempt))?;
        rules::check_begun(attempt, slot.attempts)?;
        Ok(slot)
    }

    fn check_unsealed(&self) -> Result<()> {
        if self.record.sealed { Err(Error::Sealed) } else { Ok(()) }
    }

    fn check_unretired(&self) -> Result<()> {
        if self.record.result.is_some() { Err(Error::Retired) } else { Ok(()) }
    }
}

/// Cuts `chunks` down to the first `named`. If any of those is absent, counts the ones that are there instead.
fn trim(chunks: Option<&mut Chunks>, named: u32) -> Result<(), u64> {
    let found = chunks.as_ref().map_or(0, |chunks| chunks.range(..named).count() as u64);
    if found < u64::from(named) {
        return Err(found);
    }
    if let Some(chunks) = chunks {
        chunks.retain(|&index, _| index < named);
    }
    Ok(())
}
