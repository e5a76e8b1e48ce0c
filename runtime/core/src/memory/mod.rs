//! The memory budget. Whatever grows with the input is reserved, in the account of the stream that holds it.
//!
//! Nobody waits for memory. When it is tight, what can spill does so. When it is gone, [`room`] says who is refused.

mod room;

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::batch::CHUNK_BYTES;
use crate::{Error, ExecutionId, Limits, Result};

/// Less than this is not worth counting, or stopping anyone for. A substream's overhead stands for it.
pub const TRIFLE: usize = 16 << 10;

/// The totals count each account in whole grains, so that small replies do not contend for them.
const GRAIN: usize = 8 << 10;

/// A runtime's budget, and who holds what of it.
pub(crate) struct Memory {
    budget: usize,
    /// The most for one principal, which is at most the budget.
    share: usize,
    used: AtomicUsize,
    principals: Mutex<HashMap<String, Arc<Principal>>>,
}

#[derive(Default)]
struct Principal {
    used: AtomicUsize,
    /// Those of its accounts that have ever held more than a trifle.
    accounts: Mutex<Vec<Weak<Holder>>>,
}

impl Memory {
    pub(crate) fn new(limits: &Limits) -> Arc<Self> {
        let (budget, used, principals) = (limits.memory_budget, 0.into(), Mutex::default());
        let share = limits.memory_budget_per_principal.map_or(budget, |share| share.min(budget));
        Arc::new(Self { budget, share, used, principals })
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// The accounts of one `call` are weighed together.
    pub(crate) fn account(self: &Arc<Self>, principal: &str, call: Option<ExecutionId>) -> Account {
        let mut principals = self.principals.lock();
        let principal = principals.get(principal).cloned().unwrap_or_else(|| {
            if principals.len() == principals.capacity() {
                principals.retain(|_, principal| Arc::strong_count(principal) > 1);
            }
            principals.entry(principal.to_owned()).or_default().clone()
        });
        Account::new(self.clone(), principal, call)
    }
}

/// What frees an account's memory when the account is stopped, without waiting for any peer.
pub trait Stop: Send + Sync {
    /// It is called on the thread of whoever needs the memory, which may hold locks of its own.
    fn stop(self: Arc<Self>, error: Error);
}

impl Stop for Notify {
    fn stop(self: Arc<Self>, _: Error) {
        self.notify_one();
    }
}

/// What one stream holds. Clones are the same account.
#[derive(Clone)]
pub struct Account(Arc<Holder>);

struct Holder {
    memory: Arc<Memory>,
    principal: Arc<Principal>,
    call: Option<ExecutionId>,
    used: AtomicUsize,
    is_listed: AtomicBool,
    owner: OnceLock<Weak<dyn Stop>>,
    stopped: OnceLock<(Instant, Error)>,
}

impl Account {
    /// A new account of the same principal and call.
    pub fn another(&self) -> Self {
        Self::new(self.0.memory.clone(), self.0.principal.clone(), self.0.call)
    }

    fn new(memory: Arc<Memory>, principal: Arc<Principal>, call: Option<ExecutionId>) -> Self {
        let (used, is_listed, owner, stopped) = Default::default();
        Self(Arc::new(Holder { memory, principal, call, used, is_listed, owner, stopped }))
    }

    /// Names the one who is told if the account is stopped. Without one, only its next reservation fails.
    pub fn owned_by(&self, owner: Weak<dyn Stop>) {
        self.0.owner.get_or_init(|| owner);
    }

    /// Makes `work` the owner, which is dropped if the account is stopped.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let signal = Arc::new(Notify::new());
        self.owned_by(Arc::<Notify>::downgrade(&signal));
        tokio::select! {
            biased;
            done = work => Ok(done),
            Err(error) = signal.notified().map(|()| self.check()) => Err(error),
        }
    }

    /// Reserves memory, or refuses it as `what`.
    pub fn reserve(&self, what: &'static str, bytes: usize) -> Result<Reservation> {
        let mut reservation = self.hold(what, 0);
        reservation.resize(bytes).map(|()| reservation)
    }

    /// The same on the path of each batch, where a trifle is not worth the time.
    pub fn reserve_if_large(&self, what: &'static str, bytes: usize) -> Result<Option<Reservation>> {
        (bytes > TRIFLE).then(|| self.reserve(what, bytes)).transpose()
    }

