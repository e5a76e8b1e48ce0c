//! The rules and refusals that every back end shares.

use crate::{Attempt, Error, LISTED, Recording, Result};

/// Checks that `committed`, in ascending order, is exactly 0 to `substreams` - 1.
///
/// The time it takes depends on how many have committed, not on `substreams`.
pub(crate) fn check_seal(committed: impl IntoIterator<Item = u64>, substreams: u64) -> Result<()> {
    let (mut missing, mut unexpected) = (Vec::new(), Vec::new());
    let mut missing_count = substreams;
    let mut next = 0;
    for substream in committed {
        if substream < substreams {
            missing.extend((next..substream).take(LISTED - missing.len()));
            missing_count -= 1;
            next = substream + 1;
        } else if unexpected.len() < LISTED {
            unexpected.push(substream);
        }
    }
    missing.extend((next..substreams).take(LISTED - missing.len()));
    if missing.is_empty() && unexpected.is_empty() {
        return Ok(());
    }
    Err(Error::WrongSubstreams { missing, missing_count, unexpected })
}

/// Checks that no substream is `behind` its latest turn.
pub(crate) fn check_turns(behind: impl IntoIterator<Item = u64>) -> Result<()> {
    let mut missing: Vec<_> = behind.into_iter().collect();
    let missing_count = missing.len() as u64;
    missing.truncate(LISTED);
    if missing.is_empty() {
        Ok(())
    } else {
        Err(Error::WrongSubstreams { missing, missing_count, unexpected: Vec::new() })
    }
}

/// Converts a number to the widest integer that SQL has, or refuses it by `name`.
pub(crate) fn signed(name: &str, number: u64) -> Result<i64> {
    i64::try_from(number)
        .map_err(|_| Error::Invalid(format!("{name} {number} is past the limit of {}", i64::MAX)))
}

/// Checks that an attempt is one of the `attempts` that were begun at its substream.
pub(crate) fn check_begun(attempt: Attempt, attempts: u64) -> Result<()> {
    if (1..=attempts).contains(&attempt.number) { Ok(()) } else { Err(never_begun(attempt)) }
}

pub(crate) fn never_begun(Attempt { substream, number, .. }: Attempt) -> Error {
    Error::Invalid(format!("attempt {number} at substream {substream} was never begun"))
}

pub(crate) fn already_created() -> Error {
    Error::Invalid("an execution with this id exists".into())
}

pub(crate) fn already_enqueued() -> Error {
    Error::Invalid("the execution's queue is already filled".into())
}

/// A later attempt stops at its first empty claim, so it would never reach a piece that was taken past a gap.
pub(crate) fn claim_out_of_order(substream: u64, nth: u64) -> Error {
    Error::Invalid(format!("substream {substream} made claim {nth} before the ones that precede it"))
}

pub(crate) fn not_sealed() -> Error {
    Error::Invalid("a result cannot be recorded before the seal".into())
}

pub(crate) fn incomplete_spool(Attempt { substream, number, .. }: Attempt, found: u64, named: u32) -> Error {
    Error::Unreadable(format!(
        "the spool of attempt {number} at substream {substream} has {found} of its {named} chunks"
    ))
}

pub(crate) fn incomplete_recording(recording: Recording, found: u64) -> Error {
    Error::Unreadable(format!("the result has {found} of its {} chunks", recording.chunks))
}

pub(crate) fn no_spool_chunk(Attempt { substream, number, .. }: Attempt, index: u32) -> Error {
    Error::Unreadable(format!(
        "attempt {number} at substream {substream} has no committed spool with a chunk {index}"
    ))
}

pub(crate) fn no_result_chunk(index: u32) -> Error {
    Error::Unreadable(format!("the execution has no recorded result with a chunk {index}"))
}
