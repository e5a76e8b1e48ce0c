//! The fuzz targets. Each module has a `run`, which takes any bytes, and `seeds`, which are valid ones.

pub mod airport;
pub mod answers;
pub mod cursors;
pub mod files;
pub mod filters;
pub mod flight;
pub mod vgi;

mod functions;
mod grpc;
mod harness;
mod input;
mod ipc;
mod requests;
mod samples;

pub use harness::{Outcome, prepare};
