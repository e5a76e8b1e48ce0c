//! A handler's messages, on the wire and in the core.

use anabranch_core::front_end::snake_case;
use anabranch_core::{Level, Log};
use anabranch_proto::v1;

const LEVELS: [Level; 5] = [Level::Trace, Level::Debug, Level::Info, Level::Warn, Level::Error];

pub(crate) fn to_wire(Log { level, message, .. }: Log) -> v1::Log {
    v1::Log { level: snake_case(level), message }
}

/// A level that this version does not know counts as `info`.
pub(crate) fn from_wire(v1::Log { level, message }: v1::Log) -> Log {
    Log::new(LEVELS.into_iter().find(|&known| snake_case(known) == level).unwrap_or(Level::Info), message)
}
