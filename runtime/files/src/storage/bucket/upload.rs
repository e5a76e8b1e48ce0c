//! An object that is being written. S3 shows none of it until it is complete.

use std::io::{self, Write};
use std::time::Duration;
use std::{fmt, mem};

use object_store::aws::AmazonS3;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use object_store::{MultipartId, ObjectStoreExt};

use super::client::wait;
use crate::storage::draft::{Draft, Undo};
use crate::{Error, Result};

/// Some stores want all parts but the last to be of one size.
const PART_BYTES: usize = 16 << 20;
const MAX_PARTS: usize = 10_000;
const ABORT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Upload {
    client: AmazonS3,
    key: Key,
    buffer: Vec<u8>,
    /// An object of one part needs no upload that could be left behind.
    started: Option<(MultipartId, Undo)>,
    parts: Vec<PartId>,
}

impl Upload {
    pub(super) fn new(client: AmazonS3, key: Key) -> Self {
        Self { client, key, buffer: Vec::new(), started: None, parts: Vec::new() }
    }

    fn id(&mut self) -> Result<MultipartId> {
        if let Some((id, _)) = &self.started {
            return Ok(id.clone());
        }
        let (client, key) = (self.client.clone(), self.key.clone());
        let id = wait(async move { client.create_multipart(&key).await })??;
        let (client, key, same_id) = (self.client.clone(), self.key.clone(), id.clone());
        let abort =
            async move { tokio::time::timeout(ABORT_TIMEOUT, client.abort_multipart(&key, &same_id)).await };
        self.started = Some((id.clone(), Undo::new(move || drop(wait(abort)))));
        Ok(id)
    }

    fn send_part(&mut self) -> Result<()> {
        if self.parts.len() == MAX_PARTS {
            return Err(Error::invalid(format!(
                "an object can have at most {} GiB",
                (MAX_PARTS * PART_BYTES) >> 30
            )));
        }
        let (client, key, id, number) = (self.client.clone(), self.key.clone(), self.id()?, self.parts.len());
        // A part that fails stays in the buffer, so a caller that goes on loses nothing.
        let bytes = self.buffer.clone();
        self.parts.push(wait(async move { client.put_part(&key, &id, number, bytes.into()).await })??);
        self.buffer.clear();
        Ok(())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == PART_BYTES && !bytes.is_empty() {
            self.send_part()?;
        }
        let count = bytes.len().min(PART_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for Upload {
    fn publish(mut self: Box<Self>) -> Result<()> {
        let (client, key) = (self.client.clone(), self.key.clone());
        if self.started.is_none() {
            let bytes = mem::take(&mut self.buffer);
            return Ok(wait(async move { client.put(&key, bytes.into()).await })?.map(drop)?);
        }
        if !self.buffer.is_empty() {
            self.send_part()?;
        }
        let (id, parts) = (self.id()?, mem::take(&mut self.parts));
        wait(async move { client.complete_multipart(&key, &id, parts).await })??;
        if let Some((_, undo)) = self.started {
            undo.cancel();
        }
        Ok(())
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Upload").field(&self.key).finish()
    }
}
