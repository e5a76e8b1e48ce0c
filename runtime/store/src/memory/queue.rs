//! An execution's pieces of work, and who took them.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;

use crate::{Result, rules};

#[derive(Default)]
pub(super) struct Queue {
    waiting: VecDeque<Bytes>,
    /// By substream and the number of its claim.
    claimed: HashMap<(u64, u64), Bytes>,
}

impl Queue {
    pub(super) fn new(pieces: Vec<Bytes>) -> Self {
        Self { waiting: pieces.into(), claimed: HashMap::new() }
    }

    pub(super) fn claim(&mut self, substream: u64, nth: u64) -> Result<Option<Bytes>> {
        rules::signed("substream", substream)?;
        if let Some(piece) = self.claimed.get(&(substream, nth)) {
            return Ok(Some(piece.clone()));
        }
        if !self.waiting.is_empty() && nth > 0 && !self.claimed.contains_key(&(substream, nth - 1)) {
            return Err(rules::claim_out_of_order(substream, nth));
        }
        Ok(self.waiting.pop_front().inspect(|piece| _ = self.claimed.insert((substream, nth), piece.clone())))
    }
}
