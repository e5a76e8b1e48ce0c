//! The server's own files, which stay out of reach even if they lie in the data directory.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Metadata, MetadataExt as _};

use crate::{Error, Result};

/// They are known by identity and not by path, which links can vary. None is ever opened, because to close a
/// file drops the locks that SQLite holds on it.
#[derive(Clone, Debug, Default)]
pub(super) struct Reserved(Vec<PathBuf>);

type Identity = (u64, u64);

impl Reserved {
    pub(super) fn with(&self, file: &Path) -> Result<Self> {
        Ok(Self([&self.0[..], &[std::path::absolute(file)?]].concat()))
    }

    /// Those that exist at the moment.
    pub(super) fn now(&self) -> Existing {
        Existing(self.0.iter().filter_map(|path| identity(path)).collect())
    }

    /// Refuses the name of one that may not exist yet, such as SQLite's journal.
    pub(super) fn check_name(&self, folder: &Metadata, name: &OsStr) -> Result<()> {
        let is_it = |path: &PathBuf| {
            path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
                && path.parent().and_then(identity) == Some((folder.dev(), folder.ino()))
        };
        if self.0.iter().any(is_it) { Err(refusal()) } else { Ok(()) }
    }
}

pub(super) struct Existing(Vec<Identity>);

impl Existing {
    pub(super) fn has(&self, file: &Metadata) -> bool {
        self.0.contains(&(file.dev(), file.ino()))
    }

    pub(super) fn check(&self, file: &Metadata) -> Result<()> {
        if self.has(file) { Err(refusal()) } else { Ok(()) }
    }
}

fn identity(path: &Path) -> Option<Identity> {
    fs::metadata(path).ok().map(|found| (found.dev(), found.ino()))
}

fn refusal() -> Error {
    Error::not_permitted("it is one of the server's own files")
}
