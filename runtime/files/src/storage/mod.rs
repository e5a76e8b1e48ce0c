//! Where files are: on a disk or in a bucket.

mod backend;
#[cfg(feature = "s3")]
mod bucket;
mod disk;
mod draft;
mod glob;
mod open_file;
mod reserved;
mod window;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

pub use self::backend::Version;
use self::backend::{Backend, Found};
use self::disk::Disk;
pub use self::disk::create_private;
pub use self::draft::{NewFile, discard_unfinished};
use self::glob::Glob;
pub use self::open_file::OpenFile;
pub(crate) use self::window::{Window, WindowReader};
use crate::{Error, Result};

const MAX_FILES: usize = 100_000;
/// How many files of a bucket are looked at together, since each look is mostly a wait.
const REQUESTS_AT_ONCE: usize = 16;

/// Whether a location is meant for object storage.
pub fn is_url(location: &Path) -> bool {
    location.as_os_str().as_encoded_bytes().starts_with(b"s3://")
}

/// A location to show. A URL with keys in it is refused, and they must not reach a log.
pub fn without_secrets(location: &Path) -> String {
    let text = location.to_string_lossy();
    let has_keys = is_url(location) && text.split('/').nth(2).is_some_and(|host| host.contains([':', '@']));
    if has_keys {
        format!("s3://…@{}", text.rsplit_once('@').unwrap_or_default().1)
    } else {
        text.into_owned()
    }
}

/// A tree of files.
#[derive(Clone, Debug)]
pub struct Storage(Arc<dyn Backend>);

/// A file, as it was when it was found.
#[derive(Clone, Debug)]
pub struct Entry {
    storage: Storage,
    /// Its place in the storage.
    pub path: PathBuf,
    /// The only version that it gives.
    pub version: Version,
}

impl Storage {
    /// The directory or the `s3://` prefix, which must exist, and which no path can leave.
    pub fn within(root: &Path) -> Result<Self> {
        let storage = if is_url(root) { bucket(root)? } else { Self(Arc::new(Disk::within(root)?)) };
        storage.0.check()?;
        Ok(storage)
    }

    /// All of the disk or the bucket on which a path or a URL lies.
    pub fn around(location: &Path) -> Result<Self> {
        match is_url(location) {
            true => bucket(Path::new(
                &location.to_string_lossy().split('/').take(3).collect::<Vec<_>>().join("/"),
            )),
            false => Ok(Self(Arc::new(Disk::whole()))),
        }
    }

    /// The same, but for this file of the local disk, which need not exist yet.
    pub fn without(&self, file: &Path) -> Result<Self> {
        Ok(self.0.without(file)?.map_or_else(|| self.clone(), Self))
    }

    /// One file.
    pub fn file(&self, path: &Path) -> Result<Entry> {
        let path = self.0.locate(path)?;
        match self.0.look_up(&path)? {
            Found::File(version) => Ok(self.entry(path, version)),
            Found::Folder | Found::Special => Err(Error::invalid("it is not a file")),
            Found::Nothing => Err(no_such_file()),
        }
    }

    /// A file that was found earlier, perhaps by another process.
    pub fn entry(&self, path: PathBuf, version: Version) -> Entry {
        Entry { storage: self.clone(), path, version }
    }

    /// The file, the files anywhere in the folder, or those that the glob matches, in name order.
    pub fn find(&self, pattern: &Path) -> Result<Vec<Entry>> {
        let path = self.0.locate(pattern)?;
        let glob = match self.0.look_up(&path) {
            Ok(Found::File(version)) => return Ok(vec![self.entry(path, version)]),
            Ok(Found::Special) => return Err(Error::invalid("it is not a file")),
            Ok(Found::Folder) => Glob::folder(&path),
            _ if glob::has_wildcards(&path) => Glob::parse(&path)?,
            Ok(Found::Nothing) if self.0.is_remote() => Glob::folder(&path),
            Ok(Found::Nothing) => return Err(no_such_file()),
            Err(error) => return Err(error),
        };
        self.matching(&glob)
    }

