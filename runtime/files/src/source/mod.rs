//! One of `run`'s inputs, as bytes that can be read more than once.

mod magic;
mod notes;

use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use flate2::read::MultiGzDecoder;

use self::magic::{Codec, HEAD_BYTES, binary_format};
pub use self::notes::Notes;
use crate::Error;
use crate::options::{Format, InputOptions};
use crate::storage::{Entry, OpenFile, Window};

/// How far into all the inputs the reading has come, in bytes as they are stored.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    pub counter: Arc<AtomicU64>,
    /// The size of the inputs before this one.
    pub before: u64,
}

impl Progress {
    pub(crate) fn reach(&self, bytes: u64) {
        self.counter.store(self.before + bytes, Ordering::Relaxed);
    }

    pub(crate) fn count(&self, bytes: impl Read + Send + 'static) -> impl Read + Send + 'static {
        Watched { bytes, position: 0, progress: self.clone(), checksum: None }
    }
}

pub(crate) struct Source {
    /// Its path or its URL, or `stdin`.
    pub name: PathBuf,
    pub origin: Origin,
    pub progress: Progress,
    checksum: Arc<OnceLock<u32>>,
}

pub(crate) enum Origin {
    /// It is opened for each pass, since a dataset has more files than a process may hold open.
    Listed(Entry),
    Held(OpenFile),
}

impl Source {
    pub(crate) fn new(name: PathBuf, origin: Origin, progress: Progress) -> Self {
        Self { name, origin, progress, checksum: Arc::default() }
    }

    pub(crate) fn size(&self) -> u64 {
        match &self.origin {
            Origin::Listed(entry) => entry.version.bytes(),
            Origin::Held(file) => file.size(),
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(&self.origin, Origin::Listed(entry) if entry.is_remote())
    }

    /// The format that its name says, under any `.gz` or `.zst`.
    pub(crate) fn named_format(&self) -> Option<Format> {
        let is_packed = |suffix: &OsStr| ["gz", "zst"].iter().any(|it| suffix.eq_ignore_ascii_case(it));
        let stem = self.name.file_stem().filter(|_| self.name.extension().is_some_and(is_packed));
        Format::of_name(stem.map_or(&*self.name, Path::new))
    }

    /// Parquet or Arrow, by the flag, the content or else the name. `None` is text.
    pub(crate) fn columnar_format(
        &self,
        contents: &Contents,
        options: &InputOptions,
    ) -> Result<Option<Format>> {
        let format = match options.input_format {
            Some(format) => Some(format),
            None => binary_format(&contents.head)?.or(self.named_format()),
        };
        Ok(format.filter(|format| matches!(format, Format::Parquet | Format::Arrow)))
    }

    /// Opens a file that must be of the first one's [format](Self::columnar_format).
    pub(crate) fn open_as(&self, first: Option<Format>, options: &InputOptions) -> Result<Contents> {
        let contents = self.open()?;
        let found = self.columnar_format(&contents, options)?;
        let [ours, theirs] = [found, first].map(|it| it.map_or("text".to_owned(), |it| format!("{it:?}")));
        ensure!(found == first, "it is {ours}, and the first file is {theirs}; a glob can choose one kind");
        Ok(contents)
    }

    pub(crate) fn cannot_read(&self) -> String {
        format!("cannot read {}", self.name.display())
    }

    pub(crate) fn open(&self) -> Result<Contents> {
        let file = match &self.origin {
            Origin::Listed(entry) => entry.open()?,
            Origin::Held(file) => file.clone(),
        };
        let (progress, checksum) = (self.progress.clone(), self.checksum.clone());
        let head = file.clone().unchecked().read(0..file.size().min(HEAD_BYTES))?.to_vec();
        let (window, codec) = (Window::whole(file.clone().unchecked()), Codec::of(&head));
        let mut contents = Contents { file, window, codec, head: Vec::new(), progress, checksum };
        match codec {
            None => contents.head = head,
            Some(_) => drop(contents.stream()?.take(HEAD_BYTES).read_to_end(&mut contents.head)?),
        }
        Ok(contents)
    }
}

/// What an open input holds, once it is decompressed.
pub(crate) struct Contents {
    /// The first bytes.
    pub head: Vec<u8>,
    pub progress: Progress,
    file: OpenFile,
    window: Window,
    codec: Option<Codec>,
    checksum: Arc<OnceLock<u32>>,
}

impl Contents {
    /// One of several passes over text. A file may grow meanwhile, as a log does: each pass stops at the size that
    /// it had at first, and fails at its end if its bytes were not those of an earlier pass.
    pub(crate) fn stream(&self) -> io::Result<Box<dyn Read + Send>> {
        let checksum = Some((crc32fast::Hasher::new(), self.checksum.clone()));
        self.decompress(Watched {
            bytes: self.window.reader(0),
            position: 0,
            progress: self.progress.clone(),
            checksum,
        })
    }

    /// The only pass, which fails if the file is written to.
    pub(crate) fn only_stream(&self) -> io::Result<Box<dyn Read + Send>> {
        self.decompress(self.progress.count(Window::whole(self.file.clone()).reader(0)))
    }

    /// For a format that is not read in order.
    pub(crate) fn seekable(&self) -> io::Result<OpenFile> {
        if self.codec.is_some() { OpenFile::spool(self.only_stream()?) } else { Ok(self.file.clone()) }
    }

    fn decompress(&self, bytes: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self.codec {
            None => Box::new(bytes),
            Some(Codec::Gzip) => Box::new(Decompressed(MultiGzDecoder::new(bytes), "gzip")),
            Some(Codec::Zstd) => Box::new(Decompressed(zstd::Decoder::new(bytes)?, "zstd")),
        })
    }
}

struct Watched<R> {
    bytes: R,
    position: u64,
    progress: Progress,
    /// That of this pass, and that of the first one that came to the end.
    checksum: Option<(crc32fast::Hasher, Arc<OnceLock<u32>>)>,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.position += count as u64;
        self.progress.reach(self.position);
        if let Some((ours, first)) = &mut self.checksum {
            ours.update(&buffer[..count]);
            let sum = || ours.clone().finalize();
            if count == 0 && !buffer.is_empty() && *first.get_or_init(sum) != sum() {
                return Err(Error::changed().into());
            }
        }
        Ok(count)
    }
}

/// Says that a decoder's error is one of decompression.
struct Decompressed<R>(R, &'static str);

impl<R: Read> Read for Decompressed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.downcast::<Error>() {
            Ok(ours) => ours.into(),
            Err(cause) => io::Error::other(format!("its {} data is damaged or cut short: {cause}", self.1)),
        })
    }
}
