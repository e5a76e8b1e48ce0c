//! The HTTP/2 settings of both ends.
//!
//! A stream that nobody reads holds its whole window, and that comes out of the connection's window. Unless
//! the connection's covers all its streams', a few stalled streams starve the rest. HTTP/2 caps a window at
//! 2^31 - 1 bytes, so the number of streams and their windows trade against each other: we fix the first, and
//! give each stream all that is left, about 1.9 MiB.
//!
//! That is not a limit on batches. A stream's window is refilled as a message is copied out of it, not when
//! the message is complete, so a large batch flows through without a pause. It is, however, all that the
//! transport holds for an exchange that has stopped taking input.

use std::time::Duration;

pub(crate) const MAX_EXCHANGES: u32 = 1024;

/// There is room beside the exchanges for the actions and finalizes that they may be waiting on.
pub(crate) const MAX_STREAMS: u32 = MAX_EXCHANGES + 64;

pub(crate) const CONNECTION_WINDOW: u32 = i32::MAX as u32;

pub(crate) const STREAM_WINDOW: u32 = CONNECTION_WINDOW / MAX_STREAMS;

/// A server's window is smaller under a small budget, since what a window lets in can be neither refused nor freed.
pub(crate) fn stream_window(memory_budget: usize) -> u32 {
    (memory_budget / 1024).clamp(256 << 10, STREAM_WINDOW as usize) as u32
}

/// Each frame costs a system call, so the default of 16 KiB is what most limits throughput.
pub(crate) const MAX_FRAME: u32 = 4 << 20;

/// A client may cancel a whole fan-out before we have seen the start of it.
pub(crate) const MAX_EARLY_RESETS: usize = MAX_STREAMS as usize;

/// Frames that were in flight when their stream ended count as errors, and the default allowance of 1024
/// for the life of a connection would in time close a busy, healthy one.
pub(crate) const MAX_LATE_FRAMES: usize = 1 << 20;

/// How often a silent peer is pinged, and how long it has to answer.
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(30);
