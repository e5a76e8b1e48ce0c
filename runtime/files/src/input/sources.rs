//! From paths to the files that they stand for.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, bail};

use crate::ipc::{self, ArrowReader};
use crate::options::{Format, InputOptions};
use crate::source::{Origin, Progress, Source};
use crate::storage::{OpenFile, Storage, without_secrets};

pub(super) enum Sources {
    Piped(PathBuf, Box<ArrowReader>),
    /// There is at least one.
    Files(Vec<Source>),
}

pub(super) fn find(paths: &[PathBuf], options: &InputOptions, counter: &Arc<AtomicU64>) -> Result<Sources> {
    let stdin = [PathBuf::from("-")];
    let paths = if paths.is_empty() { &stdin } else { paths };
    let (mut sources, mut progress) = (Vec::new(), Progress { counter: counter.clone(), before: 0 });
    for path in paths {
        let name = if *path == stdin[0] { Path::new("stdin") } else { path };
        let cannot_read = || format!("cannot read {}", without_secrets(name));
        let found = match pipe(path).with_context(cannot_read)? {
            None => listed(path).with_context(cannot_read)?,
            Some(pipe) => {
                let (is_arrow_stream, bytes) = peek(progress.count(pipe)).with_context(cannot_read)?;
                if is_arrow_stream
                    && paths.len() == 1
                    && options.input_format.is_none_or(|it| it == Format::Arrow)
                {
                    return Ok(Sources::Piped(
                        name.to_owned(),
                        ArrowReader::stream(bytes).with_context(cannot_read)?.into(),
                    ));
                }
                vec![(name.to_owned(), Origin::Held(OpenFile::spool(bytes).with_context(cannot_read)?))]
            }
        };
        for (name, origin) in found {
            let source = Source::new(name, origin, progress.clone());
            progress.before += source.size();
            sources.push(source);
        }
    }
    let mut seen = HashSet::new();
    let mut is_new = |name: &Path| seen.insert(name.canonicalize().unwrap_or_else(|_| name.to_owned()));
    if let Some(twice) = sources.iter().find(|source| paths.len() > 1 && !is_new(&source.name)) {
        bail!("{} is among the inputs twice, so its rows would count twice", twice.name.display());
    }
    // One file is held open, so it can be renamed or replaced between two passes.
    if let [only] = &mut sources[..]
        && let Origin::Listed(entry) = &only.origin
    {
        only.origin = Origin::Held(entry.open().with_context(|| only.cannot_read())?);
    }
    Ok(Sources::Files(sources))
}

/// Stdin, a pipe or a device, which can be read only once.
fn pipe(path: &Path) -> io::Result<Option<Box<dyn Read + Send>>> {
    Ok(match path.metadata() {
        _ if path.as_os_str() == "-" => Some(Box::new(io::stdin())),
        Ok(found) if !found.is_file() && !found.is_dir() => Some(Box::new(File::open(path)?)),
        _ => None,
    })
}

fn peek(mut bytes: impl Read + Send + 'static) -> io::Result<(bool, impl Read + Send + 'static)> {
    let mut head = Vec::new();
    bytes.by_ref().take(8).read_to_end(&mut head)?;
    Ok((ipc::starts_stream(&head), Cursor::new(head).chain(bytes)))
}

fn listed(path: &Path) -> Result<Vec<(PathBuf, Origin)>> {
    let entries = Storage::around(path)?.find(path)?.into_iter();
    Ok(entries.map(|entry| (entry.location(), Origin::Listed(entry))).collect())
}
