//! Makes the allocator give freed memory back while the process is near its budget.
//!
//! mimalloc keeps what was freed for seconds, and asks for huge pages. That is quick, but under a load that comes and
//! goes the process then takes several times what it uses.

use std::time::Duration;
use std::{fs, io, thread};

use mimalloc::sys::mi_option_purge_delay;

/// A process cannot touch new memory faster than this, so it need not be looked at again any sooner.
const BYTES_PER_MILLISECOND: usize = 4 << 20;

const LEAST_PAUSE: Duration = Duration::from_millis(10);

/// Starts the thread that watches the process's size.
pub(super) fn keep_near(budget: usize) -> io::Result<()> {
    let (threshold, usual_delay) = (budget / 4 * 3, mimalloc::option_get(mi_option_purge_delay));
    #[cfg(target_os = "linux")]
    let had_huge_pages = nix::sys::prctl::get_thp_disable() == Ok(false);
    let watch = move || {
        while let Some(resident) = resident_bytes() {
            let is_near = resident > threshold;
            mimalloc::option_set(mi_option_purge_delay, if is_near { 0 } else { usual_delay });
            #[cfg(target_os = "linux")]
            let _ = nix::sys::prctl::set_thp_disable(is_near || !had_huge_pages);
            if is_near {
                mimalloc::collect(true);
            }
            let room = threshold.saturating_sub(resident) / BYTES_PER_MILLISECOND;
            thread::sleep(Duration::from_millis(room as u64).max(LEAST_PAUSE));
        }
    };
    thread::Builder::new().name("anabranch-memory".into()).spawn(watch).map(drop)
}

/// Only Linux says so here.
fn resident_bytes() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<usize>().ok()? << 10)
}
