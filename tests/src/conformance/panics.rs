//! Panics at a rate that a caller sets, for the functions in `unsteady`.

use std::panic::resume_unwind;

use anabranch::{Function, Stability};
use fastrand::Rng;
use parking_lot::Mutex;

struct Plan {
    rng: Rng,
    /// One call in this many panics, or none if it is 0.
    odds: u64,
    panics: i64,
}

/// The plan is the process's and no argument, because Airport cannot pass a constant to every kind of function.
static PLAN: Mutex<Plan> = Mutex::new(Plan { rng: Rng::with_seed(0), odds: 0, panics: 0 });

pub fn all() -> [Function; 1] {
    [Function::from_fn("plan_panics", ["seed", "odds"], plan)
        .with_description(
            "Makes one call in `odds` of the unsteady functions panic. Gives the panics so far.",
        )
        .with_stability(Stability::Volatile)]
}

fn plan(seed: i64, odds: i64) -> i64 {
    let mut plan = PLAN.lock();
    plan.rng.seed(seed.cast_unsigned());
    plan.odds = odds.unsigned_abs();
    plan.panics
}

/// Gives a handler's result back, or panics. The handler has changed its state by then.
pub fn or_panic<T>(result: T) -> T {
    let Plan { rng, odds, panics } = &mut *PLAN.lock();
    if *odds > 0 && rng.u64(..*odds) == 0 {
        *panics += 1;
        // This skips the panic hook, so that the log has only the panics that nobody planned.
        resume_unwind(Box::new("a planned panic"));
    }
    result
}
