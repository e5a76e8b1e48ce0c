//! Finds the worker that relays share, or starts it.
//!
//! Relays start it under a file lock, so there is one. It greets each connection that it will serve, so a relay
//! that connects just as it exits notices before anything is sent, and starts the next.

use std::env;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use sha2::{Digest, Sha256};

use crate::cli::own_flags::OwnValues;

/// Time for the relay that started the worker to connect to it.
pub(super) const LEAST_IDLE_TIMEOUT: Duration = Duration::from_millis(100);
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_STARTS: usize = 5;
/// With the names below it, this keeps a socket's address within the 104 bytes that every Unix allows.
const MAX_PARENT_BYTES: usize = 56;

pub(super) struct SharedWorker {
    program: PathBuf,
    directory: PathBuf,
    socket: PathBuf,
    pub log: PathBuf,
}

impl SharedWorker {
    /// The worker of this user, build, settings, `files`, own flags and working directory, whether or not it is running.
    pub(super) fn locate(files: &[PathBuf], own_values: &OwnValues) -> anyhow::Result<Self> {
        let program = env::current_exe().context("cannot find this program's file")?;
        let name = identity(&program, files, own_values).context("cannot tell which shared worker to use")?;
        let directory = private_directory()?;
        let file = |extension| directory.join(&name).with_extension(extension);
        Ok(Self { program, socket: file("sock"), log: file("log"), directory })
    }

    pub(super) fn connect(&self) -> anyhow::Result<UnixStream> {
        if let Some(socket) = self.connect_if_running()? {
            return Ok(socket);
        }
        let lock = File::open(&self.directory)?;
        lock.lock().with_context(|| format!("cannot lock {}", self.directory.display()))?;
        let mut starts = 0;
        loop {
            if let Some(socket) = self.connect_if_running()? {
                return Ok(socket);
            }
            ensure!(starts < MAX_STARTS, "the shared worker keeps exiting; see {}", self.log.display());
            self.start().context("cannot start the shared worker")?;
            starts += 1;
        }
    }

    fn connect_if_running(&self) -> anyhow::Result<Option<UnixStream>> {
        use ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
        let greeted = UnixStream::connect(&self.socket).and_then(|mut socket| {
            socket.set_read_timeout(Some(GREETING_TIMEOUT))?;
            socket.read_exact(&mut [0])?;
            socket.set_read_timeout(None)?;
            Ok(socket)
        });
        match greeted {
            Err(error)
                if matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | UnexpectedEof) =>
            {
                Ok(None)
            }
            greeted => greeted
                .map(Some)
                .with_context(|| format!("the shared worker at {} does not answer", self.socket.display())),
        }
    }

    /// Returns once it listens. It has none of the client's pipes, and the client's Ctrl-C does not reach it.
    fn start(&self) -> anyhow::Result<()> {
        let mut worker = Command::new(&self.program)
            .args(env::args_os().skip(1))
            .args(["--for-relays", "--unix"])
            .arg(&self.socket)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(&self.log)?)
            .process_group(0)
            .spawn()?;
        for line in BufReader::new(worker.stdout.take().context("it has no stdout")?).split(b'\n') {
            if line?.starts_with(b"UNIX:") {
                return Ok(());
            }
        }
        let status = worker.wait()?;
        bail!("it ended with {status}\n{}", String::from_utf8_lossy(&fs::read(&self.log)?).trim_end())
    }
}

/// A short name for everything that two relays must have in common to share a worker.
fn identity(program: &Path, files: &[PathBuf], own_values: &OwnValues) -> io::Result<String> {
    let file = fs::metadata(program)?;
    let build = (program, file.ino(), file.len(), file.modified()?);
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let is_setting = |(name, _): &(OsString, _)| {
        ["ANABRANCH_", "AWS_", "PYTHON", "VIRTUAL_ENV"]
            .iter()
            .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let mut variables: Vec<_> = env::vars_os().filter(is_setting).collect();
    variables.sort();
    let contents = files.iter().map(fs::read).collect::<io::Result<Vec<_>>>()?;
    let all = (build, arguments, variables, contents, own_values, env::current_dir()?);
    Ok(hex::encode(&Sha256::digest(format!("{all:?}"))[..10]))
}

/// Whoever can write here can pose as the worker, so a directory that is not ours alone is refused.
fn private_directory() -> anyhow::Result<PathBuf> {
    let user = nix::unistd::geteuid().as_raw();
    let parent = ["XDG_RUNTIME_DIR", "TMPDIR"]
        .into_iter()
        .filter_map(|variable| env::var_os(variable).map(PathBuf::from))
        .find(|path| path.is_absolute() && path.as_os_str().len() <= MAX_PARENT_BYTES && path.is_dir());
    let directory = parent.unwrap_or_else(|| "/tmp".into()).join(format!("anabranch-{user}"));
    let found = match DirBuilder::new().mode(0o700).create(&directory) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => fs::symlink_metadata(&directory),
    };
    let found = found.with_context(|| format!("cannot create {}", directory.display()))?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0,
        "{} is not a directory of this user alone; remove it, or name another place in XDG_RUNTIME_DIR",
        directory.display()
    );
    Ok(directory)
}
