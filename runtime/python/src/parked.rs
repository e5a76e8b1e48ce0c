//! Generators whose handlers have gone. Over HTTP each request has a new handler, which comes back with the snapshot.

use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::worker::Lodged;

/// After this long, or behind this many, a generator is closed. It then runs again from its start, if it is wanted.
const PARKING_TIME: Duration = Duration::from_secs(60);
const MOST_PARKED: usize = 1024;

/// By the hashes of their snapshots, oldest first.
#[derive(Default)]
pub(crate) struct Parked(Mutex<LinkedHashMap<[u8; 32], (Instant, Lodged)>>);

impl Parked {
    pub(crate) fn put(&self, snapshot: &[u8], cursor: Lodged) {
        let (key, mut parked) = (Sha256::digest(snapshot).into(), self.0.lock());
        parked.insert(key, (Instant::now(), cursor));
        if parked.len() > MOST_PARKED {
            parked.pop_front();
        }
    }

    pub(crate) fn take(&self, snapshot: &[u8]) -> Option<Lodged> {
        if snapshot.is_empty() || self.0.lock().is_empty() {
            return None;
        }
        let key: [u8; 32] = Sha256::digest(snapshot).into();
        self.0.lock().remove(&key).map(|(_, cursor)| cursor)
    }

    pub(crate) fn expire(&self) {
        self.0.lock().retain(|_, (since, _)| since.elapsed() < PARKING_TIME);
    }
}
