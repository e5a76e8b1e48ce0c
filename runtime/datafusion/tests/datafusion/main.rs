//! The adapter under DataFusion itself, whose plain SQL gives the independent answers.

mod aggregates;
mod cancelling;
mod catalogs;
mod data;
mod frames;
mod functions;
mod harness;
mod python;
mod registering;
mod scalars;
mod scans;
mod seeded;
