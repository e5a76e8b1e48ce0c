//! The service on byte streams in memory, and behind its HTTP routes.

mod aggregates;
mod callers;
mod calls;
mod client;
mod cut_off;
mod fixture;
mod repeats;
mod wire;
