//! Local files: anywhere, or within a directory.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, Permissions, PermissionsExt};

use super::backend::{Backend, Found, Matches, Ranges, Version, descent};
use super::draft::{NewFile, Replace};
use super::glob::{Glob, Part};
use super::reserved::{Existing, Reserved};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(super) struct Disk {
    /// It is opened anew for each use, so a directory that has been replaced is not read any longer.
    root: Option<PathBuf>,
    reserved: Reserved,
}

impl Disk {
    pub(super) fn whole() -> Self {
        Self { root: None, reserved: Reserved::default() }
    }

    pub(super) fn within(root: &Path) -> Result<Self> {
        Ok(Self { root: Some(std::path::absolute(root)?), ..Self::whole() })
    }

    fn view(&self) -> Result<View> {
        let root = self.root.as_ref().map(|root| Dir::open_ambient_dir(root, ambient_authority()));
        Ok(View { root: root.transpose()?, reserved: self.reserved.now() })
    }
}

impl Backend for Disk {
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        let Some(root) = &self.root else { return Ok(path.to_owned()) };
        if path.starts_with("s3:") {
            return Err(Error::outside());
        }
        let resolved = || path.strip_prefix(root.canonicalize().ok()?).ok();
        let inside = if path.is_absolute() { path.strip_prefix(root).ok().or_else(resolved) } else { None };
        let inside = inside.unwrap_or(path);
        descent(inside).map(|_| inside.to_owned())
    }

    fn location(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn check(&self) -> Result<()> {
        self.view().map(drop)
    }

    fn without(&self, file: &Path) -> Result<Option<Arc<dyn Backend>>> {
        Ok(Some(Arc::new(Self { reserved: self.reserved.with(file)?, ..self.clone() })))
    }

    fn look_up(&self, path: &Path) -> Result<Found> {
        let view = self.view()?;
        Ok(match view.metadata(path)? {
            None => Found::Nothing,
            Some(found) if found.is_dir() => Found::Folder,
            Some(found) if found.is_file() => {
                view.reserved.check(&found)?;
                Found::File(version(&found)?)
            }
            Some(_) => Found::Special,
        })
    }

    fn each_match(&self, glob: &Glob, found: Matches<'_>) -> Result<()> {
        self.view()?.walk(glob, glob.base.clone(), &glob.parts, found)
    }

    fn open(&self, path: &Path, version: &Version) -> Result<Box<dyn Ranges>> {
        let view = self.view()?;
        // Opening a named pipe would wait for a writer.
        view.reserved.check(&view.metadata(path)?.filter(Metadata::is_file).ok_or_else(Error::changed)?)?;
        let file = match &view.root {
            Some(root) => root.open(path)?.into_std(),
            None => File::open(path)?,
        };
        Ok(Box::new(Local { file, version: version.clone() }))
    }

    fn create(&self, path: &Path) -> Result<NewFile> {
        let view = self.view()?;
        let (folder, name) =
            (view.folder(path.parent().unwrap_or(path))?, path.file_name().unwrap_or_default());
        self.reserved.check_name(&folder.dir_metadata()?, name)?;
        let older = view.metadata(path)?;
        if let Some(older) = &older {
            view.reserved.check(older)?;
            if !older.is_file() {
                return Err(Error::invalid("it exists, and is not a file"));
            }
        }
        // A private file stays private when it is replaced.
        NewFile::on_disk(folder, name, older.map(|older| older.permissions()), Replace::Yes)
    }
}

/// Starts a file that only its owner can read. If there is one by the time it is published, that one stands.
pub fn create_private(path: &Path) -> Result<NewFile> {
    let folder = Disk::whole().view()?.folder(path.parent().unwrap_or(path))?;
    let name = path.file_name().unwrap_or_default();
    NewFile::on_disk(folder, name, Some(Permissions::from_mode(0o600)), Replace::No)
}

/// The disk at one moment. No path leaves its root, by `..` or by a link, even one that is made meanwhile.
struct View {
    root: Option<Dir>,
    reserved: Existing,
}

impl View {
    fn metadata(&self, path: &Path) -> Result<Option<Metadata>> {
        let path = Path::new(".").join(path);
        let found = match &self.root {
            Some(root) => root.metadata(path),
            None => path.metadata().map(Metadata::from_just_metadata),
        };
        match found {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    fn folder(&self, path: &Path) -> io::Result<Dir> {
        let path = Path::new(".").join(path);
        match &self.root {
            Some(root) => root.open_dir(path),
            None => Dir::open_ambient_dir(path, ambient_authority()),
        }
    }

    fn walk(&self, glob: &Glob, at: PathBuf, parts: &[Part], found: Matches<'_>) -> Result<()> {
        let Some(here) = self.metadata(&at).map_err(|error| error.of(&at))? else { return Ok(()) };
        let Some((part, rest)) = parts.split_first() else {
            let is_data = here.is_file() && !self.reserved.has(&here);
            return if is_data { found(at, version(&here)?) } else { Ok(()) };
        };
        if !here.is_dir() {
            return Ok(());
        } else if let Part::Name(name) = part {
            return self.walk(glob, at.join(name), rest, found);
        }
        let entries = self.folder(&at).and_then(|folder| folder.entries());
        for entry in entries.map_err(|error| Error::from(error).of(&at))? {
            let (entry, is_deep) = (entry?, matches!(part, Part::AnyFolders));
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            if !glob.fits(part, &name.to_string_lossy())? {
                continue;
            }
            let path = at.join(name);
            if !is_deep || kind.is_dir() {
                self.walk(glob, path, if is_deep { parts } else { rest }, found)?;
            } else if glob.is_folder && kind.is_symlink() {
                // `**` follows no links, which can form a loop. A folder must not lose a part of its table so.
                if self.metadata(&path).map_err(|error| error.of(&path))?.is_none_or(|it| it.is_dir()) {
                    return Err(
                        Error::invalid("it is a link, and not to a file; use a glob with `*`").of(path)
                    );
                }
            }
        }
        if matches!(part, Part::AnyFolders) { self.walk(glob, at, rest, found) } else { Ok(()) }
    }
}

fn version(file: &Metadata) -> io::Result<Version> {
    Ok(Version::OnDisk(file.len(), file.modified()?.into_std()))
}

#[derive(Debug)]
pub(super) struct Local {
    file: File,
    version: Version,
}

impl Local {
    pub(super) fn new(file: File) -> Result<(Self, u64)> {
        let found = Metadata::from_file(&file)?;
        Ok((Self { file, version: version(&found)? }, found.len()))
    }
}

impl Ranges for Local {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        match self.file.read_exact_at(&mut bytes, range.start) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Error::changed()),
            read => Ok(read.map(|()| bytes.into())?),
        }
    }

    /// A write sets the time before it changes any byte.
    fn check_unchanged(&self) -> Result<()> {
        if version(&Metadata::from_file(&self.file)?)? == self.version {
            Ok(())
        } else {
            Err(Error::changed())
        }
    }

    fn read_ahead(&self) -> u64 {
        256 << 10
    }

    fn as_file(&self) -> Option<&File> {
        Some(&self.file)
    }
}
