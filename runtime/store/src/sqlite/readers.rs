//! A few connections that read beside the writer, off the async threads.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rusqlite::Connection;
use tokio::sync::Mutex;

use super::file;
use super::sql::failure;
use crate::{Error, Result};

const CONNECTIONS: usize = 4;

pub(super) struct Readers {
    connections: Vec<Arc<Mutex<Connection>>>,
    next: AtomicUsize,
}

impl Readers {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = |_| Ok(Arc::new(Mutex::new(file::open_reader(path)?)));
        Ok(Self {
            connections: (0..CONNECTIONS).map(open).collect::<Result<_>>()?,
            next: AtomicUsize::new(0),
        })
    }

    /// Runs `work` on one snapshot of the store.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut db = match self.connections.iter().find_map(|db| db.clone().try_lock_owned().ok()) {
            Some(idle) => idle,
            None => {
                self.connections[self.next.fetch_add(1, Relaxed) % CONNECTIONS].clone().lock_owned().await
            }
        };
        let outcome = tokio::task::spawn_blocking(move || work(&*db.transaction().map_err(failure)?)).await;
        outcome.map_err(|stopped| Error::Unavailable(stopped.to_string()))?
    }
}
