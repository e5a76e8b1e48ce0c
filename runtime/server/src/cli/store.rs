//! Finds and opens the store that `--store` names.

use std::env;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use anabranch_store::{SqliteStore, Store};
use anyhow::{Context, bail};
use tracing::info;

pub(super) const CURSOR_KEY_EXTENSION: &str = "cursor-key";

/// It has no `Debug`, because a URL may hold a password.
#[derive(Clone)]
pub(super) enum StoreLocation {
    Memory,
    File(PathBuf),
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
    /// The program's file in the user's state directory, which this creates.
    pub(super) fn default_for(program: &str) -> anyhow::Result<Self> {
        let state = env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".local/state")))
            .context("there is no home directory for the default store; name one with --store")?;
        let directory = state.join("anabranch");
        DirBuilder::new().mode(0o700).recursive(true).create(&directory).with_context(|| {
            format!("cannot create {} for the default store; name another with --store", directory.display())
        })?;
        Ok(Self::File(directory.join(format!("{program}.db"))))
    }

    /// The local files that belong to it, whether or not they exist yet.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let Self::File(path) = self else { return Vec::new() };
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
            Self::File(path) => {
                let store = SqliteStore::open(path)
                    .with_context(|| format!("cannot open the store {}", path.display()))?;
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
}
