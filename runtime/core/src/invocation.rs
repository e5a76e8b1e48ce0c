//! A call as the runtime serves it: all that its substreams share, but for the store.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{Error as StoreError, JobName};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Span;

use crate::admission::{Admitted, Progress, Roster};
use crate::call::Secrets;
use crate::catalog::Catalogs;
use crate::disk::Disk;
use crate::error::Phase;
use crate::job::{Jobs, OpenJob};
use crate::memory::{Account, Memory};
use crate::meters::Meters;
use crate::registry::{Entry, Registry};
use crate::resource::Resources;
use crate::scheduler::{Lane, Watchdog};
use crate::tally::{Tally, Totals};
use crate::{Call, Error, ErrorKind, ExecutionId, Function, Limits, MaxErrors, Result};

/// What all the invocations of a runtime share.
pub(crate) struct Services {
    pub(crate) registry: Registry,
    pub(crate) catalogs: Catalogs,
    pub(crate) limits: Limits,
    pub(crate) substreams: Arc<Roster<Progress>>,
    pub(crate) ephemeral_executions: Arc<Roster<()>>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) disk: Arc<Disk>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) tasks: TaskTracker,
    pub(crate) shutdown: CancellationToken,
    pub(crate) resources: Resources,
    pub(crate) rehearsal: Rehearsal,
    pub(crate) watchdog: Option<Arc<Watchdog>>,
}

/// What a [check](crate::testing::Check) has the supervisor put each handler through.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Rehearsal {
    #[default]
    None,
    /// Each call is first run and undone.
    Restarts,
    /// The same, from a snapshot that is some calls old, as that of a large state is.
    LargeStates,
}

pub(crate) struct Invocation {
    pub(crate) id: ExecutionId,
    /// Without its secrets.
    pub(crate) call: Call,
    pub(crate) entry: Arc<Entry>,
    pub(crate) lane: Arc<Lane>,
    pub(crate) services: Arc<Services>,
    pub(crate) job: Option<Arc<OpenJob>>,
    totals: Arc<Totals>,
    /// Stops all work on the call.
    pub(crate) cancel: CancellationToken,
    pub(crate) span: Span,
}

impl Invocation {
    /// Returns the secrets apart, since they are never stored: each handle brings its own.
    pub(crate) fn new(
        services: &Arc<Services>,
        id: ExecutionId,
        mut call: Call,
    ) -> Result<(Arc<Self>, Secrets)> {
        let secrets = std::mem::take(&mut call.secrets);
        if !call.request.is_resolved() {
            return Err(Error::invalid("a call through a catalog must first be resolved"));
        }
        let entry = services.registry.get_for(&call.principal, call.function())?.clone();
        if call.request.max_workers == Some(0) {
            return Err(Error::invalid("max_workers must be at least 1"));
        }
        if call.request.deadline == Some(Duration::ZERO) {
            return Err(Error::invalid("a deadline must be above zero"));
        }
        call.request
            .settings
            .iter()
            .try_for_each(|(name, _)| services.registry.check_setting(&call.principal, name))?;
        call.request.max_errors.map(MaxErrors::check).transpose()?;
        let job = call.request.job.clone().map(|name| {
            let Services { jobs, disk, tasks, limits, .. } = &**services;
            OpenJob::new(JobName { principal: call.principal.clone(), name }, jobs, disk, tasks, limits)
        });
        let invocation = Self {
            id,
            job: job.transpose()?,
            totals: Arc::default(),
            lane: Lane::new(entry.workers.clone(), call.request.max_workers, call.request.deadline),
            cancel: services.shutdown.child_token(),
            span: tracing::info_span!("execution", %id, function = entry.function().name()),
            services: services.clone(),
            entry,
            call,
        };
        match invocation.cancel.is_cancelled() {
            true => Err(invocation.why_cancelled()),
            false => Ok((Arc::new(invocation), secrets)),
        }
    }

    /// One that nobody could come back to.
    pub(crate) fn ephemeral(services: &Arc<Services>, call: Call) -> Result<(Arc<Self>, Secrets)> {
        Self::new(services, ExecutionId::random(), call.ephemeral())
    }

    pub(crate) fn function(&self) -> &Function {
        self.entry.function()
    }

    /// Waits for the function's resources.
    pub(crate) async fn set_up(&self) -> Result<()> {
        let set_up = self.services.resources.set_up(self.entry.resources());
        self.cancel.run_until_cancelled(set_up).await.unwrap_or_else(|| Err(self.why_cancelled()))
    }

    pub(crate) fn meters(&self) -> &Meters {
        &self.entry.workers.meters
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.services.limits
    }

    /// A new account, for one of the call's streams.
    pub(crate) fn account(&self) -> Account {
        self.services.memory.account(&self.call.principal, Some(self.id))
    }

    /// Lets a substream in, before anything is bound or stored for it.
    pub(crate) fn admit_substream(&self, id: u64) -> Result<(Admitted<Progress>, Account)> {
        let (principal, account) = (&self.call.principal, self.account());
        account.admit("one more substream")?;
        let progress = Progress::new(self.id, self.function().name(), principal, id);
        Ok((self.services.substreams.admit(self.limits(), principal, progress)?, account))
    }

    pub(crate) fn tally(&self, progress: Arc<Progress>) -> Arc<Tally> {
        Tally::new(progress, self.entry.workers.clone(), self.totals.clone(), self.call.request.max_errors)
    }

    /// Counts an execution that the store does not count.
    pub(crate) fn admit_ephemeral(&self) -> Result<Admitted<()>> {
        self.services.ephemeral_executions.admit(self.limits(), &self.call.principal, ())
    }

    pub(crate) fn check_state_version(&self, theirs: u32) -> Result<()> {
        let (name, ours) = (self.function().name(), self.function().state_version);
        if ours == theirs {
            return Ok(());
        }
        let message = format!(
            "the execution was begun under state version {theirs} of `{name}`, but this process has {ours}"
        );
        Err(Error::new(ErrorKind::FailedPrecondition, "state_version_mismatch", message))
    }

    pub(crate) fn why_cancelled(&self) -> Error {
        if self.services.shutdown.is_cancelled() {
            Error::shutting_down("the runtime is shutting down")
        } else if self.cancel.is_cancelled() {
            StoreError::UnknownExecution.into()
        } else {
            Error::reader_gone()
        }
    }

    pub(crate) fn locate(&self, error: Error, substream: Option<u64>, phase: Phase) -> Error {
        error.at(self.function().name(), substream, phase)
    }
}
