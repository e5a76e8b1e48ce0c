//! What counts as a finding: a panic, a wait that nothing will end, or too much memory.

use std::alloc::System;
use std::backtrace::Backtrace;
use std::error::Error;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, panic};

use anabranch_core::{Limits, Runtime};
use cap::Cap;

use crate::functions;

pub(crate) const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// libFuzzer's `-malloc_limit_mb` does nothing without a sanitizer.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 1 << 30);

/// The clock is paused, so this passes at once when every task waits. The runtime's own timeouts are longer.
const DEADLOCK: Duration = Duration::from_secs(30);

/// An error is a refusal of the input, which is a finding only for a seed.
pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Sets up a target's process, checks that its seeds are valid, and writes them to its corpus.
pub fn prepare(target: &str, seeds: fn() -> Outcome<Vec<Vec<u8>>>, run: fn(&[u8]) -> Outcome) {
    allow_contained_panics();
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).expect("the corpus can be created");
    let mut refusals = Vec::new();
    for (number, seed) in seeds().expect("the seeds can be made").iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus can be written");
        refusals.extend(run(seed).err().map(|error| format!("seed-{number}: {error}")));
    }
    assert!(refusals.is_empty(), "some seeds are not valid: {refusals:#?}");
}

/// libfuzzer-sys aborts in its hook, so it also sees a panic that a task or a supervisor would catch. Only
/// those of Arrow and Parquet that the readers turn into errors are kept from it.
fn allow_contained_panics() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let is_parquets = panic.location().is_some_and(|place| place.file().contains("/parquet-"));
        // A frame shows its file if there is debug info, and otherwise its full name.
        let frames = Backtrace::force_capture().to_string();
        if !is_parquets
            && !frames.contains("runtime/ipc/src/error.rs")
            && !frames.contains("anabranch_ipc::error::contain")
        {
            abort(panic);
        }
    }));
}

/// Gives `work` a new runtime, so that a finding depends on one input alone.
pub(crate) fn with_runtime<T>(work: impl AsyncFnOnce(&Runtime) -> Outcome<T>) -> Outcome<T> {
    static TOKIO: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        tokio.expect("tokio starts")
    });
    TOKIO.block_on(async {
        let mut limits = Limits::default();
        limits.max_state_bytes = 1 << 20;
        limits.max_spool_bytes = 1 << 20;
        limits.max_joined_reply_bytes = 1 << 20;
        let runtime = Runtime::builder()
            .functions(functions::all())
            .catalogs([functions::catalog()])
            .limits(limits)
            .build()?;
        let outcome = tokio::time::timeout(DEADLOCK, work(&runtime)).await.expect("the work ends");
        tokio::time::timeout(DEADLOCK, runtime.shutdown()).await.expect("the runtime's tasks end");
        outcome
    })
}
