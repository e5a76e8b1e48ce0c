//! The one directory whose files functions may touch.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anabranch_core::{Error, Result};
use anabranch_files::storage::{self, Storage};

/// A directory that no path can leave, by `..` or by a symbolic link, even one that is made during the call. It may
/// be a prefix in a bucket.
///
/// Paths are relative to it, or absolute and inside it. Its methods block.
#[derive(Clone, Debug)]
pub struct DataDir(pub(crate) Storage);

impl DataDir {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let name = storage::without_secrets(path);
        Storage::within(path)
            .map(Self)
            .map_err(|error| Error::invalid(format!("cannot open the data directory {name:?}: {error}")))
    }

    /// Opens a file to read. An object in a bucket is first copied to a temporary file.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<File> {
        let file = self.0.file(path.as_ref()).and_then(|entry| entry.open()?.into_local());
        Ok(file.map_err(|error| error.of(path))?)
    }

    /// Starts a file that appears whole, in place of any older one, when it is [published](NewFile::publish).
    pub fn create(&self, path: impl AsRef<Path>) -> Result<NewFile> {
        let path = path.as_ref().to_owned();
        Ok(NewFile { file: self.0.create(&path).map_err(|error| error.of(&path))?, path })
    }

    /// The files that match a glob, sorted. `*` stays within a name, and `**` stands for any folders.
    pub fn glob(&self, pattern: &str) -> Result<Vec<PathBuf>> {
        Ok(self.0.glob(Path::new(pattern)).map_err(|error| error.of(pattern))?)
    }
}

/// A file that is being written. Unless it is published, it leaves nothing behind.
#[derive(Debug)]
pub struct NewFile {
    file: storage::NewFile,
    path: PathBuf,
}

impl NewFile {
    /// Syncs the file, and gives it its name.
    pub fn publish(self) -> Result<()> {
        Ok(self.file.publish().map_err(|error| error.of(self.path))?)
    }

    /// Like `write_all`, with an error that keeps its reason.
    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let written = io::Write::write_all(&mut self.file, bytes);
        Ok(written.map_err(|error| anabranch_files::Error::from(error).of(&self.path))?)
    }
}

impl io::Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
