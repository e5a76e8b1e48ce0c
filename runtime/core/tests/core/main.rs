//! The core, through its public API.

mod aggregates;
mod arguments;
mod caching;
mod checking;
mod context;
mod deadlines;
mod exactness;
mod executions;
mod filtering;
mod layers;
mod limits;
mod outputs;
mod paging;
mod scans;
mod scheduling;
mod sessions;
mod supervision;
mod support;
mod turns;
