//! The sizes, counts and times that flags take.

use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;

pub(super) fn size<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes > 0);
    let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("expected a size above zero, such as 65536, 500kB or 64MiB")
}

pub(super) fn count(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("expected a whole number above zero")
}

pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    // The bound keeps a deadline from overflowing the clock.
    let seconds = text.parse().ok().filter(|seconds| (0.0..=1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds up to 1e9, such as 30 or 0.5")
}

pub(super) fn period(text: &str) -> Result<Duration, &'static str> {
    let long_enough = |period: &Duration| *period >= Duration::from_millis(1);
    Some(seconds(text)?).filter(long_enough).ok_or("expected at least 0.001 seconds")
}

/// `NAME=VALUE`.
#[derive(Clone)]
pub(super) struct Assignment {
    pub name: String,
    pub text: String,
}

impl FromStr for Assignment {
    type Err = &'static str;

    fn from_str(assignment: &str) -> Result<Self, Self::Err> {
        let parts = assignment.split_once('=').filter(|(name, _)| !name.is_empty());
        let (name, text) = parts.ok_or("expected NAME=VALUE")?;
        Ok(Self { name: name.to_owned(), text: text.to_owned() })
    }
}
