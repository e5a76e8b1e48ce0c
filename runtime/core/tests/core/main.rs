//! The core, through its public API.

mod aggregates;
mod arguments;
mod caching;
mod checking;
mod context;
mod deadlines;
mod dynamic;
mod exactness;
mod executions;
mod filtering;
mod finished;
mod jobs;
mod layers;
mod limits;
mod memory;
mod outputs;
mod paging;
mod portions;
mod row_errors;
mod scans;
mod scheduling;
mod sessions;
mod spilling;
mod supervision;
mod support;
mod turns;
