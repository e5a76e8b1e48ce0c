//! The `anabranch` command, run as a user runs it. `tests/interop` has the drain under open calls.

mod admin;
mod calls;
mod datasets;
mod functions;
mod input;
mod limits;
mod listeners;
mod own_files;
mod own_main;
mod permissions;
mod process;
mod run;
mod security;
mod serve;
mod settings;
mod telemetry;
