//! Decides which call gets which worker, and when one is started or set up. It does none of that itself.

use std::collections::VecDeque;
use std::sync::Arc;

use anabranch_core::{Error, Result};
use tokio::sync::oneshot;

use crate::description::Description;
use crate::process::Process;
use crate::worker::Worker;

/// A call that waits, for a `T` that wraps a worker.
pub(crate) struct Waiter<T> {
    pub(crate) function: usize,
    /// The only worker that will do, since it has the call's state.
    pub(crate) only: Option<Arc<Process>>,
    pub(crate) reply: oneshot::Sender<Result<T>>,
}

pub(crate) enum Order<T> {
    Lend(Worker, Waiter<T>),
    Refuse(Error, Waiter<T>),
    SetUp(Worker, usize),
    Start,
}

/// Where one function is set up.
#[derive(Default)]
struct SetUp {
    is_needed: bool,
    most: usize,
    done: Vec<Arc<Process>>,
    under_way: usize,
    /// Until one has succeeded they come one at a time, so that one which fails does so once.
    has_succeeded: bool,
    failure: Option<Error>,
}

impl SetUp {
    fn is_in(&self, worker: &Worker) -> bool {
        !self.is_needed || self.done.iter().any(|process| worker.is(process))
    }

    /// How many workers may have it, or be about to.
    fn room(&self) -> usize {
        match (self.is_needed, self.has_succeeded) {
            (false, _) => usize::MAX,
            (true, false) => 1,
            (true, true) => self.most.saturating_sub(self.done.len()),
        }
    }
}

pub(crate) struct Queue<T> {
    most: usize,
    /// The processes that there are, or are about to be.
    processes: usize,
    starting: usize,
    /// The last is the warmest.
    idle: Vec<Worker>,
    waiting: VecDeque<Waiter<T>>,
    set_ups: Vec<SetUp>,
}

impl<T> Queue<T> {
    /// With one worker that is starting.
    pub(crate) fn new(most: usize) -> Self {
        Self {
            most,
            processes: 1,
            starting: 1,
            idle: Vec::new(),
            waiting: VecDeque::new(),
            set_ups: Vec::new(),
        }
    }

    pub(crate) fn declare(&mut self, functions: &[Arc<Description>]) {
        let set_up = |function: &Arc<Description>| SetUp {
            is_needed: function.has_set_up,
            most: function.max_workers.unwrap_or(usize::MAX),
            ..SetUp::default()
        };
        self.set_ups = functions.iter().map(set_up).chain([SetUp::default()]).collect();
    }

    /// The number to wait under for work that needs no set-up.
    pub(crate) fn no_function(&self) -> usize {
        self.set_ups.len() - 1
    }

    pub(crate) fn wait(&mut self, waiter: Waiter<T>) -> Vec<Order<T>> {
        if let Some(failure) = &self.set_ups[waiter.function].failure {
            return vec![Order::Refuse(failure.clone(), waiter)];
        }
        self.waiting.push_back(waiter);
        self.dispatch()
    }

    pub(crate) fn give_back(&mut self, worker: Worker) -> Vec<Order<T>> {
        self.idle.extend(worker.process.is_alive().then_some(worker));
        self.dispatch()
    }

    /// A start that failed fails the first call that has no worker of its own, or starts would go on for ever.
    pub(crate) fn started(&mut self, outcome: Result<Worker>) -> Vec<Order<T>> {
        self.starting -= 1;
        let error = match outcome {
            Ok(worker) => return self.give_back(worker),
            Err(error) => error,
        };
        let first = self.waiting.iter().position(|waiter| waiter.only.is_none());
        let refusal =
            first.and_then(|first| self.waiting.remove(first)).map(|waiter| Order::Refuse(error, waiter));
        refusal.into_iter().chain(self.dispatch()).collect()
    }

    /// A failure that another try cannot mend is final. Any other fails the calls that wait for the function now.
    pub(crate) fn set_up(
        &mut self,
        worker: Worker,
        function: usize,
        outcome: Result<(), (Error, bool)>,
    ) -> Vec<Order<T>> {
        let set_up = &mut self.set_ups[function];
        set_up.under_way -= 1;
        let mut orders = Vec::new();
        match outcome {
            Ok(()) => {
                set_up.has_succeeded = true;
                set_up.done.extend(worker.process.is_alive().then(|| worker.process.clone()));
            }
            // It works elsewhere, so this may be one model too many for the machine. Those workers carry on.
            Err((error, true)) if !set_up.done.is_empty() => {
                tracing::warn!(%error, "a function stays in the workers that have set it up");
                set_up.most = set_up.done.len();
            }
            Err((error, is_final)) => {
                set_up.failure = is_final.then(|| error.clone());
                let is_its = |waiter: &Waiter<T>| waiter.function == function && waiter.only.is_none();
                let (its, others) = std::mem::take(&mut self.waiting).into_iter().partition(is_its);
                self.waiting = others;
                orders.extend(VecDeque::into_iter(its).map(|waiter| Order::Refuse(error.clone(), waiter)));
            }
        }
        orders.extend(self.give_back(worker));
        orders
    }

    pub(crate) fn not_started(&mut self) {
        self.processes -= 1;
    }

    /// A process has ended.
    pub(crate) fn ended(&mut self) -> Vec<Order<T>> {
        self.processes -= 1;
        self.idle.retain(|worker| worker.process.is_alive());
        self.set_ups.iter_mut().for_each(|set_up| set_up.done.retain(|process| process.is_alive()));
        self.dispatch()
    }

    pub(crate) fn take_idle(&mut self, is_wanted: impl Fn(&Worker) -> bool) -> Vec<Worker> {
        self.idle.extract_if(.., |worker| is_wanted(worker)).collect()
    }

    /// Serves the calls in order. One that starts or sets up a worker still takes whichever is ready first.
    fn dispatch(&mut self) -> Vec<Order<T>> {
        let (mut orders, mut at) = (Vec::new(), 0);
        // The set-ups and the starts under way that earlier calls count on.
        let (mut counted_on, mut starts) = (Vec::new(), 0);
        while at < self.waiting.len() && (!self.idle.is_empty() || self.processes < self.most) {
            let Waiter { function, only, reply } = &self.waiting[at];
            let (function, set_up) = (*function, &mut self.set_ups[*function]);
            let suits =
                |worker: &Worker| only.as_ref().map_or_else(|| set_up.is_in(worker), |only| worker.is(only));
            if reply.is_closed() {
                self.waiting.remove(at);
                continue;
            }
            if let Some(found) = self.idle.iter().rposition(suits) {
                orders.extend(
                    self.waiting.remove(at).map(|waiter| Order::Lend(self.idle.remove(found), waiter)),
                );
                continue;
            }
            at += 1;
            let ahead = counted_on.iter().filter(|&&earlier| earlier == function).count();
            if only.is_some() || ahead >= set_up.room() || (!set_up.is_needed && starts >= self.most) {
                continue;
            }
            counted_on.push(function);
            if ahead < set_up.under_way {
                continue;
            }
            if let Some(worker) = self.idle.pop() {
                set_up.under_way += 1;
                orders.push(Order::SetUp(worker, function));
                continue;
            }
            starts += 1;
            if starts > self.starting && self.processes < self.most {
                (self.starting, self.processes) = (self.starting + 1, self.processes + 1);
                orders.push(Order::Start);
            }
        }
        orders
    }
}
