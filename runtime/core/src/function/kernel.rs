//! The one kind of handler that every kind of function becomes, so that all are supervised alike.
//!
//! A [`Kernel`] still has the author's types. The other traits hide them: a definition binds, and a bound function
//! makes handlers.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray, RecordBatch};
use arrow::datatypes::Schema;
use bytes::Bytes;
use futures::future::BoxFuture;

use super::optional::absent;
use super::{Commits, Environment, Scope, Steering, state};
use crate::args::Supplied;
use crate::error::Phase;
use crate::scheduler::Timer;
use crate::{Args, Batches, Bind, Context, Error, Output, Result, State, States};

pub(crate) trait Kernel: Send + Sync + 'static {
    type Args: Args;
    type State: State;

    fn bind(&self, bind: &mut Bind<Self::Args>) -> impl Future<Output = Result<Schema>> + Send;

    /// The encoded states that a scan's substreams share out.
    fn plan(&self, _: &Context<Self::Args>) -> impl Future<Output = Result<Vec<Bytes>>> + Send {
        absent()
    }

    fn call(
        &self,
        cx: &Context<Self::Args>,
        state: &mut Self::State,
        action: Action,
    ) -> impl Future<Output = Result<Output>> + Send;

    fn finalize(
        &self,
        _: &Context<Self::Args>,
        _: States<Self::State>,
    ) -> impl Future<Output = Result<Batches>> + Send {
        absent()
    }

    /// About how much memory a state takes, or 0 to go by its snapshot.
    fn state_size(&self, _: &Self::State) -> usize {
        0
    }

    /// Empties a state into batches for the spool, if finalize can put it together again.
    fn spill(&self, _: &mut Self::State) -> Result<Vec<RecordBatch>> {
        Ok(Vec::new())
    }
}

pub(crate) trait Definition: Send + Sync {
    fn bind(
        self: Arc<Self>,
        supplied: Vec<Supplied>,
        environment: Arc<Environment>,
        timer: Arc<Timer>,
    ) -> BoxFuture<'static, Result<(Schema, Box<dyn Bound>)>>;

    /// The encoded state of a substream that has seen nothing.
    fn initial_state(&self) -> Result<Vec<u8>>;

    /// Finds a state that cannot be read back now, and not at the first restart.
    fn check_state(&self) -> Result<()>;
}

/// A function together with its arguments.
pub(crate) trait Bound: Send + Sync {
    fn plan(&self, scope: Scope) -> BoxFuture<'static, Result<Vec<Bytes>>>;

    fn handler(&self, scope: Scope) -> Box<dyn Handler>;

    fn finalize(&self, scope: Scope, commits: Commits) -> BoxFuture<'static, Result<Batches>>;
}

/// A bound function together with one substream's state.
pub(crate) trait Handler: Send {
    fn call(&mut self, call: HandlerCall) -> BoxFuture<'_, Result<Output>>;

    fn snapshot(&self, buffer: Vec<u8>) -> Result<Vec<u8>>;

    fn restore(&mut self, snapshot: &[u8]) -> Result<()>;

    fn spill(&mut self) -> Result<Vec<RecordBatch>>;
}

/// All that is needed to make one call of a handler, and to make it again.
#[derive(Clone)]
pub(crate) struct HandlerCall {
    pub(crate) action: Action,
    pub(crate) steering: Steering,
}

#[derive(Clone)]
pub(crate) enum Action {
    Process(RecordBatch),
    Resume,
    /// The next batch of a scan's piece.
    Next,
    Cancel,
    /// Merges an aggregate's source groups into its target groups.
    Combine(ArrayRef, ArrayRef),
    /// The values of an aggregate's groups. It leaves the state as it is.
    Finish(ArrayRef),
    /// Drops an aggregate's groups up to and including this number.
    Forget(i64),
    /// Nothing but the snapshot that a dynamic handler ends a call with.
    Snapshot,
    Numbered(Numbered),
}

/// What an engine asks of groups that it numbers from 0. Each `groups` has one of `total` for each row.
#[derive(Clone)]
pub(crate) enum Numbered {
    Update {
        input: RecordBatch,
        groups: Arc<[usize]>,
        total: usize,
    },
    Merge {
        states: LargeBinaryArray,
        groups: Arc<[usize]>,
        total: usize,
    },
    States(Range<usize>),
    Values(Range<usize>),
    /// Drops so many of the first groups.
    Forget(usize),
}

impl Action {
    pub(crate) fn input(&self) -> Option<&RecordBatch> {
        match self {
            Self::Process(input) | Self::Numbered(Numbered::Update { input, .. }) => Some(input),
            _ => None,
        }
    }

