//! The one way in which a file is written: it appears whole or not at all.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Debug};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Weak};

use anabranch_core::ExecutionId;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use parking_lot::Mutex;

use crate::Result;

/// A file that is being written. Unless it is published, it leaves nothing behind.
#[derive(Debug)]
pub struct NewFile(Box<dyn Draft>);

pub(super) trait Draft: Write + Debug + Send + Sync {
    fn publish(self: Box<Self>) -> Result<()>;
}

#[derive(Debug, PartialEq)]
pub(super) enum Replace {
    Yes,
    No,
}

impl NewFile {
    pub(super) fn new(draft: impl Draft + 'static) -> Self {
        Self(Box::new(draft))
    }

    pub(super) fn on_disk(
        folder: Dir,
        name: &OsStr,
        permissions: Option<Permissions>,
        replace: Replace,
    ) -> Result<Self> {
        let hidden = format!(".anabranch-{}.tmp", ExecutionId::random());
        let mode = permissions.as_ref().map_or(0o666, Permissions::mode);
        let (same_folder, same_name) = (folder.try_clone()?, hidden.clone());
        let undo = Undo::new(move || drop(same_folder.remove_file(same_name)));
        let file = folder.open_with(&hidden, OpenOptions::new().write(true).create_new(true).mode(mode))?;
        // The umask has narrowed the mode.
        permissions.map(|permissions| file.set_permissions(permissions)).transpose()?;
        let (file, name) = (file.into_std(), name.to_owned());
        Ok(Self::new(Hidden { file, folder, hidden, name, replace, _undo: undo }))
    }

    /// Makes the file durable, and gives it its name.
    pub fn publish(self) -> Result<()> {
        self.0.publish()
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A file beside its target.
#[derive(Debug)]
struct Hidden {
    file: File,
    folder: Dir,
    hidden: String,
    name: OsString,
    replace: Replace,
    _undo: Undo,
}

impl Draft for Hidden {
    fn publish(self: Box<Self>) -> Result<()> {
        let Self { file, folder, hidden, name, replace, .. } = &*self;
        file.sync_all()?;
        match replace {
            Replace::Yes => folder.rename(hidden, folder, name)?,
            Replace::No => {
                folder.hard_link(hidden, folder, name).or_else(unless(ErrorKind::AlreadyExists))?
            }
        }
        // A folder may be written to and not read, and then cannot be synced.
        Ok(folder
            .open(".")
            .and_then(|folder| folder.sync_all())
            .or_else(unless(ErrorKind::PermissionDenied))?)
    }
}

fn unless(harmless: ErrorKind) -> impl Fn(io::Error) -> io::Result<()> {
    move |error| if error.kind() == harmless { Ok(()) } else { Err(error) }
}

impl Write for Hidden {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

type Action = Mutex<Option<Box<dyn FnOnce() + Send>>>;

static UNFINISHED: Mutex<Vec<Weak<Action>>> = Mutex::new(Vec::new());

/// Removes what a draft has made, when it is dropped or at [`discard_unfinished`].
pub(super) struct Undo(Arc<Action>);

impl Undo {
    pub(super) fn new(action: impl FnOnce() + Send + 'static) -> Self {
        let action: Arc<Action> = Arc::new(Mutex::new(Some(Box::new(action))));
        let mut unfinished = UNFINISHED.lock();
        unfinished.retain(|other| other.strong_count() > 0);
        unfinished.push(Arc::downgrade(&action));
        Self(action)
    }

    #[cfg(feature = "s3")]
    pub(super) fn cancel(self) {
        self.0.lock().take();
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        run_once(&self.0);
    }
}

impl Debug for Undo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Undo")
    }
}

/// It holds the lock meanwhile, so that the process does not exit while another thread is in the middle.
fn run_once(action: &Action) {
    let mut action = action.lock();
    if let Some(action) = action.take() {
        action();
    }
}

/// Removes every file that is not published yet. Call it before an exit that leaves threads behind.
pub fn discard_unfinished() {
    let unfinished = std::mem::take(&mut *UNFINISHED.lock());
    unfinished.iter().filter_map(Weak::upgrade).for_each(|action| run_once(&action));
}
