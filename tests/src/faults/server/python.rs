//! The functions in Python, whose workers are killed at random.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anabranch::python::Pool;
use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Weather;

const FUNCTIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/faults/server/functions.py");
const WORKERS: usize = 3;

pub(super) async fn pool(interpreter: &Path) -> Result<Pool> {
    Ok(Pool::builder().source(FUNCTIONS).interpreter(interpreter).workers(WORKERS).start().await?)
}

/// About one in two seconds, whatever it is doing. The server has no other children.
pub(super) async fn kill_workers(weather: &Weather) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let lists = fs::read_dir("/proc/self/task")?
            .filter_map(|task| fs::read_to_string(task.ok()?.path().join("children")).ok());
        let children: Vec<i32> = String::from_iter(lists).split_whitespace().flat_map(str::parse).collect();
        let victim = weather.rng.lock().choice(children);
        if let Some(victim) = victim.filter(|_| weather.brings("kill -9 of a worker", 20)) {
            _ = kill(Pid::from_raw(victim), Signal::SIGKILL);
        }
    }
}