    pub(crate) fn changes_state(&self) -> bool {
        !matches!(self, Self::Finish(_) | Self::Numbered(Numbered::States(_) | Numbered::Values(_)))
    }

    pub(crate) fn phase(&self) -> Phase {
        match self {
            Self::Process(_) | Self::Numbered(Numbered::Update { .. }) => Phase::Process,
            Self::Resume => Phase::Resume,
            Self::Next => Phase::Next,
            Self::Cancel => Phase::Cancel,
            Self::Combine(..) | Self::Numbered(Numbered::Merge { .. }) => Phase::Combine,
            Self::Snapshot => Phase::Commit,
            Self::Finish(_) | Self::Forget(_) | Self::Numbered(_) => Phase::Finalize,
        }
    }

    /// About how many bytes it holds.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Process(input) => crate::batch::weight(input),
            Self::Combine(sources, _) => crate::batch::LEAST_WEIGHT + 2 * size_of::<i64>() * sources.len(),
            Self::Numbered(Numbered::Update { input, groups, .. }) => {
                crate::batch::weight(input) + size_of_val(&**groups)
            }
            Self::Numbered(Numbered::Merge { states, groups, .. }) => {
                let offsets = states.value_offsets();
                let bytes = (offsets[groups.len()] - offsets[0]) as usize;
                crate::batch::LEAST_WEIGHT + bytes + 2 * size_of_val(&**groups)
            }
            _ => crate::batch::LEAST_WEIGHT,
        }
    }

    pub(crate) fn unsupported(&self) -> Error {
        Error::failed(format!("this kind of function has no {}", self.phase().name()))
    }
}

impl<K: Kernel> Definition for K {
    fn bind(
        self: Arc<Self>,
        supplied: Vec<Supplied>,
        environment: Arc<Environment>,
        timer: Arc<Timer>,
    ) -> BoxFuture<'static, Result<(Schema, Box<dyn Bound>)>> {
        Box::pin(async move {
            let mut bind = Bind { args: K::Args::read(&supplied)?, environment, timer };
            let schema = Kernel::bind(&*self, &mut bind).await?;
            Ok((schema, Box::new(BoundKernel { kernel: self, args: Arc::new(bind.args) }) as _))
        })
    }

    fn initial_state(&self) -> Result<Vec<u8>> {
        state::encode(&K::State::default(), Vec::new())
    }

    fn check_state(&self) -> Result<()> {
        state::decode::<K::State>(&self.initial_state()?).map(drop)
    }
}

struct BoundKernel<K: Kernel> {
    kernel: Arc<K>,
    args: Arc<K::Args>,
}

impl<K: Kernel> Bound for BoundKernel<K> {
    fn plan(&self, scope: Scope) -> BoxFuture<'static, Result<Vec<Bytes>>> {
        let (kernel, cx) = (self.kernel.clone(), Context { args: self.args.clone(), scope });
        Box::pin(async move { kernel.plan(&cx).await })
    }

    fn handler(&self, scope: Scope) -> Box<dyn Handler> {
        let cx = Context { args: self.args.clone(), scope };
        Box::new(KernelHandler { kernel: self.kernel.clone(), cx, state: K::State::default() })
    }

    fn finalize(&self, scope: Scope, commits: Commits) -> BoxFuture<'static, Result<Batches>> {
        let (kernel, cx) = (self.kernel.clone(), Context { args: self.args.clone(), scope });
        Box::pin(async move { kernel.finalize(&cx, States::new(commits)).await })
    }
}

struct KernelHandler<K: Kernel> {
    kernel: Arc<K>,
    cx: Context<K::Args>,
    state: K::State,
}

impl<K: Kernel> Handler for KernelHandler<K> {
    fn call(&mut self, call: HandlerCall) -> BoxFuture<'_, Result<Output>> {
        self.cx.scope.steering = call.steering;
        Box::pin(async {
            let output = self.kernel.call(&self.cx, &mut self.state, call.action).await?;
            Ok(Output {
                logs: self.cx.scope.logs.take(),
                state_size: self.kernel.state_size(&self.state),
                ..output
            })
        })
    }

    fn snapshot(&self, buffer: Vec<u8>) -> Result<Vec<u8>> {
        state::encode(&self.state, buffer)
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<()> {
        state::decode(snapshot).map(|state| self.state = state)
    }

    fn spill(&mut self) -> Result<Vec<RecordBatch>> {
        self.kernel.spill(&mut self.state)
    }
}