    /// Counts memory that cannot be refused, because it is small or is there already.
    pub fn hold(&self, what: &'static str, bytes: usize) -> Reservation {
        let mut reservation = Reservation { account: self.clone(), what, bytes: 0 };
        reservation.set(bytes);
        reservation
    }

    /// Makes bytes that a transport takes over count until it drops them.
    pub fn attach(&self, bytes: impl Deref<Target = [u8]> + Send + 'static) -> Bytes {
        struct Counted<B>(B, #[expect(dead_code, reason = "only held")] Option<Reservation>);
        impl<B: Deref<Target = [u8]>> AsRef<[u8]> for Counted<B> {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let len = bytes.len();
        Bytes::from_owner(Counted(bytes, (len > TRIFLE).then(|| self.hold("a reply", len))))
    }

    /// Whether half of the memory is gone, so that it is time to spill, and to keep little waiting.
    pub fn is_tight(&self) -> bool {
        let Holder { memory, principal, .. } = &*self.0;
        memory.used() > memory.budget / 2 || principal.used.load(Relaxed) > memory.share / 2
    }

    /// The most that its principal could have.
    pub fn share(&self) -> usize {
        self.0.memory.share
    }

    /// How large a batch should be once it is unpacked, so that several can be worked on at once.
    pub(crate) fn batch_bytes(&self) -> usize {
        (self.share() / 32).max(1 << 20)
    }

    /// How large the next chunk of a spool or a result should be.
    pub(crate) fn chunk_bytes(&self) -> usize {
        if self.is_tight() { CHUNK_BYTES / 32 } else { CHUNK_BYTES }
    }

    /// Whether work that can spill should, now that it holds `bytes`. With memory to spare it may have a quarter.
    pub(crate) fn should_spill(&self, bytes: usize) -> bool {
        bytes > self.share() / if self.is_tight() { 64 } else { 4 }
    }

    /// Fails if the account was stopped.
    pub(crate) fn check(&self) -> Result<()> {
        self.0.stopped.get().map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    /// Refuses `what` if there is no room, and none can be made.
    pub(crate) fn admit(&self, what: &str) -> Result<()> {
        self.check()?;
        let Holder { memory, principal, .. } = &*self.0;
        if memory.used() <= memory.budget && principal.used.load(Relaxed) <= memory.share {
            return Ok(());
        }
        room::make(&self.0, what)
    }

    fn list(&self) {
        let mut accounts = self.0.principal.accounts.lock();
        // Pruned only when full, and then given room to double, so that the cost for each account is constant.
        if accounts.len() == accounts.capacity() {
            accounts.retain(|account| account.strong_count() > 0);
            let live = accounts.len();
            accounts.reserve(live);
        }
        accounts.push(Arc::downgrade(&self.0));
    }
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account").field("used", &self.0.used).finish_non_exhaustive()
    }
}

/// Bytes that count against the [memory budget](Limits::memory_budget) until this is dropped.
#[derive(Debug)]
#[must_use = "dropping it gives the memory back"]
pub struct Reservation {
    account: Account,
    what: &'static str,
    bytes: usize,
}

impl Reservation {
    /// Changes how much it stands for. Only a rise can be refused, and it then stays as it was.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let before = self.bytes;
        if bytes <= before {
            self.set(bytes);
            return Ok(());
        }
        if bytes > self.account.share() {
            return Err(room::too_large(&self.account.0.memory, self.what, bytes));
        }
        self.set(bytes);
        self.account.admit(self.what).inspect_err(|_| self.set(before))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Like `resize`, for memory that cannot be refused.
    pub(crate) fn set(&mut self, bytes: usize) {
        if bytes == self.bytes {
            return;
        }
        // It wraps, and so subtracts when the amount shrinks.
        let (change, holder) =
            (bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes)), &self.account.0);
        let before = holder.used.fetch_add(change, Relaxed);
        let held = before.wrapping_add(change);
        let change = (held / GRAIN).wrapping_sub(before / GRAIN).wrapping_mul(GRAIN);
        if change != 0 {
            holder.memory.used.fetch_add(change, Relaxed);
            holder.principal.used.fetch_add(change, Relaxed);
        }
        if held > TRIFLE && !holder.is_listed.load(Relaxed) && !holder.is_listed.swap(true, Relaxed) {
            self.account.list();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}