    /// The paths that a glob matches. Any other pattern is its own only match, whether or not it exists.
    pub fn glob(&self, pattern: &Path) -> Result<Vec<PathBuf>> {
        let path = self.0.locate(pattern)?;
        if !glob::has_wildcards(&path) || matches!(self.0.look_up(&path), Ok(Found::File(_))) {
            return Ok(vec![path]);
        }
        Ok(self.matching(&Glob::parse(&path)?)?.into_iter().map(|entry| entry.path).collect())
    }

    /// The files that a glob matches, of which there may be none.
    pub fn any_matching(&self, pattern: &Path) -> Result<Vec<Entry>> {
        self.all_matches(&Glob::parse(&self.0.locate(pattern)?)?)
    }

    fn all_matches(&self, glob: &Glob) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        self.0.each_match(glob, &mut |path, version| {
            found.push(self.entry(path, version));
            match found.len() {
                ..=MAX_FILES => Ok(()),
                _ => Err(Error::invalid(format!("a glob or a folder can have at most {MAX_FILES} files"))),
            }
        })?;
        found.sort_by(|a, b| a.path.cmp(&b.path));
        found.dedup_by(|a, b| a.path == b.path);
        Ok(found)
    }

    fn matching(&self, glob: &Glob) -> Result<Vec<Entry>> {
        let found = self.all_matches(glob)?;
        match (found.is_empty(), glob.is_folder) {
            (true, true) => Err(Error::invalid("no file is there")),
            (true, false) => {
                Err(Error::invalid("no file matches it; for the files of folders, end it in /**"))
            }
            (false, _) => Ok(found),
        }
    }

    /// Starts a file that appears whole, in place of any older one, when it is [published](NewFile::publish).
    pub fn create(&self, path: &Path) -> Result<NewFile> {
        let inside = self.0.locate(path)?;
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") || inside.file_name().is_none() {
            return Err(Error::invalid("it does not name a file"));
        }
        self.0.create(&inside)
    }
}

impl Entry {
    /// Opens it to read.
    pub fn open(&self) -> Result<OpenFile> {
        Ok(OpenFile::new(self.storage.0.open(&self.path, &self.version)?, self.version.bytes()))
    }

    /// Its path, or its URL.
    pub fn location(&self) -> PathBuf {
        self.storage.0.location(&self.path)
    }

    /// Whether each read of it is a request.
    pub fn is_remote(&self) -> bool {
        self.storage.0.is_remote()
    }
}

/// Looks at each file, at several together if they are remote, and hands on what it saw in the files' order.
pub fn survey<F: Sync, T: Send, E: Send>(
    files: &[F],
    are_remote: bool,
    look: impl Fn(&F) -> Result<T, E> + Sync,
    mut take: impl FnMut(&F, T) -> Result<(), E>,
) -> Result<(), E> {
    if !are_remote {
        return files.iter().try_for_each(|file| take(file, look(file)?));
    }
    files.chunks(REQUESTS_AT_ONCE).try_for_each(|files| {
        thread::scope(|scope| {
            let looks: Vec<_> = files.iter().map(|file| (file, scope.spawn(|| look(file)))).collect();
            looks.into_iter().try_for_each(|(file, look)| {
                take(file, look.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
            })
        })
    })
}

#[cfg(feature = "s3")]
fn bucket(url: &Path) -> Result<Storage> {
    Ok(Storage(Arc::new(bucket::Bucket::new(url)?)))
}

#[cfg(not(feature = "s3"))]
fn bucket(_: &Path) -> Result<Storage> {
    Err(Error::invalid("an s3:// URL needs a build with the feature `s3`"))
}

fn no_such_file() -> Error {
    Error::invalid("No such file or directory")
}
