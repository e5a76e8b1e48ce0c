//! The pool as an embedder sees it.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, thread};

use anabranch_core::catalog::Catalog;
use anabranch_core::{Error, Function, Limits, Result};
use serde::Deserialize;

use crate::catalog::CatalogInfo;
use crate::handler::PythonFunction;
use crate::workers::{Settings, Workers};

/// Time for a worker to run its `atexit` hooks, and for what it printed last to reach the log.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Worker processes, and the functions that they run. They end once it and all of those are dropped, and with this
/// process however that ends.
pub struct Pool {
    workers: Arc<Workers>,
    functions: Vec<Function>,
    catalogs: Vec<Catalog>,
}

impl Pool {
    /// Starts with no sources, and the defaults below.
    pub fn builder() -> PoolBuilder {
        let beside = env::current_exe().ok().map(|program| program.with_file_name("python3"));
        PoolBuilder(Settings {
            sources: Vec::new(),
            interpreter: beside.filter(|python| python.is_file()).unwrap_or_else(|| "python3".into()),
            workers: thread::available_parallelism().map_or(1, NonZero::get),
            worker_memory: Limits::default().memory_budget,
            setup_timeout: Duration::from_secs(1800),
        })
    }

    /// Every decorated function of the sources, ready to register.
    pub fn functions(&self) -> Vec<Function> {
        self.functions.clone()
    }

    /// Every catalog of the sources, ready to register beside those.
    pub fn catalogs(&self) -> Vec<Catalog> {
        self.catalogs.clone()
    }

    /// Ends the workers, and gives those that are idle a second to exit by themselves. Later calls fail.
    pub async fn shutdown(&self) {
        self.workers.shutdown(EXIT_TIMEOUT).await;
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("functions", &self.functions).finish_non_exhaustive()
    }
}

/// Collects what a [`Pool`] is made of.
#[derive(Debug)]
#[must_use]
pub struct PoolBuilder(Settings);

impl PoolBuilder {
    /// Adds a file that ends in `.py`, or the name of a module.
    pub fn source(mut self, file_or_module: impl Into<String>) -> Self {
        self.0.sources.push(file_or_module.into());
        self
    }

    /// Sets the Python to run. By default it is the one beside this program, as in a virtual environment, or `python3`.
    pub fn interpreter(self, interpreter: impl Into<PathBuf>) -> Self {
        Self(Settings { interpreter: interpreter.into(), ..self.0 })
    }

    /// Sets the most processes, which are started as calls need them. By default, one for each core.
    pub fn workers(self, workers: usize) -> Self {
        Self(Settings { workers, ..self.0 })
    }

    /// Sets by how many bytes a worker may grow after its set-up, before it is killed. 4 GiB by default, on Linux.
    pub fn worker_memory(self, worker_memory: usize) -> Self {
        Self(Settings { worker_memory, ..self.0 })
    }

    /// Sets how long a worker's imports may take, and each function's set-up. Half an hour by default.
    pub fn setup_timeout(self, setup_timeout: Duration) -> Self {
        Self(Settings { setup_timeout, ..self.0 })
    }

    /// Starts one worker, which loads the sources. Call it within the tokio runtime that is to run the functions.
    pub async fn start(self) -> Result<Pool> {
        if self.0.workers == 0 {
            return Err(Error::invalid("a pool needs at least one worker"));
        }
        let (workers, descriptions, reply) = Workers::start(self.0).await?;
        let row = reply.batch()?;
        let functions = descriptions.into_iter().enumerate().map(|(number, description)| {
            let output = description.output(&row)?.map(Arc::new);
            description.function(
                &row,
                PythonFunction { workers: workers.clone(), number, description: description.clone(), output },
            )
        });
        let catalogs =
            Vec::<CatalogInfo>::deserialize(&reply.described["catalogs"]).map_err(Error::failed)?;
        let catalogs =
            catalogs.into_iter().enumerate().map(|(number, it)| it.catalog(&row, &workers, number));
        Ok(Pool {
            functions: functions.collect::<Result<_>>()?,
            catalogs: catalogs.collect::<Result<_>>()?,
            workers,
        })
    }
}
