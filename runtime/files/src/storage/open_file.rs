//! One version of a file, read by ranges.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::backend::Ranges;
use super::disk::Local;
use crate::{Error, Result};

/// An open file. Its bytes are all of one version, or reading them fails. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct OpenFile {
    ranges: Arc<dyn Ranges>,
    size: u64,
    is_checked: bool,
    failure: Arc<OnceLock<Error>>,
}

impl OpenFile {
    pub(super) fn new(ranges: Box<dyn Ranges>, size: u64) -> Self {
        Self { ranges: ranges.into(), size, is_checked: true, failure: Arc::default() }
    }

    /// A temporary copy of what can be read only once, or only in order.
    pub fn spool(mut reader: impl Read) -> io::Result<Self> {
        let mut copy = temporary()?;
        io::copy(&mut reader, &mut copy)?;
        let (local, size) = Local::new(copy)?;
        Ok(Self::new(Box::new(local), size))
    }

    /// The file itself if it is local, and otherwise a temporary copy.
    pub fn into_local(self) -> Result<File> {
        if let Some(file) = self.ranges.as_file() {
            return Ok(file.try_clone()?);
        }
        let (copy, step) = (temporary()?, self.read_ahead());
        for start in (0..self.size).step_by(step as usize) {
            copy.write_all_at(&self.read(start..self.size.min(start + step))?, start)?;
        }
        Ok(copy)
    }

    /// How many bytes it had when it was found.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Lets a local file be written to, as a log is. The caller must then notice any other change by itself.
    #[cfg(feature = "all-formats")]
    pub(crate) fn unchecked(self) -> Self {
        Self { is_checked: false, ..self }
    }

    pub(crate) fn read_ahead(&self) -> u64 {
        self.ranges.read_ahead()
    }

    pub(crate) fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            return Err(Error::invalid("it refers to bytes beyond its end"));
        } else if range.is_empty() {
            return Ok(Bytes::new());
        }
        let read = self.ranges.read(range).and_then(|bytes| match self.is_checked {
            true => self.ranges.check_unchanged().map(|()| bytes),
            false => Ok(bytes),
        });
        read.inspect_err(|error| drop(self.failure.set(error.clone())))
    }

    /// The first read that failed. A decoder turns that into text, and it would pass for damage.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }
}

fn temporary() -> io::Result<File> {
    tempfile::tempfile().map_err(|error| io::Error::other(format!("cannot make a file in TMPDIR: {error}")))
}
