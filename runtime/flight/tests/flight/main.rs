//! The service on a loopback port, called by our client and by the stock arrow-flight client.

mod bad_input;
mod callers;
mod calls;
mod catalogs;
mod client;
mod fixture;
mod readiness;
mod scans;
mod secrets;
mod security;
mod stock;
mod transport;
