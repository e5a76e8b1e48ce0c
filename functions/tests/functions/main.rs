//! The built-in functions, through an embedded runtime.

mod access;
mod distinct;
mod docs;
mod http;
mod parameters;
mod parquet;
mod profile;
mod rows;
mod sessionize;
mod sums;
mod support;
