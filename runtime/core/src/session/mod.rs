//! Sessions: ephemeral executions for a caller that never counts its substreams, and often never says that it is done.
//!
//! Such a caller comes back on many connections with only an id. So the runtime keeps the handle for it, until the
//! session is released or has been idle for the lease.

mod groups;
mod lockstep;
mod table;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

pub use self::groups::GroupTable;
pub use self::lockstep::Lockstep;
pub use self::table::TableSession;
use crate::execution::Executions;
use crate::recent::Recent;
use crate::{Call, Error, ErrorKind, Execution, ExecutionId, Result};

/// Finished scans and empty group tables count against no limit. Past this many, the session idle longest makes room.
const MAX_SESSIONS: usize = 100_000;

/// What the runtime keeps for a caller between requests.
pub trait Session: Any + Send + Sync {
    /// Called once the session has been idle for a minute, and again each minute. It frees what it can, and
    /// returns true to be kept past its lease, which only a session without rows may.
    fn rest(&self) -> bool {
        false
    }
}

/// A runtime's sessions, by principal and id.
#[expect(missing_debug_implementations, reason = "it holds users' data")]
pub struct Sessions {
    executions: Arc<Executions>,
    kept: Recent<(String, ExecutionId), dyn Session>,
}

impl Sessions {
    pub(crate) fn new(executions: Arc<Executions>) -> Self {
        Self { executions, kept: Recent::new(MAX_SESSIONS) }
    }

    /// Plans a scan, and keeps it.
    pub async fn scan(&self, call: Call) -> Result<Arc<ScanSession>> {
        let (principal, execution) = (call.principal.clone(), self.executions.open(call.ephemeral()).await?);
        let id = execution.id();
        Ok(self.keep(&principal, id, ScanSession { id, execution: Mutex::new(Some(execution)) }))
    }

    /// Opens an execution of a function that takes a table, and keeps it.
    pub async fn table(&self, call: Call, input_schema: SchemaRef) -> Result<Arc<TableSession>> {
        let (principal, execution) = (call.principal.clone(), self.executions.open(call.ephemeral()).await?);
        Ok(self.keep(&principal, execution.id(), TableSession::new(execution, input_schema)))
    }

    /// Binds an aggregate to columns of this schema. The front end [keeps](Self::keep) the table in a session of
    /// its own, which knows when the caller has finished with a group.
    pub async fn group_table(&self, call: Call, input_schema: SchemaRef) -> Result<GroupTable> {
        GroupTable::bind(&self.executions.services, call, &input_schema).await
    }

    /// Keeps a session under an id that is new.
    pub fn keep<S: Session>(&self, principal: &str, id: ExecutionId, session: S) -> Arc<S> {
        let session = Arc::new(session);
        self.kept.get_or_insert((principal.to_owned(), id), session.clone(), 1);
        session
    }

    /// A session of this principal and kind. Its lease does not run while the caller holds it.
    pub fn find<S: Session>(&self, principal: &str, id: ExecutionId) -> Result<Arc<S>> {
        let found = self.kept.get(&(principal.to_owned(), id));
        found
            .and_then(|session| (session as Arc<dyn Any + Send + Sync>).downcast().ok())
            .ok_or_else(Self::unknown)
    }

    /// Whether there is such a session. Asking does not renew its lease.
    pub fn is_kept(&self, principal: &str, id: ExecutionId) -> bool {
        self.kept.contains(&(principal.to_owned(), id))
    }

    /// Forgets a session. It ends once nobody holds it.
    pub fn release(&self, principal: &str, id: ExecutionId) {
        self.kept.remove(&(principal.to_owned(), id));
    }

    /// The error for an id that names no session.
    pub fn unknown() -> Error {
        let message = "the execution is unknown, finished or expired, or is held by another replica";
        Error::new(ErrorKind::NotFound, "unknown_execution", message)
    }

    pub(crate) fn expire(&self, lease: Duration) {
        let is_at_rest = |idle| idle >= lease.min(Duration::from_secs(60));
        self.kept.retain(|session, idle| (is_at_rest(idle) && session.rest()) || idle < lease);
    }
}

/// A scan whose readers may join at any time, even after its end.
#[derive(Debug)]
pub struct ScanSession {
    id: ExecutionId,
    execution: Mutex<Option<Execution>>,
}

impl Session for ScanSession {}

impl ScanSession {
    /// The id that it is kept under.
    pub fn id(&self) -> ExecutionId {
        self.id
    }

    /// The execution to start a substream of, or `None` if the scan has nothing left for one.
    pub fn execution(&self) -> Option<Execution> {
        self.execution.lock().clone()
    }

    /// Leaves nothing for readers that join later. Those that have joined read on.
    pub fn finish(&self) {
        self.execution.lock().take();
    }
}
