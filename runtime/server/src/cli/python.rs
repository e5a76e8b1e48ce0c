//! The settings for functions in Python, and the pool that they start.

use std::path::PathBuf;
use std::time::Duration;

use anabranch_core::Function;
use anabranch_core::catalog::Catalog;
use anabranch_python::{Pool, PoolBuilder};
use clap::Args;

use super::values::{count, period, size};

#[derive(Args)]
#[command(next_help_heading = "Functions in Python")]
pub(super) struct PythonSettings {
    /// A Python file or module whose decorated functions to add. Repeat it for several
    #[arg(long, value_name = "FILE_OR_MODULE")]
    pub python: Vec<String>,

    /// The Python that runs them [default: the one beside this program, or else python3]
    #[arg(long, value_name = "PATH")]
    python_interpreter: Option<PathBuf>,

    /// The most worker processes [default: one for each core]
    #[arg(long, value_name = "COUNT", value_parser = count)]
    python_workers: Option<usize>,

    /// How much a worker may grow after its set-up, before it is killed [default: the memory budget]
    #[arg(long, value_name = "SIZE", value_parser = size::<usize>)]
    python_worker_memory: Option<usize>,

    /// How long a worker's imports may take, and each function's set-up
    #[arg(long, value_name = "SECONDS", default_value = "1800", value_parser = period)]
    python_setup_timeout: Duration,
}

/// The pool, if there are any functions in Python.
pub(super) struct Python(Option<Pool>);

impl PythonSettings {
    /// What a function must not replace.
    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.python.iter().map(PathBuf::from).filter(|path| path.is_file())
    }

    /// Adds the functions. Each takes the place of any that has its name, so a later built-in breaks nobody's.
    pub(super) async fn start(
        &self,
        functions: &mut Vec<Function>,
        memory_budget: usize,
    ) -> anyhow::Result<Python> {
        if self.python.is_empty() {
            return Ok(Python(None));
        }
        let mut pool = self.python.iter().fold(Pool::builder(), PoolBuilder::source);
        pool = self.python_interpreter.iter().fold(pool, PoolBuilder::interpreter);
        pool = self.python_workers.into_iter().fold(pool, PoolBuilder::workers);
        let pool = pool.worker_memory(self.python_worker_memory.unwrap_or(memory_budget));
        let pool = pool.setup_timeout(self.python_setup_timeout).start().await;
        let pool = pool
            .map_err(|error| anyhow::anyhow!("cannot load the functions in Python: {}", error.message()))?;
        let added = pool.functions();
        functions.retain(|function| added.iter().all(|added| added.name() != function.name()));
        functions.extend(added);
        Ok(Python(Some(pool)))
    }
}

impl Python {
    pub(super) fn catalogs(&self) -> Vec<Catalog> {
        self.0.iter().flat_map(Pool::catalogs).collect()
    }

    pub(super) async fn stop(self) {
        if let Some(pool) = self.0 {
            pool.shutdown().await;
        }
    }
}
