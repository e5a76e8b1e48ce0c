//! Finds the key that encrypts the cursors of VGI over HTTP.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anabranch_files::storage::create_private;
use anyhow::{Context, bail, ensure};

use super::store::{CURSOR_KEY_EXTENSION, StoreLocation};

const KEY_BYTES: usize = 32;

/// The key in the file that was named, or else the one that lasts as long as the store does. A memory store
/// has none, and the service then makes its own.
pub(super) fn find(named: Option<&Path>, store: &StoreLocation) -> anyhow::Result<Option<Vec<u8>>> {
    let path = match (named, store) {
        (Some(path), _) => path.to_owned(),
        (None, StoreLocation::Memory) => return Ok(None),
        (None, StoreLocation::File(store) | StoreLocation::Default(store)) => beside(store)?,
        (None, StoreLocation::Url(_)) => bail!(
            "--vgi-http with a shared store needs --cursor-key-file: give every replica the same {KEY_BYTES} secret bytes"
        ),
    };
    read(&path).map(Some).with_context(|| format!("cannot use the cursor key {}", path.display()))
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let key = fs::read(path)?;
    ensure!(key.len() >= KEY_BYTES, "it has fewer than {KEY_BYTES} bytes");
    Ok(key)
}

fn beside(store: &Path) -> anyhow::Result<PathBuf> {
    let path = std::path::absolute(store)?.with_added_extension(CURSOR_KEY_EXTENSION);
    if !path.exists() {
        create(&path).with_context(|| format!("cannot create the cursor key {}", path.display()))?;
    }
    Ok(path)
}

/// The file is private and appears whole. Of two processes that start together, the first one's key stands.
fn create(path: &Path) -> anyhow::Result<()> {
    let mut key = [0; KEY_BYTES];
    getrandom::fill(&mut key)?;
    let mut file = create_private(path)?;
    file.write_all(&key)?;
    Ok(file.publish()?)
}
