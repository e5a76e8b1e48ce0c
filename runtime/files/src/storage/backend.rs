//! What a disk and a bucket both do.

use std::fmt::Debug;
use std::fs::File;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use super::draft::NewFile;
use super::glob::Glob;
use crate::{Error, Result};

/// Tells a file from one that has taken its place.
#[derive(Clone, Debug, PartialEq)]
pub enum Version {
    /// Its size, and when it was last modified.
    OnDisk(u64, SystemTime),
    /// Its size, and its ETag.
    InBucket(u64, String),
}

impl Version {
    /// The size of the file.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::OnDisk(bytes, _) | Self::InBucket(bytes, _) => *bytes,
        }
    }
}

pub(super) enum Found {
    File(Version),
    Folder,
    /// A pipe, a socket or a device.
    Special,
    /// In a bucket, a folder is nothing too.
    Nothing,
}

pub(super) type Matches<'a> = &'a mut dyn FnMut(PathBuf, Version) -> Result<()>;

/// But for `locate`, each method takes a path that `locate` gave.
pub(super) trait Backend: Debug + Send + Sync {
    /// A user's path, relative to the root if there is one.
    fn locate(&self, path: &Path) -> Result<PathBuf>;

    /// The path as a user would write it.
    fn location(&self, path: &Path) -> PathBuf;

    fn is_remote(&self) -> bool;

    /// Fails if the root cannot be reached.
    fn check(&self) -> Result<()>;

    /// A copy that keeps a local file out of reach, if this one could reach it.
    fn without(&self, file: &Path) -> Result<Option<Arc<dyn Backend>>>;

    fn look_up(&self, path: &Path) -> Result<Found>;

    fn each_match(&self, glob: &Glob, found: Matches<'_>) -> Result<()>;

    fn open(&self, path: &Path, version: &Version) -> Result<Box<dyn Ranges>>;

    fn create(&self, path: &Path) -> Result<NewFile>;
}

/// The bytes of an open file.
pub(super) trait Ranges: Debug + Send + Sync {
    fn read(&self, range: Range<u64>) -> Result<Bytes>;

    /// Fails if what was read so far may not be of the version that was opened.
    fn check_unchanged(&self) -> Result<()>;

    /// How many bytes are worth reading at once.
    fn read_ahead(&self) -> u64;

    fn as_file(&self) -> Option<&File>;
}

/// A relative path without its `.` and `..`, unless those lead above where it starts.
pub(super) fn descent(path: &Path) -> Result<PathBuf> {
    let step = |mut path: PathBuf, part| match part {
        Component::Normal(name) => Some(path.join(name)),
        Component::CurDir => Some(path),
        Component::ParentDir => path.pop().then_some(path),
        Component::RootDir | Component::Prefix(_) => None,
    };
    path.components().try_fold(PathBuf::new(), step).ok_or_else(Error::outside)
}
