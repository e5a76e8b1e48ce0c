//! Where the bytes go: to stdout, to a pipe or a device, or to a file that appears only when it is whole.

use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use anabranch_files::storage::{NewFile, Storage, is_url, without_secrets};
use anyhow::{Context, ensure};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::{Format, OutputOptions};

pub(in crate::cli::run) struct Destination {
    pub(super) options: OutputOptions,
    pub(super) file: Arc<Mutex<Target>>,
    pub(super) is_terminal: bool,
    /// Whether rows may reach a terminal while the work goes on, themselves or through a pager.
    pub(super) shows_rows: bool,
}

pub(super) enum Target {
    Stream(File),
    New(NewFile),
}

impl Target {
    pub(super) fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stream(file) => file.write_all(bytes),
            Self::New(file) => file.write_all(bytes),
        }
    }
}

impl Destination {
    pub(in crate::cli::run) async fn open(options: &OutputOptions) -> anyhow::Result<Self> {
        options.check_name()?;
        let file = open(options.path()).await.with_context(|| cannot_write(options))?;
        let stream = if let Target::Stream(stream) = &file { Some(stream) } else { None };
        let is_terminal = stream.is_some_and(File::is_terminal);
        let format = options.format(is_terminal);
        ensure!(
            !(is_terminal && matches!(format, Format::Parquet | Format::Arrow)),
            "a binary format is not written to a terminal; name a file with --output, or use a pipe"
        );
        ensure!(
            !options.spreadsheet_safe || matches!(format, Format::Csv | Format::Tsv),
            "--spreadsheet-safe needs --format csv or tsv"
        );
        let is_pipe = stream.is_some_and(|it| it.metadata().is_ok_and(|found| found.file_type().is_fifo()));
        let shows_rows = (is_terminal || is_pipe) && format != Format::Table;
        Ok(Self { options: options.clone(), file: Arc::new(Mutex::new(file)), is_terminal, shows_rows })
    }

    pub(super) fn cannot_write(&self) -> String {
        cannot_write(&self.options)
    }

    pub(super) async fn publish(self) -> anyhow::Result<()> {
        match Arc::into_inner(self.file).context("it is still being written")?.into_inner() {
            Target::Stream(_) => Ok(()),
            Target::New(file) => Ok(spawn_blocking(|| file.publish()).await??),
        }
    }
}

fn cannot_write(options: &OutputOptions) -> String {
    format!("cannot write to {}", without_secrets(options.path().unwrap_or(Path::new("stdout"))))
}

async fn open(path: Option<&Path>) -> anyhow::Result<Target> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let Some(path) = path else { return Ok(Target::Stream(stdout)) };
    let new = |path: &Path| Ok(Target::New(Storage::around(path)?.create(path)?));
    let found = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound || is_url(path) => return new(path),
        found => found?,
    };
    let identity = |file: &Metadata| (file.dev(), file.ino());
    if identity(&found) == identity(&stdout.metadata()?) {
        return Ok(Target::Stream(stdout));
    }
    // To replace the file behind a descriptor would cut off whoever else writes to it.
    let is_descriptor = ["/dev/fd", "/dev/stderr", "/proc"].iter().any(|prefix| path.starts_with(prefix));
    if found.is_file() && !is_descriptor {
        return new(&fs::canonicalize(path)?);
    }
    // Opening a named pipe waits for its reader.
    Ok(Target::Stream(tokio::fs::OpenOptions::new().append(true).open(path).await?.into_std().await))
}
