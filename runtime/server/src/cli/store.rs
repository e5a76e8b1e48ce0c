//! Finds and opens the store that `--store` names.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use anabranch_core::front_end::JobStoreOpener;
use anabranch_core::{Error, ErrorKind};
use anabranch_store::{JobStore, SqliteStore, Store};
use anyhow::{Context, bail};
use futures::TryFutureExt;
use tokio::task::spawn_blocking;
use tracing::info;

pub(super) const CURSOR_KEY_EXTENSION: &str = "cursor-key";

/// It has no `Debug`, because a URL may hold a password.
#[derive(Clone)]
pub(super) enum StoreLocation {
    Memory,
    File(PathBuf),
    /// The file that nobody named.
    Default(PathBuf),
    Url(#[cfg_attr(not(feature = "postgres"), allow(dead_code))] String),
}

impl From<PathBuf> for StoreLocation {
    fn from(path: PathBuf) -> Self {
        match path.to_string_lossy() {
            text if text == "memory" => Self::Memory,
            text if is_meant_for_a_database(&text) => Self::Url(text.into_owned()),
            _ => Self::File(path),
        }
    }
}

/// A mistyped URL, or libpq's `key=value` form, must not become the name of a file, with its password in the log.
fn is_meant_for_a_database(text: &str) -> bool {
    let starts = ["postgres:", "postgresql:", "host=", "dbname=", "password="];
    text.contains("://")
        || text.split_whitespace().any(|word| starts.iter().any(|start| word.starts_with(start)))
}

impl StoreLocation {
    /// The program's file in the user's state directory.
    pub(super) fn default_for(program: &str) -> anyhow::Result<Self> {
        let state = env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".local/state")))
            .context("there is no home directory for the default store; name one with --store")?;
        Ok(Self::Default(state.join("anabranch").join(format!("{program}.db"))))
    }

    /// Where the jobs go if `store` was asked for. They always outlive the process.
    pub(super) fn for_jobs(store: Option<&Self>, program: &str) -> anyhow::Result<Self> {
        match store {
            None | Some(Self::Memory) => Self::default_for(program),
            Some(named) => Ok(named.clone()),
        }
    }

    /// The files that a function must not touch if `store` was asked for.
    pub(super) fn own_files(store: Option<&Self>, program: &str) -> Vec<PathBuf> {
        Self::for_jobs(store, program).map(|location| location.files()).unwrap_or_default()
    }

    pub(super) fn path(&self) -> Option<&PathBuf> {
        if let Self::File(path) | Self::Default(path) = self { Some(path) } else { None }
    }

    /// The local files that belong to it, whether or not they exist yet.
    fn files(&self) -> Vec<PathBuf> {
        let Some(path) = self.path() else { return Vec::new() };
        // SQLite puts its own beside the file that a link leads to.
        let stores = [path.clone()].into_iter().chain(path.canonicalize());
        let suffixes = ["", "-wal", "-shm", "-journal", &format!(".{CURSOR_KEY_EXTENSION}")];
        let with_suffixes = |store: PathBuf| {
            suffixes.map(|suffix| PathBuf::from(OsString::from_iter([store.as_os_str(), suffix.as_ref()])))
        };
        stores.flat_map(with_suffixes).collect()
    }

    /// Gives nothing for `memory`, which is the runtime's own store.
    pub(super) async fn open(&self) -> anyhow::Result<Option<Arc<dyn Store>>> {
        let store: Arc<dyn Store> = match self {
            Self::Memory => {
                info!("executions are kept in memory, and are lost at exit");
                return Ok(None);
            }
            Self::File(path) | Self::Default(path) => {
                let advice =
                    if matches!(self, Self::Default(_)) { "; name another with --store" } else { "" };
                let opened = path.clone();
                let store = spawn_blocking(|| SqliteStore::open(opened)).await?;
                let store =
                    store.with_context(|| format!("cannot open the store {}{advice}", path.display()))?;
                info!(path = &*path.to_string_lossy(), "executions are kept in SQLite");
                Arc::new(store)
            }
            #[cfg(feature = "postgres")]
            Self::Url(url) if url.starts_with("postgres") => {
                let store = anabranch_store::PostgresStore::connect(url).await?;
                info!(?store, "executions are kept in PostgreSQL");
                Arc::new(store)
            }
            Self::Url(_) if cfg!(feature = "postgres") => {
                bail!("--store takes the path of a SQLite file, a postgres:// URL, or `memory`")
            }
            Self::Url(_) => bail!("--store takes a URL only in a build with the feature `postgres`"),
        };
        Ok(Some(store))
    }

    pub(super) async fn open_jobs(&self) -> anyhow::Result<Arc<dyn JobStore>> {
        self.open().await?.and_then(Store::job_store).context("this store keeps no jobs")
    }

    /// Opens the store of jobs only once there is one, so that a process without any leaves no file.
    pub(super) fn job_opener(store: Option<&Self>, program: &str) -> JobStoreOpener {
        let (store, program) = (store.cloned(), program.to_owned());
        Box::new(move || {
            let location = Self::for_jobs(store.as_ref(), &program);
            let opening = async move {
                let jobs = location?.open_jobs().await?;
                // The process may end before its first sweep.
                jobs.free_jobs().await?;
                anyhow::Ok(jobs)
            };
            Box::pin(opening.map_err(|error| {
                Error::new(ErrorKind::FailedPrecondition, "no_job_store", format!("{error:#}"))
            }))
        })
    }
}
