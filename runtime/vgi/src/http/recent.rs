//! The streams whose turns came a moment ago. To unseal and parse a stream's call, and to find its execution in
//! the store, takes longer than the rest of a turn. Nothing depends on this: any turn works without it.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Execution;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::init::Init;

/// A stream is forgotten within two of these. Until then it holds its secrets, and renews its execution's lease.
const GENERATION: Duration = Duration::from_millis(250);
/// Bounds the tokens of one generation, and with them what was parsed from them.
const GENERATION_BYTES: usize = 16 << 20;

pub(super) type StreamId = [u8; 16];

pub(super) struct OpenCall {
    /// The token that it came from.
    pub(super) token: String,
    pub(super) init: Init,
    pub(super) execution: OnceCell<Execution>,
}

#[derive(Default)]
pub(crate) struct RecentCalls(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    current: HashMap<StreamId, Arc<OpenCall>>,
    current_bytes: usize,
    previous: HashMap<StreamId, Arc<OpenCall>>,
}

impl RecentCalls {
    pub(super) fn get(&self, stream: StreamId, token: Option<&str>) -> Option<Arc<OpenCall>> {
        let mut generations = self.0.lock();
        if let Some(call) = generations.previous.remove(&stream) {
            generations.keep(stream, call);
        }
        generations.current.get(&stream).filter(|call| Some(&*call.token) == token).cloned()
    }

    pub(super) fn keep(&self, stream: StreamId, call: Arc<OpenCall>) {
        self.0.lock().keep(stream, call);
    }

    pub(crate) async fn forget_idle(self: Arc<Self>) {
        loop {
            tokio::time::sleep(GENERATION).await;
            let mut generations = self.0.lock();
            let previous = mem::take(&mut generations.current);
            *generations = Generations { previous, ..Generations::default() };
        }
    }
}

impl Generations {
    fn keep(&mut self, stream: StreamId, call: Arc<OpenCall>) {
        if self.current_bytes + call.token.len() <= GENERATION_BYTES && !self.current.contains_key(&stream) {
            self.current_bytes += call.token.len();
            self.current.insert(stream, call);
        }
    }
}
